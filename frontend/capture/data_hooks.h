#pragma once

// Host code can reach a tensor's memory without an op: data_ptr(), accessors, printing, torch::save. These
// hooks report each such access first.
namespace braze::internal {

/// Installs the hooks once, and tries them. Returns why that failed, or null. Without them, nothing can be
/// deferred safely.
const char* install_data_hooks();

}  // namespace braze::internal
