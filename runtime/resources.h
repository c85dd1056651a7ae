#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

// What this process may use, by its cgroup (v1 or v2) and that one's ancestors.
namespace braze::runtime {

/// In bytes: the least of physical memory and the cgroups' limits. Read once.
int64_t memory_limit();

/// How many processors the cgroups' least quota keeps busy, rounded up, if there is a quota. Read once.
std::optional<int64_t> cpu_quota();

/// As many of the threads as the quota keeps busy.
inline int64_t within_cpu_quota(int64_t threads) { return std::min(threads, cpu_quota().value_or(threads)); }

/// The limits read anew, with /proc and the cgroup mounts under `root`.
int64_t read_memory_limit(const std::string& root);
std::optional<int64_t> read_cpu_quota(const std::string& root);

}  // namespace braze::runtime
