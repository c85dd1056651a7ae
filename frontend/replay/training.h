#pragma once

#include <variant>

#include <ATen/core/Tensor.h>

namespace braze::internal {

/// What one parameter's Adam or AdamW update depends on.
struct AdamSettings {
  double learning_rate = 0;
  double beta1 = 0;
  double beta2 = 0;
  /// The step count: C++ optimizers keep an integer, Python's a tensor.
  std::variant<int64_t*, at::Tensor> count;
};

/// What the known modules and optimizers hold after a call.
struct Training {
  std::vector<at::Tensor> parameters;
  std::vector<std::pair<at::Tensor, std::optional<AdamSettings>>> optimized;
  /// Why the call cannot be replayed, if the caller knows a reason.
  std::string obstacle;
};

}  // namespace braze::internal
