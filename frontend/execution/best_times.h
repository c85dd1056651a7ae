#pragma once

#include <memory>
#include <ostream>
#include <span>

#include "codegen/step_summary.h"
#include "frontend/support/fork.h"

namespace braze::internal {

using Steps = std::vector<codegen::StepSummary>;

/// The least time of each of a program's steps, for BRAZE_PROFILE.
class BestTimes {
 public:
  explicit BestTimes(std::shared_ptr<const Steps> steps);

  void add_run(std::span<const double> step_seconds);
  /// Steps with one description share a line. The slowest come first.
  void print(std::ostream& out) const;

 private:
  std::shared_ptr<const Steps> steps_;
  mutable ForkSafeMutex mutex_;
  std::vector<double> best_seconds_;
  int64_t runs_ = 0;
};

}  // namespace braze::internal
