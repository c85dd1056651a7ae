#pragma once

#include <torch/optim.h>

#include "frontend/replay/tape.h"

// What Braze knows of LibTorch's optimizers, whose arithmetic no tracer can see.
namespace braze::internal {

inline constexpr const char* kKnownOptimizers = "SGD, Adam, AdamW, RMSprop and Adagrad";

/// One parameter, with all that its update depends on.
struct Update {
  const at::Tensor& parameter;
  const torch::optim::OptimizerOptions& options;
  /// Null before its first step.
  const torch::optim::OptimizerParamState* state = nullptr;
  double rate = 0;
  double momentum = 0;  ///< Or Adam's first beta.
  c10::SmallVector<double, 4> other_settings;
  int64_t* count = nullptr;
  /// Some may be undefined.
  c10::SmallVector<std::pair<const char*, const at::Tensor*>, 3> tensors;

  /// Adds the numbers that it gives to its ops as sinks. The count includes this step.
  void add_to(Tape& tape, Tape::Id rate_step, Tape::Id momentum_step, Tape::Id count_step) const;
};

/// A subclass may step in its own way, so it is no known optimizer, and has no updates.
void for_each_update(torch::optim::Optimizer& optimizer, c10::function_ref<void(const Update&)> visit);

}  // namespace braze::internal
