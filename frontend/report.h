#pragma once

#include <set>
#include <span>

#include <braze/stats.h>

#include "frontend/capture/op_table.h"
#include "frontend/measure/best_times.h"

namespace braze::internal {

/// An op that LibTorch computes, and why.
struct Fallback {
  const OpInfo* op = nullptr;
  std::string reason;
};

struct GraphSummary {
  int64_t ops = 0;
  int64_t kernels = 0;
  int64_t reused_kernels = 0;
  int64_t arena_bytes = 0;
  int64_t prepared_bytes = 0;
  double compile_seconds = 0;
  std::vector<Fallback> fallbacks;
  std::string tuning_note;
  std::shared_ptr<BestTimes> best_times;  ///< Null unless BRAZE_PROFILE is set.
};

/// What has happened to one compiled function; the source of stats() and explain().
class Report {
 public:
  void count_call() { ++calls_; }
  void count_compiled_call() { ++compiled_calls_; }
  void count_unrecorded_call() { ++unrecorded_calls_; }
  void count_replay(bool ran_kernels) {
    count_call();
    if (ran_kernels) count_compiled_call();
    ++replayed_calls_;
  }
  void add_graph(GraphSummary graph) { graphs_.push_back(std::move(graph)); }
  void add_break(std::string description) { breaks_.push_back(std::move(description)); }
  void add_note(std::string note) { notes_.insert(std::move(note)); }
  /// The ops that one call ran at once. The most that any call had is kept.
  void add_immediate_fallbacks(std::span<const Fallback> fallbacks);

  size_t graph_count() const { return graphs_.size(); }
  Stats stats() const;
  std::string text() const;

 private:
  /// By op name and reason.
  using Counts = std::map<std::pair<std::string, std::string>, int64_t>;
  static void count(std::span<const Fallback> fallbacks, Counts& counts);
  Counts all_fallbacks() const;

  int64_t calls_ = 0;
  int64_t compiled_calls_ = 0;
  int64_t replayed_calls_ = 0;
  int64_t unrecorded_calls_ = 0;
  std::vector<GraphSummary> graphs_;
  std::vector<std::string> breaks_;
  std::set<std::string> notes_;
  Counts immediate_fallbacks_;
};

}  // namespace braze::internal
