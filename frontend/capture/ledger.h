#pragma once

#include <map>
#include <set>

#include "frontend/execution/summary.h"

namespace braze::internal {

/// By op name and reason.
using FallbackCounts = std::map<std::pair<std::string, std::string>, int64_t>;

inline void count_fallbacks(std::span<const Fallback> fallbacks, FallbackCounts& counts) {
  for (const Fallback& fallback : fallbacks) ++counts[{fallback.op->name, fallback.reason}];
}

/// What has happened to one compiled function; the source of stats() and explain().
struct Ledger {
  int64_t calls = 0;
  int64_t compiled_calls = 0;
  int64_t replayed_calls = 0;
  int64_t unrecorded_calls = 0;
  std::vector<GraphSummary> graphs;
  std::vector<std::string> breaks;
  std::set<std::string> notes;
  /// Of the ops that ran at once: the most that any call had.
  FallbackCounts immediate_fallbacks;
};

}  // namespace braze::internal
