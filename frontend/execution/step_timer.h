#pragma once

#include <ATen/record_function.h>

#include "frontend/execution/best_times.h"
#include "runtime/cpu/executor.h"
#include "runtime/stopwatch.h"

namespace braze::internal {

/// Collects the programs that this thread runs while it lives.
struct Timeline {
  struct Run {
    std::shared_ptr<const Steps> steps;
    runtime::Stopwatch times;
  };

  Timeline();
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  ~Timeline();

  std::vector<Run> runs;
};

/// Reports the steps of one run to whoever listens: BRAZE_PROFILE, a timeline, or torch.profiler.
class StepTimer {
 public:
  StepTimer(const std::shared_ptr<const Steps>& steps, BestTimes* best_times, runtime::Host& host);

 private:
  void start_step();
  void end_step();

  const std::shared_ptr<const Steps>& steps_;
  BestTimes* best_times_;
  std::optional<runtime::Stopwatch> stopwatch_;
  size_t finished_ = 0;
  std::unique_ptr<at::RecordFunction> event_;
};

/// For a run whose steps have been timed in another way.
bool are_times_wanted(const BestTimes* best_times);
void report_times(const std::shared_ptr<const Steps>& steps, BestTimes* best_times, runtime::Stopwatch times);

/// Whether a profiler on this thread wants to hear of each step.
bool are_steps_watched();

}  // namespace braze::internal
