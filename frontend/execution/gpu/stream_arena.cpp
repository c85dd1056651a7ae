#include "frontend/execution/gpu/stream_arena.h"

#include <ATen/core/CachingHostAllocator.h>

#include "frontend/execution/gpu/devices.h"
#include "frontend/storage/memory.h"

namespace braze::internal {

namespace cuda = runtime::cuda;

StreamArena::StreamArena(GpuArena& arena, c10::Stream stream, size_t staged_words, size_t temporary_bytes)
    : arena_(arena),
      lock_(arena.mutex),
      stream_(stream),
      head_bytes_(cuda::kCounterBytes + ir::round_up(static_cast<int64_t>(staged_words * sizeof(int64_t)),
                                                     cuda::kRegionAlignment)) {
  const size_t bytes = head_bytes_ + temporary_bytes;
  if (bytes <= arena.bytes) return;
  arena.bytes = 0;
  arena.staged.clear();
  arena.data.clear();
  arena.data = allocate_on(stream.device(), bytes);
  cuda::driver().cuMemsetD8Async(counters(), 0, cuda::kCounterBytes, handle_of(stream));
  arena.bytes = bytes;
}

void StreamArena::upload(std::vector<int64_t> words) {
  if (words == arena_.staged) return;
  arena_.staged.clear();
  if (words.empty()) return;
  // A copy from pageable memory may wait for the stream.
  at::HostAllocator* pinned = at::getHostAllocator(c10::kCUDA);
  const size_t bytes = words.size() * sizeof(int64_t);
  const c10::DataPtr source = pinned->allocate(bytes);
  std::memcpy(source.get(), words.data(), bytes);
  cuda::driver().cuMemcpyHtoDAsync(staged(0), source.get(), bytes, handle_of(stream_));
  pinned->record_event(source.get(), source.get_context(), stream_);
  arena_.staged = std::move(words);
}

}  // namespace braze::internal
