#pragma once

#include <span>

#include "frontend/execution/arenas.h"
#include "frontend/record/record.h"
#include "runtime/cuda/api.h"

namespace braze::internal {

/// A GPU's arena during one run. It holds the counters, then a copy of what the program takes from the host,
/// such as numbers, and then the temporaries.
class StreamArena {
 public:
  /// Neither waits for the stream.
  StreamArena(GpuArena& arena, c10::Stream stream, size_t staged_words, size_t temporary_bytes);
  void upload(std::vector<int64_t> words);

  CUdeviceptr counters() const { return reinterpret_cast<CUdeviceptr>(arena_.data.get()); }
  CUdeviceptr staged(size_t word) const {
    return counters() + runtime::cuda::kCounterBytes + (word * sizeof(int64_t));
  }
  CUdeviceptr temporaries() const { return counters() + head_bytes_; }

 private:
  GpuArena& arena_;
  std::scoped_lock<std::mutex> lock_;
  c10::Stream stream_;
  size_t head_bytes_;
};

}  // namespace braze::internal
