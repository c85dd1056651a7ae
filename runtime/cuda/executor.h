#pragma once

#include <deque>
#include <stdexcept>

#include "runtime/cuda/catalog.h"
#include "runtime/cuda/graph.h"

namespace braze::runtime::cuda {

/// A library is missing, or cannot do some of a program's steps. No argument that holds a value has changed.
struct Refused : std::runtime_error {
  explicit Refused(std::map<size_t, std::string> by_step)
      : runtime_error(by_step.begin()->second), reasons(std::move(by_step)) {}

  std::map<size_t, std::string> reasons;
};

/// Where a program runs once. All of it may change from run to run.
struct Run {
  Addresses arguments;
  CUdeviceptr arena = 0;
  CUstream stream = nullptr;
  /// Performs a call step, by putting work on the stream.
  std::function<void(int64_t call, Addresses operands)> call;
  /// The same into a graph, through the given stream. Without it, attention runs between two graphs.
  std::function<Owned<CUgraph>(int64_t call, Addresses operands, CUstream)> capture;
  /// Hears why a graph cannot be used, and then its actions are launched one by one. Without it, that is an
  /// error.
  std::function<void(const std::exception&)> do_without_graph;
  /// If set, there is no graph, and this follows the launches of each step.
  std::function<void()> after_step;
};

/// Runs a program of fixed sizes, on one thread at a time. The device's context must be current in every
/// call, and at its end.
class Executor {
 public:
  /// Building a graph pays only if it is launched often, so it waits for some runs.
  Executor(const Program& program, Catalog& catalog, int64_t runs_without_graph = 1);

  /// With the libraries' workspaces. It never grows.
  size_t arena_bytes() const { return arena_bytes_; }

  /// Times the ways of each step, and keeps the quickest. Spoils all that the program writes, and starts no
  /// step after `seconds`. Returns the way of each step.
  std::vector<int64_t> tune(const Run& run, int64_t seconds);
  /// Takes what tuning has found before. Returns false if that does not fit.
  bool choose(std::span<const int64_t> ways);

  // Neither waits for the device.
  void prepare(const Run& run);
  void run(const Run& run);

 private:
  struct ReadyStep {
    Step::Kind kind;
    bool runs_beside = false;
    std::vector<Operand> operands;
    std::vector<CUdeviceptr> addresses;
    std::shared_ptr<Plan> plan;
    std::optional<size_t> way;  ///< Once it is known to work.

    bool has_workspace() const { return kind == Step::Kind::Matmul || kind == Step::Kind::Convolution; }
    const std::vector<Action>& actions() const { return plan->ways[way.value_or(0)]; }
    bool conflicts_with(const ReadyStep& other) const;
    void place(const Run& run);
    void enqueue(CUstream stream, size_t number) const;
  };

  /// The steps up to a call that the host has to perform, or to the end.
  struct Segment {
    std::span<const ReadyStep> steps;
    const ReadyStep* call = nullptr;
    Graph graph;
    int failures = 0;
    int restless_updates = 0;
  };

  void place_workspaces();
  void place(const Run& run);
  void try_libraries(const Run& run);
  void launch(const ReadyStep& step, const Run& run);
  void cut_into_segments(bool captures_attention);
  static void fill_graph(Segment& segment);
  /// Returns false if the segments have been cut anew.
  bool update_graph(Segment& segment, const Run& run);

  Device& device_;
  bool launches_graph_;
  int64_t runs_without_graph_;
  int64_t workspace_offset_;
  size_t arena_bytes_ = 0;
  std::vector<ReadyStep> preparation_;
  std::vector<ReadyStep> steps_;
  std::vector<std::vector<std::pair<size_t, size_t>>> users_;  ///< By argument: its steps and operands.
  std::vector<CUdeviceptr> placed_at_;  ///< The arguments and the arena that the steps have now.
  bool has_moved_ = true;               ///< Since the graphs were updated.
  bool has_tried_libraries_ = false;
  bool captures_attention_ = false;
  std::deque<Segment> segments_;  ///< Empty before the first graph.
  std::deque<Segment> replaced_;  ///< Their launches may be under way.
};

}  // namespace braze::runtime::cuda
