#include "frontend/api/report.h"

#include <iomanip>
#include <sstream>

namespace braze::internal {
namespace {

std::string counted(int64_t count, const std::string& noun) {
  return c10::str(count, " ", noun, count == 1 ? "" : "s");
}

FallbackCounts all_fallbacks(const Ledger& ledger) {
  FallbackCounts counts = ledger.immediate_fallbacks;
  for (const GraphSummary& graph : ledger.graphs) count_fallbacks(graph.fallbacks, counts);
  return counts;
}

}  // namespace

Stats stats_of(const Ledger& ledger) {
  Stats stats{.calls = ledger.calls,
              .compiled_calls = ledger.compiled_calls,
              .graphs = std::ssize(ledger.graphs),
              .graph_breaks = std::ssize(ledger.breaks)};
  for (const GraphSummary& graph : ledger.graphs) {
    stats.kernels += graph.kernels;
    stats.cache_hits += graph.reused_kernels;
    stats.compile_seconds += graph.compile_seconds;
  }
  for (const auto& [key, times] : all_fallbacks(ledger)) stats.fallback_ops[key.first] += times;
  return stats;
}

std::string text_of(const Ledger& ledger) {
  constexpr double kMebibyte = 1 << 20;
  std::ostringstream out;
  out << std::fixed << std::setprecision(2);
  out << counted(ledger.calls, "call") << ", " << ledger.compiled_calls << " of them ran compiled code.\n";
  if (ledger.replayed_calls > 0) out << counted(ledger.replayed_calls, "call") << " skipped the host code.\n";
  if (ledger.unrecorded_calls > 0) {
    out << counted(ledger.unrecorded_calls, "call")
        << " ran eagerly, because shapes or constants kept changing. Shapes that come again are compiled.\n";
  }
  for (const std::string& note : ledger.notes) out << note << '\n';
  if (ledger.graphs.empty()) {
    out << "Nothing is compiled. A run of ops is compiled when it comes a second time with the same "
           "shapes.\n";
  }
  for (size_t i = 0; i < ledger.graphs.size(); ++i) {
    const GraphSummary& graph = ledger.graphs[i];
    out << "Graph " << i + 1 << ": " << counted(graph.ops, "op") << " in " << counted(graph.kernels, "kernel")
        << " and " << counted(std::ssize(graph.fallbacks), "fallback") << ", "
        << static_cast<double>(graph.arena_bytes) / kMebibyte << " MiB of temporaries, compiled in "
        << graph.compile_seconds << " s.\n";
    if (graph.prepared_bytes > 0)
      out << "  It keeps " << static_cast<double>(graph.prepared_bytes) / kMebibyte
          << " MiB of prepared weights.\n";
    if (const int64_t bytes = graph.reread_bytes ? graph.reread_bytes->load() : 0; bytes > 0) {
      out << "  Each call reads " << static_cast<double>(bytes) / kMebibyte
          << " MiB of weights to see whether they have changed, since a view, a kept state_dict or another "
             "process may write them.\n";
    }
    if (!graph.tuning_note.empty()) out << "  " << graph.tuning_note << '\n';
    if (graph.best_times) graph.best_times->print(out);
  }
  for (const std::string& description : ledger.breaks) out << "Graph break " << description << ".\n";
  for (const auto& [key, times] : all_fallbacks(ledger)) {
    out << "LibTorch computes " << key.first << " in " << counted(times, "place") << ": " << key.second
        << ".\n";
  }
  return out.str();
}

}  // namespace braze::internal
