#pragma once

#include <functional>

#include "runtime/cuda/api.h"

namespace braze::runtime::cuda {

Owned<CUevent> create_event();

/// Tries it. A library may list an algorithm and then refuse it.
bool can_run(size_t way, const std::function<void(size_t way)>& enqueue);

/// Times `count` ways to do the same work on the stream, and returns the quickest. The first stays unless
/// another clearly beats it. Each runs at least once.
size_t race(size_t count, CUstream stream, const std::function<void(size_t way)>& enqueue);

}  // namespace braze::runtime::cuda
