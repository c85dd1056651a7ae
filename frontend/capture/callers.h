#pragma once

namespace braze::internal {

/// Whether `caller`, a return address on this thread's stack, lies in DistributedDataParallel's reducer or in
/// an unnamed helper that it has called. The answer for an address is kept.
bool is_gradient_reducer(const void* caller);

}  // namespace braze::internal
