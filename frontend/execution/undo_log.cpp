#include "frontend/execution/undo_log.h"

namespace braze::internal {

void UndoLog::save(const at::Tensor& tensor, size_t ops_before) {
  Entry entry{weak_reference(storage_of(tensor)), tensor.storage_offset() * tensor.itemsize(),
              tensor.itemsize(), ops_before};
  std::memcpy(entry.value.data(), tensor.const_data_ptr(), entry.bytes);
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
