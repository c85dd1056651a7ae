#pragma once

#include "frontend/replay/inputs.h"
#include "frontend/replay/observation.h"
#include "frontend/support/fork.h"

namespace braze::internal {

/// Lets a replay on a GPU write the new gradients into those that its plan has made last, if Python has never
/// seen them. That saves the allocator's work, and the graph's patches.
class SpareGradients {
 public:
  explicit SpareGradients(const Observation& observation);

  /// For each of the observation's gradient owners, its old gradient or nothing. Changes no tensor.
  std::vector<at::Tensor> find(const Inputs& inputs) const;
  void note_made(size_t number, const at::Tensor& gradient) const;

 private:
  const Observation& observation_;
  std::vector<bool> may_reuse_;
  mutable ForkSafeMutex mutex_;
  /// Another gradient could belong to another stream.
  mutable std::vector<std::optional<WeakTensor>> made_;
};

}  // namespace braze::internal
