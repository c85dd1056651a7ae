#pragma once

#include "frontend/replay/tape.h"

namespace braze::internal {

/// What the caller knows of a call that has been observed.
struct Training {
  /// Those of the known modules, and those of the known optimizers.
  std::vector<at::Tensor> parameters;
  std::vector<at::Tensor> optimized;
  /// Empty for a call that only checks a plan.
  Tape tape;
  /// Why the call cannot be replayed, if the caller knows a reason.
  std::string obstacle;
};

}  // namespace braze::internal
