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
  int64_t head_starts = 0;
  int64_t unrecorded_calls = 0;
  int64_t declined_compiles = 0;
  /// Those that are not evicted, by their numbers.
  std::map<int64_t, GraphSummary> graphs;
  /// Over all graphs, evicted ones too.
  int64_t graph_count = 0;
  int64_t kernels = 0;
  int64_t reused_kernels = 0;
  double compile_seconds = 0;
  FallbackCounts graph_fallbacks;
  int64_t break_count = 0;
  /// With the number of records that end there.
  using Break = std::pair<std::string, int64_t>;
  std::vector<Break> breaks;  ///< The first ones.
  std::set<std::string> notes;
  /// Of the ops that ran at once: the most that any call had.
  FallbackCounts immediate_fallbacks;

  /// Returns its number.
  int64_t add_graph(GraphSummary graph) {
    kernels += graph.kernels;
    reused_kernels += graph.reused_kernels;
    compile_seconds += graph.compile_seconds;
    count_fallbacks(graph.fallbacks, graph_fallbacks);
    graphs.emplace(++graph_count, std::move(graph));
    return graph_count;
  }
};

}  // namespace braze::internal
