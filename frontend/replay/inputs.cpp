#include "frontend/replay/inputs.h"

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/SavedTensorHooks.h>
#include <ATen/autocast_mode.h>

#include "frontend/capture/backward.h"
#include "frontend/storage/ownership.h"

namespace braze::internal {
namespace {

enum Token : int8_t { kUndefined = -1, kRepeated = -2, kUnusual = -3, kOwnStorage = -4 };

template <typename... Values>
void append(std::vector<int64_t>& key, Values... values) {
  key.insert(key.end(), {static_cast<int64_t>(values)...});
}

void add_modes(std::vector<int64_t>& key, const Gpus& gpus) {
  // The dispatch keys tell of autocast, inference mode, tracers and dispatch modes.
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  const at::Context& context = at::globalContext();
  append(key, keys.included_.raw_repr(), keys.excluded_.raw_repr(), c10::GradMode::is_enabled(),
         c10::AutogradState::get_tls_state().get_fw_grad_mode(), at::autocast::get_autocast_dtype(c10::kCPU),
         at::impl::PythonTorchFunctionTLS::stack_len(),
         at::impl::PythonTorchFunctionTLS::get_disabled_state(), torch::autograd::AnomalyMode::is_enabled(),
         at::SavedTensorDefaultHooks::get_hooks().has_value());
  // Composite ops choose their parts by these.
  append(key, Switches::current().bits(), context.deterministicFillUninitializedMemory(),
         context.userEnabledNNPACK(), context.userEnabledFlashSDP(), context.userEnabledMathSDP(),
         context.allowFP16BF16ReductionMathSDP(), gpus.size());
  if (gpus.empty()) return;
  append(key, current_gpu().index(), at::autocast::get_autocast_dtype(c10::kCUDA),
         GpuSwitches::current().bits(), context.userEnabledMemEfficientSDP(), context.userEnabledCuDNNSDP());
  for (const at::SDPBackend backend : at::globalContext().sDPPriorityOrder()) append(key, backend);
  // The host code may name a stream, which was the current one when it was observed.
  for (const c10::Device gpu : gpus) append(key, current_stream(gpu).id());
}

void prefetch_parts(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const auto* storage = reinterpret_cast<const char*>(impl.unsafe_storage().unsafeGetStorageImpl());
  __builtin_prefetch(storage);
  __builtin_prefetch(storage + 64);
  __builtin_prefetch(impl.autograd_meta());
  __builtin_prefetch(reinterpret_cast<const char*>(&impl) + 128);
}

/// Describes tensors one after the other, each with how it overlaps those before.
class Describer {
 public:
  explicit Describer(Inputs& inputs) : inputs_(inputs) {}

  /// Returns whether the tensor is an ordinary one that has not come before.
  bool add(size_t position) {
    const at::Tensor& tensor = inputs_.tensors[position];
    std::vector<int64_t>& key = inputs_.key;
    if (!tensor.defined()) return append(key, kUndefined), false;
    if (!is_only_here(position)) {
      if (const size_t first = first_with(tensor.unsafeGetTensorImpl(), position); first != position)
        return append(key, kRepeated, first), false;
    }
    if (!is_plain(tensor)) return append(key, kUnusual, tensor.key_set().raw_repr()), false;
    add_metadata(tensor, key);
    const size_t first = tensor.unsafeGetTensorImpl()->unsafe_storage().use_count() == 1
                             ? position
                             : first_with(storage_of(tensor), position);
    first == position ? append(key, kOwnStorage)
                      : append(key, first, offset_in_bytes(tensor) - offset_in_bytes(inputs_.tensors[first]));
    return true;
  }

 private:
  /// Its references tell, which is quicker than the table.
  bool is_only_here(size_t position) const {
    const at::Tensor& tensor = inputs_.tensors[position];
    const size_t of_python = tensor.unsafeGetTensorImpl()->pyobj_slot()->load_pyobj() != nullptr ? 1 : 0;
    const size_t of_owner = position >= inputs_.fixed_count ? 1 : 0;
    return tensor.use_count() == 1 + of_python + of_owner;
  }

  size_t first_with(const void* object, size_t position) {
    return first_with_.emplace(object, position).first->second;
  }

  Inputs& inputs_;
  ska::flat_hash_map<const void*, size_t> first_with_;
};

}  // namespace

const at::Tensor& gradient_of(const at::Tensor& tensor) {
  static const at::Tensor kNone;
  const auto* autograd = tensor.defined() ? torch::autograd::impl::get_autograd_meta(tensor) : nullptr;
  return autograd != nullptr ? autograd->grad_ : kNone;
}

bool has_hooked_accumulator(const at::Tensor& tensor) {
  const auto* autograd = tensor.defined() ? torch::autograd::impl::get_autograd_meta(tensor) : nullptr;
  const auto accumulator = autograd != nullptr ? autograd->grad_accumulator_.lock() : nullptr;
  return accumulator && has_foreign_hooks(*accumulator);
}

void add_metadata(const at::Tensor& tensor, std::vector<int64_t>& key) {
  int64_t flags = 0;
  if (const auto* autograd = torch::autograd::impl::get_autograd_meta(tensor)) {
    if (autograd->cpp_hooks_list_)
      flags =
          std::ranges::count_if(*autograd->cpp_hooks_list_, [](const auto& hook) { return hook != nullptr; });
    for (const bool flag :
         {tensor.requires_grad(), autograd->grad_fn_ != nullptr, !autograd->hooks_.empty(),
          autograd->retains_grad_, has_hooked_accumulator(tensor), autograd->post_acc_grad_hooks_ != nullptr,
          autograd->fw_grad_ != nullptr && !autograd->fw_grad_->empty()}) {
      flags = (2 * flags) + (flag ? 1 : 0);
    }
  }
  key.push_back(static_cast<int64_t>(tensor.key_set().raw_repr()));
  key.push_back(flags);
  key.push_back((tensor.dim() << 24) | ((tensor.get_device() + 1) << 16) |
                (static_cast<int64_t>(tensor.scalar_type()) << 1) | (is_owned(*storage_of(tensor)) ? 1 : 0));
  const c10::IntArrayRef sizes = tensor.sizes();
  const c10::IntArrayRef strides = tensor.strides();
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    key.push_back(sizes[dim]);
    key.push_back(strides[dim]);
  }
}

bool Inputs::is_same_call_as(const Inputs& other) const {
  return std::ranges::equal(std::span(key).first(guards_key_size),
                            std::span(other.key).first(other.guards_key_size)) &&
         std::ranges::equal(std::span(tensors).first(fixed_count),
                            std::span(other.tensors).first(other.fixed_count),
                            [](const at::Tensor& a, const at::Tensor& b) { return a.is_same(b); }) &&
         std::ranges::equal(numbers, other.numbers, {}, &HostNumber::value, &HostNumber::value);
}

Inputs::Inputs(Flat guards, const Gpus& gpus)
    : key(std::move(guards.key)),
      tensors(std::move(guards.tensors)),
      numbers(std::move(guards.numbers)),
      guards_key_size(key.size()),
      fixed_count(tensors.size()) {
  constexpr size_t kTypicalTokens = 16;
  constexpr size_t kLookAhead = 6;
  key.reserve(key.size() + (kTypicalTokens * (fixed_count + 1)));
  append(key, key.size(), fixed_count);
  add_modes(key, gpus);
  Describer describer(*this);
  for (size_t position = 0; position < fixed_count; ++position) {
    if (position + kLookAhead < fixed_count) prefetch_parts(tensors[position + kLookAhead]);
    if (describer.add(position) && gradient_of(tensors[position]).defined()) owners.push_back(position);
  }
  fixed_key_size = key.size();
  for (const size_t owner : owners) {
    append(key, owner);
    tensors.push_back(gradient_of(tensors[owner]));
    describer.add(tensors.size() - 1);
  }
}

}  // namespace braze::internal
