#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace braze {

struct Stats {
  int64_t calls = 0;
  /// Calls in which at least one generated kernel ran.
  int64_t compiled_calls = 0;
  /// Programs compiled. A backward pass outside the call has its own.
  int64_t graphs = 0;
  /// Places where a repeated call runs its pending ops before its end.
  int64_t graph_breaks = 0;
  /// Generated kernels, over all graphs.
  int64_t kernels = 0;
  /// The ops that LibTorch computes, by name ("aten::sort"), with the number of places where it does.
  std::map<std::string, int64_t> fallback_ops;
  double compile_seconds = 0;
  /// Kernels whose code came from another graph of this process, or from the disk cache.
  int64_t cache_hits = 0;
};

}  // namespace braze
