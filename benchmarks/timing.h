#pragma once

#include <algorithm>
#include <chrono>
#include <malloc.h>
#include <vector>

namespace braze::benchmarks {

/// Eager's best setting. By default glibc gives large freed tensors back to the kernel, and the page faults
/// of allocating them again can double the time of an eager step.
inline void keep_freed_memory() {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
}

template <typename Work>
double milliseconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace braze::benchmarks
