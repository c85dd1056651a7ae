#pragma once

#include "frontend/execution/undo_log.h"
#include "frontend/record/record.h"
#include "frontend/record/slot.h"

// Runs recorded ops through LibTorch.
namespace braze::internal {

using MemoryOf = c10::function_ref<SlotMemory(int32_t slot)>;

/// Runs one op on the memory of its slots, and leaves its results there.
void run_op(const RecordedOp& op, MemoryOf memory_of, std::span<const Number> numbers);

/// Runs a whole record, and gives its live placeholders memory.
void interpret(const Record& record, std::span<const SlotMemory> memory, std::span<const Number> numbers,
               const UndoLog& counters, void (*note_result_bytes)(size_t) = nullptr);

/// Makes the results of the ops from `first` on throw when they are used: they will never have values.
void invalidate_results(const Record& record, size_t first, std::span<const SlotMemory> memory);

}  // namespace braze::internal
