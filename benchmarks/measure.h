#pragma once

#include <braze/stats.h>

#include "benchmarks/agreement.h"

namespace braze::benchmarks {

struct Settings {
  bool model_alone = false;  ///< Compile the model rather than the whole step.
  int rounds = 9;
};

/// Times are medians over the rounds, and so are ratios, each taken within a round.
struct Measurement {
  std::vector<Error> errors;
  Stats stats;
  double eager_ms = 0;
  double compiled_ms = 0;
  double speedup = 0;
  double lowest_speedup = 0;
  double highest_speedup = 0;
  double gflops = 0;
  double peak_gflops = 0;
  double share_of_peak = 0;
};

/// Checks the results, then times eager and compiled steps in turn. Throws if the results are off, or if
/// compiled code did not run.
Measurement measure(const Workload& workload, const Settings& settings);

}  // namespace braze::benchmarks
