#pragma once

#include <functional>
#include <mutex>
#include <unordered_map>

#include <c10/core/Allocator.h>
#include <c10/core/Stream.h>

#include "frontend/support/fork.h"
#include "runtime/arena.h"

namespace braze::internal {

/// The programs of one stream run one after the other, and so can share it.
struct GpuArena {
  std::mutex mutex;  ///< Held while a program is put on the stream.
  c10::DataPtr data;
  size_t bytes = 0;
  std::vector<int64_t> staged;  ///< What the last program has uploaded.
};

/// The arenas of one function: as many as it has had programs running at once, and one for each stream.
class ArenaPool {
 public:
  /// It goes back to the pool at the end of its life.
  using Loan = std::unique_ptr<runtime::Arena, std::function<void(runtime::Arena*)>>;

  Loan lend();
  GpuArena& on(c10::Stream stream);

 private:
  ForkSafeMutex mutex_;
  std::vector<std::unique_ptr<runtime::Arena>> idle_;
  std::unordered_map<c10::Stream, GpuArena> by_stream_;
};

}  // namespace braze::internal
