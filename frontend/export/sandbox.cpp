#include "frontend/export/sandbox.h"

#include "frontend/capture/dispatch.h"
#include "frontend/capture/site.h"

namespace braze::internal {
namespace {

void overwrite(c10::StorageImpl& storage, std::string_view contents) {
  copy_bytes(borrow(storage.mutable_data(), contents.size(), storage.device()),
             borrow(const_cast<char*>(contents.data()), contents.size()));
}

}  // namespace

std::string contents_of(const c10::StorageImpl& storage) {
  std::string contents(storage.nbytes(), 0);
  if (!contents.empty())
    copy_bytes(borrow(contents.data(), contents.size()),
               borrow(const_cast<void*>(storage.data()), contents.size(), storage.device()));
  return contents;
}

Sandbox::Sandbox(const Subject& subject) : Sandbox(subject, tensors_of(subject.inputs)) {}

Sandbox::Sandbox(const Subject& subject, const std::vector<at::Tensor>& inputs) : subject_(subject) {
  remember(c10::kCPU);
  remember(subject.holdings(), /*counts_are_new=*/false);
  try {
    listen([&] { subject.call(inputs); });
    from_first_call_ = std::exchange(made_, {});
    const Holdings holdings = subject.holdings();
    remember(holdings, /*counts_are_new=*/true);
    std::vector<std::pair<at::Tensor, at::Tensor>> first_step;
    for (const ParameterGroup& group : holdings.groups) {
      for (const OptimizedParameter& optimized : group.parameters) {
        for (const auto& [name, tensor] : optimized.state) {
          if (!group.starts_from_zeros && is_plain(tensor) && is_from_first_call(storage_of(tensor)))
            first_step.emplace_back(tensor, tensor.detach().clone());
          zero_if_new(tensor);
        }
      }
    }
    for (auto& [identity, leaf] : leaves_) {
      leaf.starting_gradient = leaf.tensor.grad();
      zero_if_new(leaf.starting_gradient);
    }
    rewind();
    listen([&] { subject.call(inputs); });
    first_step_differs_ = std::ranges::any_of(first_step, [](const auto& states) {
      return !states.first.allclose(states.second, /*rtol=*/1e-5, /*atol=*/0, /*equal_nan=*/true);
    });
    rewind();
  } catch (...) {
    leave();
    throw;
  }
}

Sandbox::~Sandbox() { leave(); }

void Sandbox::leave() noexcept {
  try {
    for (auto& [identity, leaf] : leaves_) leaf.starting_gradient = leaf.original_gradient;
    rewind();
    subject_.restore(/*is_last=*/true);
  } catch (const std::exception& error) {
    std::cerr << "Braze: the model could not be put back as it was: " << error.what() << '\n';
  }
}

void Sandbox::rewind() {
  restore_memory();
  for (auto& [identity, leaf] : leaves_) leaf.tensor.mutable_grad() = leaf.starting_gradient;
  for (const auto& [count, value] : counts_) *count = value;
  for (const auto& [device, state] : generator_states_) generator_of(device).set_state(state);
  made_ = {};
  subject_.restore(/*is_last=*/false);
}

void Sandbox::restore_memory() {
  for (const auto& [address, saved] : saved_) {
    const auto& [reference, contents] = saved;
    const auto storage = reference.lock();
    const size_t bytes = storage ? std::min(contents.size(), storage->nbytes()) : 0;
    // What the host only looked at may not be writable.
    if (bytes > 0 &&
        (storage->device().is_cuda() || std::memcmp(storage->data(), contents.data(), bytes) != 0))
      overwrite(*storage, {contents.data(), bytes});
  }
}

void Sandbox::zero_if_new(const at::Tensor& tensor) {
  if (!tensor.defined() || !is_plain(tensor) || !is_from_first_call(storage_of(tensor))) return;
  c10::StorageImpl* storage = storage_of(tensor);
  if (storage->nbytes() > 0) overwrite(*storage, std::string(storage->nbytes(), 0));
  zeroed_.insert(storage);
}

void Sandbox::wait() const {
  for (const auto& [device, state] : generator_states_) {
    if (device.is_cuda()) synchronize(device);
  }
}

void Sandbox::remember(c10::Device device) {
  if (!generator_states_.contains(device)) generator_states_[device] = generator_of(device).get_state();
}

void Sandbox::remember(const at::Tensor& tensor) {
  if (tensor.defined() && tensor.requires_grad() && tensor.is_leaf() && !made_.contains(storage_of(tensor)))
    leaves_.try_emplace(tensor.unsafeGetTensorImpl(), tensor, tensor.grad(), tensor.grad());
}

void Sandbox::remember(const Holdings& holdings, bool counts_are_new) {
  for (const auto& [name, tensor] : holdings.tensors) remember(tensor);
  for (const ParameterGroup& group : holdings.groups) {
    for (const auto& [parameter, state, count] : group.parameters) {
      remember(parameter);
      if (count != nullptr) counts_.try_emplace(count, counts_are_new ? 0 : *count);
    }
  }
}

void Sandbox::save(c10::StorageImpl* storage) {
  if (!made_.contains(storage) && !saved_.contains(storage))
    saved_.try_emplace(storage, weak_reference(storage), contents_of(*storage));
}

void Sandbox::before_host_access(c10::StorageImpl* storage) { save(storage); }

void Sandbox::handle(const OpInfo& op, c10::DispatchKeySet keys, torch::jit::Stack& stack) {
  const OwnAccess own;
  const Arguments arguments = torch::jit::last(stack, op.argument_count);
  const uint64_t written = op.treatment == Treatment::Metadata ? 0 : op.written_by(arguments);
  remember(site_of(op, keys, arguments).device);
  c10::SmallVector<const c10::StorageImpl*, 8> given;
  for_each_tensor(arguments, [&](const at::Tensor& tensor, size_t position) {
    if (!is_plain(tensor)) return;
    given.push_back(storage_of(tensor));
    remember(tensor);
    if (!has_bit(written, position) || made_.contains(storage_of(tensor))) return;
    save(storage_of(tensor));
    written_.insert(storage_of(tensor));
  });
  const size_t first_result = stack.size() - op.argument_count;
  call_kernel(op.handle, keys, stack);
  for_each_tensor(Arguments(stack).slice(first_result), [&](const at::Tensor& tensor, size_t) {
    if (is_plain(tensor) && std::ranges::find(given, storage_of(tensor)) == given.end())
      made_.insert(storage_of(tensor));
  });
}

}  // namespace braze::internal
