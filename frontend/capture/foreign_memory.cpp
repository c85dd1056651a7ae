#include "frontend/capture/foreign_memory.h"

namespace braze::internal {
namespace {

constexpr size_t kMaxExposedBeforeSweep = 4096;

bool has_data(const at::Tensor& tensor) { return tensor.numel() > 0 && !is_wrapped_number(tensor); }

/// A copy of the memory that the tensor spans, with the same strides.
at::Tensor snapshot(const at::Tensor& tensor) {
  const size_t bytes = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
  c10::Storage storage = own(allocate_on(tensor.device(), bytes), bytes);
  settle(*storage_of(tensor));
  copy_bytes(storage, tensor.unsafeGetTensorImpl()->unsafe_storage(), offset_in_bytes(tensor));
  return tensor_on(std::move(storage), tensor.scalar_type(), tensor.sizes(), tensor.strides(), 0);
}

}  // namespace

void ForeignMemory::expose(c10::StorageImpl* storage) {
  if (exposed_.size() % kMaxExposedBeforeSweep == kMaxExposedBeforeSweep - 1) {
    for (auto entry = exposed_.begin(); entry != exposed_.end();) {
      entry = entry->second.expired() ? exposed_.erase(entry) : std::next(entry);
    }
  }
  exposed_.emplace(storage, weak_reference(storage));
}

bool ForeignMemory::is_exposed(const at::Tensor& tensor) const {
  return has_data(tensor) && exposed_.count(storage_of(tensor)) != 0;
}

bool ForeignMemory::is_foreign(const c10::StorageImpl* storage, const SlotTable& slots) const {
  if (!exposed_.empty() && exposed_.count(storage) != 0) return true;
  if (is_owned(*storage)) return false;
  return mapped_file_of(*storage) == nullptr || (slots.find(storage) < 0 && slots.has_alias(*storage));
}

bool ForeignMemory::copy_inputs(const Dispatch& call, const SlotTable& slots, bool all_of_host,
                                Listener* listener) const {
  const auto needs_copy = [&](const at::Tensor& tensor) {
    return has_data(tensor) && (is_foreign(storage_of(tensor), slots) || (all_of_host && tensor.is_cpu()));
  };
  const size_t first = call.stack.size() - call.op.argument_count;
  const uint64_t written = call.op.written_by(call.arguments());
  uint64_t foreign = 0;
  bool aliases_pending = false;
  for_each_tensor(call.arguments(), [&](const at::Tensor& tensor, size_t position) {
    if (!needs_copy(tensor)) return;
    foreign |= uint64_t{1} << position;
    aliases_pending = aliases_pending || slots.is_pending(storage_of(tensor), Access::Read);
  });
  if (foreign == 0) return true;
  if ((foreign & written) != 0 || aliases_pending) return false;

  const auto copy = [&](c10::IValue& value) {
    if (value.isTensor() && value.toTensor().defined() && needs_copy(value.toTensor())) {
      at::Tensor copied = snapshot(value.toTensor());
      if (listener != nullptr) listener->note_snapshot(value.toTensor(), copied);
      value = std::move(copied);
    }
  };
  for (size_t position = 0; position < call.op.argument_count; ++position) {
    if (!has_bit(foreign, position)) continue;
    c10::IValue& argument = call.stack[first + position];
    copy(argument);
    if (!argument.isList()) continue;
    c10::impl::GenericList copies(argument.toList().elementType());
    for (c10::IValue item : argument.toListRef()) {
      copy(item);
      copies.push_back(std::move(item));
    }
    argument = copies;
  }
  return true;
}

}  // namespace braze::internal
