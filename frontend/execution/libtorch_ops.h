#pragma once

#include "frontend/capture/undo_log.h"

// Runs recorded ops through LibTorch.
namespace braze::internal {

using Record = std::vector<const RecordedOp*>;

/// Memory that is not kept alive by the storage, and whose access no hook sees.
c10::Storage borrow(void* data, size_t bytes);

/// Runs one op on the memory of its slots, and leaves its results there.
void run_op(const RecordedOp& op, c10::function_ref<SlotMemory(int32_t slot)> memory_of,
            std::span<const Number> numbers);

/// Runs a whole record, and gives its live placeholders memory.
void interpret(const Record& record, std::span<const SlotMemory> memory, std::span<const Number> numbers,
               const UndoLog& counters, void (*note_result_bytes)(size_t) = nullptr);

/// Makes the results of the ops from `first` on throw when they are used: they will never have values.
void invalidate_results(const Record& record, size_t first, std::span<const SlotMemory> memory);

/// Works on a storage whose contents are still marked as pending.
inline void* data_of(const c10::Storage& storage) {
  return storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get();
}
inline void give_memory(const c10::Storage& storage, c10::DataPtr data) {
  storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks() = std::move(data);
}

}  // namespace braze::internal
