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
  for (const auto& [key, times] : ledger.graph_fallbacks) counts[key] += times;
  return counts;
}

}  // namespace

Stats stats_of(const Ledger& ledger) {
  Stats stats{.calls = ledger.calls,
              .compiled_calls = ledger.compiled_calls,
              .graphs = ledger.graph_count,
              .graph_breaks = ledger.break_count,
              .kernels = ledger.kernels,
              .compile_seconds = ledger.compile_seconds,
              .cache_hits = ledger.reused_kernels};
  for (const auto& [key, times] : all_fallbacks(ledger)) stats.fallback_ops[key.first] += times;
  return stats;
}

std::string text_of(const Ledger& ledger) {
  constexpr double kMebibyte = 1 << 20;
  std::ostringstream out;
  out << std::fixed << std::setprecision(2);
  out << counted(ledger.calls, "call") << ", " << ledger.compiled_calls << " of them ran compiled code.\n";
  if (ledger.replayed_calls > 0) out << counted(ledger.replayed_calls, "call") << " skipped the host code.\n";
  if (ledger.head_starts > 0)
    out << counted(ledger.head_starts, "run") << " of a graph began while the host code was still going.\n";
  if (ledger.unrecorded_calls > 0) {
    out << counted(ledger.unrecorded_calls, "call")
        << " ran eagerly, because shapes or constants kept changing in ways that no graph covers. They are "
           "compiled once they are steady, or have come often enough to repay it. Pad inputs to a few sizes, "
           "keep the number of ops the same, and pass changing integers as tensors.\n";
  }
  if (ledger.declined_compiles > 0) {
    out << "LibTorch ran repeated ops " << counted(ledger.declined_compiles, "time")
        << ", because compiling had so far cost more time than it saved.\n";
  }
  if (const int64_t evicted = ledger.graph_count - std::ssize(ledger.graphs); evicted > 0)
    out << "To bound its memory, it has dropped the " << counted(evicted, "graph")
        << " that ran longest ago.\n";
  for (const std::string& note : ledger.notes) out << note << '\n';
  if (ledger.graph_count == 0) {
    out << "Nothing is compiled. A run of ops is compiled when it comes a second time with the same shapes, "
           "or a third time with others.\n";
  }
  for (const auto& [number, graph] : ledger.graphs) {
    out << "Graph " << number << ": " << counted(graph.ops, "op") << " in "
        << counted(graph.kernels, "kernel") << " and " << counted(std::ssize(graph.fallbacks), "fallback")
        << ", " << static_cast<double>(graph.arena_bytes) / kMebibyte << " MiB of temporaries, compiled in "
        << graph.compile_seconds << " s.\n";
    if (!graph.cause.empty()) out << "  It was made because " << graph.cause << ".\n";
    if (!graph.symbols.empty()) out << "  Its sizes are symbolic: " << graph.symbols << ".\n";
    if (graph.prepared_bytes > 0)
      out << "  It uses " << static_cast<double>(graph.prepared_bytes) / kMebibyte
          << " MiB of prepared weights.\n";
    if (const int64_t bytes = graph.reread_bytes ? graph.reread_bytes->load() : 0; bytes > 0) {
      out << "  Each call reads " << static_cast<double>(bytes) / kMebibyte
          << " MiB of weights to see whether they have changed, since a view, a kept state_dict or another "
             "process may write them.\n";
    }
    if (!graph.tuning_note.empty()) out << "  " << graph.tuning_note << '\n';
    if (graph.best_times) graph.best_times->print(out);
  }
  int64_t unlisted = ledger.break_count;
  for (const auto& [description, records] : ledger.breaks) {
    out << "Graph break " << description << (records > 1 ? c10::str(" (in ", records, " records)") : "")
        << ".\n";
    unlisted -= records;
  }
  if (unlisted > 0) out << "And " << counted(unlisted, "further graph break") << ".\n";
  for (const auto& [key, times] : all_fallbacks(ledger)) {
    out << "LibTorch computes " << key.first << " in " << counted(times, "place") << ": " << key.second
        << ".\n";
  }
  return out.str();
}

}  // namespace braze::internal
