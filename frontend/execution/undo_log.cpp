#include "frontend/execution/undo_log.h"

namespace braze::internal {

void UndoLog::save(const at::Tensor& tensor, size_t ops_before) {
  save(tensor.unsafeGetTensorImpl()->unsafe_storage(), offset_in_bytes(tensor), tensor.itemsize(),
       ops_before);
}

void UndoLog::save(const c10::Storage& storage, size_t offset, size_t bytes, size_t ops_before) {
  Entry entry{weak_reference(storage.unsafeGetStorageImpl()), offset, bytes, ops_before};
  std::memcpy(entry.value.data(), static_cast<const std::byte*>(storage.data()) + offset, bytes);
  entries_.push_back(std::move(entry));
}

void UndoLog::undo_after(size_t failed_op) const {
  for (const auto& [count, ops_before] : increments_) *count -= ops_before > failed_op ? 1 : 0;
  for (auto entry = entries_.rbegin(); entry != entries_.rend() && entry->ops_before > failed_op; ++entry) {
    const c10::Storage storage(entry->storage.lock());
    if (storage && data_of(storage) != nullptr && entry->offset + entry->bytes <= storage.nbytes())
      std::memcpy(static_cast<std::byte*>(data_of(storage)) + entry->offset, entry->value.data(),
                  entry->bytes);
  }
}

}  // namespace braze::internal
