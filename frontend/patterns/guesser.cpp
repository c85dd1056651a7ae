#include "frontend/patterns/guesser.h"

namespace braze::internal {
namespace {

using ir::Shape;
using ir::Size;

constexpr size_t kMaxCandidates = 64;
constexpr int64_t kLargestStep = 8;
/// Between unrelated tensors, as between a text and its labels.
constexpr int64_t kLargestDifference = 2;

void add_new(Shape& sizes, Size size) {
  if (sizes.size() < kMaxCandidates && std::ranges::find(sizes, size) == sizes.end()) sizes.push_back(size);
}

bool is_multiple(int64_t /*factor*/, int64_t offset) { return offset == 0; }

}  // namespace

Samples Guesser::values_of(Size size) const {
  Samples values;
  for (const ir::Dims& symbols : symbols_) values.push_back(size.at(symbols));
  return values;
}

std::optional<Size> Guesser::find(ir::Sizes candidates, const Samples& values) const {
  const auto found = std::ranges::find_if(candidates, [&](Size size) {
    return std::ranges::equal(symbols_, values, {},
                              [&](const ir::Dims& symbols) { return size.at(symbols); });
  });
  return found == candidates.end() ? std::nullopt : std::optional(*found);
}

const Guesser::Slot& Guesser::slot_at(int32_t slot) const {
  static const Slot kUnseen;
  const auto known = slots_.find(slot);
  return known == slots_.end() ? kUnseen : known->second;
}

std::optional<Size> Guesser::fit(ir::Sizes candidates, const Samples& values,
                                 c10::function_ref<bool(int64_t, int64_t)> is_likely) const {
  const auto other =
      std::ranges::find_if(values, [&](int64_t value) { return value != values[0]; }) - values.begin();
  std::optional<Size> best;
  int64_t least = INT64_MAX;
  for (const Size candidate : candidates) {
    const Samples given = values_of(candidate);
    if (given[other] == given[0]) continue;
    const int64_t factor = (values[other] - values[0]) / (given[other] - given[0]);
    const int64_t offset = values[0] - (factor * given[0]);
    const int64_t cost = std::abs(factor) + std::abs(offset);
    if (cost < least && is_likely(factor, offset) &&
        std::ranges::equal(given, values, {}, [&](int64_t value) { return (factor * value) + offset; })) {
      least = cost;
      best = (factor * candidate) + offset;
    }
  }
  return best;
}

std::optional<Size> Guesser::guess_dim(const Samples& values, int32_t slot) const {
  if (is_steady(values) && values[0] < ir::kSmallestSymbol) return values[0];
  const Slot& earlier = slot_at(slot);
  if (const auto same = find(earlier.dims, values)) return same;
  const auto known = dims_by_values_.find(values);
  if (known != dims_by_values_.end() && !is_steady(values)) return known->second;
  if (const auto joined = find(earlier.products, values)) return joined;
  if (known != dims_by_values_.end()) return known->second;
  if (is_steady(values)) return freed_.contains(values[0]) ? std::nullopt : std::optional<Size>(values[0]);

  if (const auto reshaped = fit(earlier.products, values, is_multiple)) return reshaped;
  if (const auto sliced = fit(earlier.dims, values, [](int64_t factor, int64_t) { return factor == 1; }))
    return sliced;
  Shape others;
  for (const Size dim : earlier.dims) {
    for (int64_t step = 2; step <= kLargestStep && !dim.is_constant(); ++step) {
      // A dim that splits evenly is better known as a multiple of a new symbol.
      if (values_of(dim % step) != values_of(0))
        others.insert(others.end(), {ceil_div(dim, step), dim / step});
    }
  }
  for (const Size dim : dims_) {
    for (const Size other : ir::Sizes(dims_).first(std::min<size_t>(dims_.size(), kLargestStep)))
      others.push_back(dim * other);
  }
  if (const auto other = find(others, values)) return other;
  return fit(dims_, values, [](int64_t factor, int64_t offset) {
    return offset == 0 || (factor == 1 && std::abs(offset) <= kLargestDifference);
  });
}

std::optional<Size> Guesser::guess_stride(const Samples& values, int32_t slot, ir::Sizes inner) const {
  const Slot& earlier = slot_at(slot);
  const std::array<ir::Sizes, 3> lists = {inner, earlier.strides, earlier.products};
  for (const ir::Sizes candidates : lists) {
    if (const auto same = find(candidates, values)) return same;
  }
  if (is_steady(values)) return values[0];
  for (const ir::Sizes candidates : {lists[0], lists[1], lists[2], ir::Sizes(dims_)}) {
    if (const auto multiple = fit(candidates, values, is_multiple)) return multiple;
  }
  return std::nullopt;
}

std::optional<Size> Guesser::guess_offset(const Samples& values, const TensorRef& tensor) const {
  if (is_steady(values)) return values[0];
  const Slot& earlier = slot_at(tensor.slot);
  Shape strides = earlier.strides;
  Shape dims = earlier.dims;
  for (const Size stride : tensor.placement.steps) add_new(strides, stride);
  for (const Size dim : tensor.sizes) add_new(dims, dim);
  Shape candidates = strides;
  for (const Size stride : strides) {
    for (const Size dim : dims) {
      if (dim.is_constant()) continue;
      candidates.insert(candidates.end(), {stride * dim, stride * (dim - 1)});
      // The last part of a dim.
      for (const Size own : tensor.sizes) candidates.push_back(stride * (dim - own));
    }
  }
  return fit(candidates, values, [](int64_t, int64_t) { return true; });
}

Size Guesser::add_symbol(const Samples& values, Pattern::Source& source) {
  const auto [lowest, highest] = std::ranges::minmax(values);
  source.sign = highest <= 0 ? -1 : 1;
  if (lowest < ir::kSmallestSymbol)
    source.shift = ir::kSmallestSymbol - std::min<int64_t>(0, source.sign > 0 ? lowest : 0);
  const Size symbol = Size::symbol(std::ssize(symbols_.front()));
  for (size_t sample = 0; sample < values.size(); ++sample)
    symbols_[sample].push_back((source.sign * values[sample]) + source.shift);
  return source.sign * (symbol - source.shift);
}

Size Guesser::note_dim(Size size) {
  if (size.is_constant()) return size;
  const Samples values = values_of(size);
  // A window's count that has not changed yet says nothing about other dims of that size.
  if (is_steady(values) && !freed_.contains(values[0])) return size;
  const Size first = dims_by_values_.try_emplace(values, size).first->second;
  add_new(dims_, first);
  return first;
}

void Guesser::note_tensor(const TensorRef& tensor) {
  if (!tensor.has_data()) return;
  Slot& slot = slots_[tensor.slot];
  for (const Size stride : tensor.placement.steps) add_new(slot.strides, stride);
  Shape products = {1};
  for (const Size dim : tensor.sizes) {
    add_new(slot.dims, dim);
    for (size_t i = 0, count = products.size(); i < count; ++i) add_new(products, products[i] * dim);
  }
  for (const Size product : products) add_new(slot.products, product);
}

}  // namespace braze::internal
