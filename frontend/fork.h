#pragma once

#include <shared_mutex>

namespace braze::internal {

/// From now on, a fork first runs the pending ops of its thread, and waits for any compile to end.
void prepare_for_forks();

/// A child would inherit the compiler's locks, with no thread to release them.
std::shared_lock<std::shared_mutex> delay_forks();

}  // namespace braze::internal
