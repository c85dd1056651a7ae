#pragma once

#include <cstddef>

// A record's small, lasting allocations land between LibTorch's large, short-lived ones, whose places malloc
// then cannot use again. Compiled code never would: it has its arena.
namespace braze::internal {

/// Tells of results that LibTorch has computed for a new record. Now and then, free pages go back to the
/// system.
void note_recorded_bytes(size_t bytes);
/// The same at once, if much has been recorded since the last compile.
/// Another thread's heap would not be used again.
void release_heap_after_compile(bool is_in_background);

}  // namespace braze::internal
