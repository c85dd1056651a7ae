#include "frontend/report.h"

#include <iomanip>
#include <sstream>

namespace braze::internal {
namespace {

std::string counted(int64_t count, const std::string& noun) {
  return c10::str(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace

void Report::count(std::span<const Fallback> fallbacks, Counts& counts) {
  for (const Fallback& fallback : fallbacks) ++counts[{fallback.op->name, fallback.reason}];
}

void Report::add_immediate_fallbacks(std::span<const Fallback> fallbacks) {
  Counts counts;
  count(fallbacks, counts);
  for (const auto& [key, times] : counts)
    immediate_fallbacks_[key] = std::max(immediate_fallbacks_[key], times);
}

Report::Counts Report::all_fallbacks() const {
  Counts counts = immediate_fallbacks_;
  for (const GraphSummary& graph : graphs_) count(graph.fallbacks, counts);
  return counts;
}

Stats Report::stats() const {
  Stats stats{.calls = calls_,
              .compiled_calls = compiled_calls_,
              .graphs = std::ssize(graphs_),
              .graph_breaks = std::ssize(breaks_)};
  for (const GraphSummary& graph : graphs_) {
    stats.kernels += graph.kernels;
    stats.cache_hits += graph.reused_kernels;
    stats.compile_seconds += graph.compile_seconds;
  }
  for (const auto& [key, times] : all_fallbacks()) stats.fallback_ops[key.first] += times;
  return stats;
}

std::string Report::text() const {
  constexpr double kMebibyte = 1 << 20;
  std::ostringstream out;
  out << std::fixed << std::setprecision(2);
  out << counted(calls_, "call") << ", " << compiled_calls_ << " of them ran compiled code.\n";
  if (replayed_calls_ > 0) out << counted(replayed_calls_, "call") << " skipped the host code.\n";
  if (unrecorded_calls_ > 0) {
    out << counted(unrecorded_calls_, "call")
        << " ran eagerly, because shapes or constants kept changing. Shapes that come again are compiled.\n";
  }
  for (const std::string& note : notes_) out << note << '\n';
  if (graphs_.empty()) {
    out << "Nothing is compiled. A run of ops is compiled when it comes a second time with the same "
           "shapes.\n";
  }
  for (size_t i = 0; i < graphs_.size(); ++i) {
    const GraphSummary& graph = graphs_[i];
    out << "Graph " << i + 1 << ": " << counted(graph.ops, "op") << " in " << counted(graph.kernels, "kernel")
        << " and " << counted(std::ssize(graph.fallbacks), "fallback") << ", "
        << static_cast<double>(graph.arena_bytes) / kMebibyte << " MiB of temporaries, compiled in "
        << graph.compile_seconds << " s.\n";
    if (graph.prepared_bytes > 0)
      out << "  It keeps " << static_cast<double>(graph.prepared_bytes) / kMebibyte
          << " MiB of prepared weights.\n";
    if (!graph.tuning_note.empty()) out << "  " << graph.tuning_note << '\n';
    if (graph.best_times) graph.best_times->print(out);
  }
  for (const std::string& description : breaks_) out << "Graph break " << description << ".\n";
  for (const auto& [key, times] : all_fallbacks()) {
    out << "LibTorch computes " << key.first << " in " << counted(times, "place") << ": " << key.second
        << ".\n";
  }
  return out.str();
}

}  // namespace braze::internal
