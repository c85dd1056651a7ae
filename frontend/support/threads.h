#pragma once

#include <thread>

#include "runtime/cpu/executor.h"

namespace braze::internal {

/// A host whose team is LibTorch's own OpenMP threads; a second pool would fight their spinning. With any
/// other threading library it has one thread.
runtime::Host libtorch_host();

/// Ends the idle OpenMP threads of this thread. They start again when they are needed.
void dismiss_threads();

/// Whether LibTorch may use a second core, and no compile has that.
bool has_idle_core();
/// Runs `work` on a core that the team leaves idle while this thread runs host code.
std::thread start_beside_host(std::function<void()> work);

/// While it lives, LibTorch's kernels and programs on this thread leave a core to a background compile. A
/// team would otherwise wait for the member that shares one, at every barrier.
class CoreLeftFree {
 public:
  CoreLeftFree();
  CoreLeftFree(const CoreLeftFree&) = delete;
  CoreLeftFree& operator=(const CoreLeftFree&) = delete;
  ~CoreLeftFree();

 private:
  int threads_ = 0;  ///< Zero if it has changed nothing.
  int mkl_threads_ = 0;
};

}  // namespace braze::internal
