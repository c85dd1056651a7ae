#pragma once

#include "frontend/execution/best_times.h"
#include "frontend/record/op_info.h"

namespace braze::internal {

/// What explain() says of a program.
struct GraphSummary {
  int64_t ops = 0;
  int64_t kernels = 0;
  int64_t reused_kernels = 0;
  int64_t arena_bytes = 0;
  int64_t prepared_bytes = 0;
  double compile_seconds = 0;
  std::vector<Fallback> fallbacks;
  std::string tuning_note;
  std::string symbols;                    ///< What its symbolic sizes are.
  std::string cause;                      ///< Why the graphs before it did not serve.
  std::shared_ptr<BestTimes> best_times;  ///< Null unless BRAZE_PROFILE is set.
  /// How much of its weights the last run had to read to know them unchanged. Null if it keeps none.
  std::shared_ptr<std::atomic<int64_t>> reread_bytes;
};

}  // namespace braze::internal
