#pragma once

#include "runtime/cpu/executor.h"

namespace braze::internal {

/// A host whose team is LibTorch's own OpenMP threads; a second pool would fight their spinning. With any
/// other threading library it has one thread.
runtime::Host libtorch_host();

/// Ends the idle OpenMP threads of this thread. They start again when they are needed.
void dismiss_threads();

}  // namespace braze::internal
