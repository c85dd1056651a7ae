#include "frontend/support/heap.h"

#include <malloc.h>

namespace braze::internal {
namespace {

constexpr size_t kBytesPerRelease = 32 << 20;

std::atomic<size_t> recorded_bytes = 0;

}  // namespace

void note_recorded_bytes(size_t bytes) {
  const size_t before = recorded_bytes.fetch_add(bytes);
  if ((before + bytes) / kBytesPerRelease != before / kBytesPerRelease) malloc_trim(0);
}

void release_heap_after_compile(bool is_in_background) {
  if (recorded_bytes.exchange(0) >= kBytesPerRelease || is_in_background) malloc_trim(0);
}

}  // namespace braze::internal
