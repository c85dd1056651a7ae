#include "tools/cli/pt2/layout.h"

#include <c10/util/safe_numerics.h>

namespace braze::cli {
namespace {

/// Stops at the limit of a tensor's bytes.
int64_t times(int64_t a, int64_t b) {
  int64_t product = 0;
  return c10::mul_overflows(a, b, &product) ? kMaxTensorBytes : std::min(product, kMaxTensorBytes);
}

}  // namespace

Layout::Number::Number(const Json& number) : is_fixed(number.contains("as_int")) {
  // One that depends on the values of tensors has no example.
  const Json& known = is_fixed ? number : number.at("as_expr").at("hint");
  if (!known.is_null()) value = integer_of(known.at("as_int"));
  if (value < 0) fail("the graph has a negative size, stride or offset.", kExportAgain);
}

Layout::Layout(const Json& meta) : offset_(meta.at("storage_offset")) {
  for (const Json& size : items_of(meta.at("sizes"))) sizes_.emplace_back(size);
  for (const Json& stride : items_of(meta.at("strides"))) strides_.emplace_back(stride);
  if (sizes_.size() != strides_.size()) fail("the graph has a tensor that lacks strides.", kExportAgain);
}

at::Tensor Layout::imitate(const at::Tensor& input) const {
  if (input.numel() == 0) return input;
  std::vector<size_t> dims(sizes_.size());
  std::iota(dims.rbegin(), dims.rend(), 0);
  std::ranges::stable_sort(dims, {},
                           [&](size_t dim) { return std::pair(strides_[dim].value, sizes_[dim].value); });
  std::vector<int64_t> strides(dims.size());
  // How far the inner dims reach, here and in the example.
  int64_t reach = 1;
  int64_t example_reach = 1;
  int64_t last = 0;
  for (const size_t dim : dims) {
    const auto [stride, is_fixed] = strides_[dim];
    const int64_t gap = std::min(stride, kMaxTensorBytes) - example_reach;
    strides[dim] = is_fixed ? stride : reach + gap;
    if (strides[dim] < 0) return input;
    if (input.sizes()[dim] == 1 && sizes_[dim].value == 1) continue;
    // An expanded example lends no strides, since the input may differ where the example repeats.
    if (input.sizes()[dim] > 1 && strides[dim] <= last) return input;
    last += times(strides[dim], input.sizes()[dim] - 1);
    reach = times(strides[dim], input.sizes()[dim]);
    example_reach = times(stride, sizes_[dim].value);
  }
  if (input.strides() == strides) return input;
  checked_bytes({last + 1}, input.scalar_type());
  return at::empty_strided(input.sizes(), strides, input.options()).copy_(input);
}

at::Tensor Layout::restored(const at::Tensor& tensor, bool may_copy) const {
  const auto has_strides = [&](const at::Tensor& candidate) {
    for (int64_t dim = 0; dim < candidate.dim(); ++dim) {
      if (candidate.size(dim) > 1 && strides_[dim].is_fixed && candidate.stride(dim) != strides_[dim].value)
        return false;
    }
    return true;
  };
  TORCH_CHECK(tensor.dim() == std::ssize(sizes_), "a tensor has other dims than the graph says");
  if (tensor.numel() == 0 || has_strides(tensor)) return tensor;
  const at::Tensor copy = imitate(tensor);
  if (!may_copy || !has_strides(copy) || !copy.is_non_overlapping_and_dense())
    fail(
        "the model calls as_strided on a tensor whose strides cannot be those of the export. Export it on "
        "the "
        "CPU, with contiguous examples.");
  return copy;
}

void Layout::run_as_strided(std::string_view op, torch::jit::Stack& stack, bool may_copy) const {
  at::Tensor self = restored(stack.front().toTensor(), may_copy);
  const auto last = torch::jit::last(stack, 3);
  const std::vector<int64_t> sizes = last[0].toIntVector();
  const std::vector<int64_t> strides = last[1].toIntVector();
  // The graph's offset counts from the start of the example's storage, of which an input is only a part.
  int64_t distance = 0;
  if (!last[2].isNone())
    distance = std::clamp<int64_t>(last[2].toInt(), -1, INT64_MAX / 2) -
               (offset_.is_fixed ? offset_.value : self.storage_offset());
  if (op == "as_strided_scatter")
    self = at::empty_strided(self.sizes(), self.strides(), self.options()).copy_(self);
  const int64_t offset = self.storage_offset() + distance;
  if (offset < 0)
    fail(
        "as_strided reaches memory before the start of an input. Pass the whole tensor that it is cut from.");
  const at::Tensor part = op == "as_strided_" ? self.as_strided_(sizes, strides, offset)
                                              : self.as_strided(sizes, strides, offset);
  if (op == "as_strided_scatter") {
    part.copy_(stack[1].toTensor());
    stack = {self};
  } else {
    stack = {op == "as_strided_copy" ? part.clone(c10::MemoryFormat::Contiguous) : part};
  }
}

}  // namespace braze::cli
