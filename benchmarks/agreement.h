#pragma once

#include "benchmarks/workloads.h"

namespace braze::benchmarks {

/// How far float32 runs of a step are from float64, in one kind of result. Each figure is the norm of the
/// difference over the norm of the float64 values, and there is one for each step.
struct Error {
  std::string kind;  ///< "output", "gradients", "updates" or "buffers".
  std::vector<double> eager;
  std::vector<double> compiled;

  /// A fault would show in every step, so the best one must be about as close as eager's typical one. The
  /// others may be further off: a ReLU whose input rounds to the other side of zero moves the gradients, in
  /// eager too.
  bool is_acceptable() const;
};

using Step = std::function<torch::Tensor(const Batch&)>;

/// Runs `step`, which drives `subject`, beside eager float32 and float64 copies of it. All start each step
/// from the same weights and optimizer state, since training would amplify any difference. A run's updates
/// are compared with those that a float64 optimizer makes from that run's gradients.
std::vector<Error> measure_errors(const Workload& workload, Trainer& subject, const Step& step,
                                  const std::vector<Batch>& batches);

}  // namespace braze::benchmarks
