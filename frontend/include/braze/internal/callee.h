// Internal: a model or function with example arguments, for export, compare and profile.
#pragma once

#include <braze/internal/call.h>

namespace braze::internal {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};
using NamedTensors = std::vector<NamedTensor>;

/// One way of calling a callee with its example arguments.
struct Contender {
  std::function<NamedTensors()> call;
  std::function<void(int64_t times)> repeat;
  std::function<Stats()> stats;  ///< Empty for eager.
};

struct Callee {
  NamedTensors inputs;
  /// Runs it eagerly, with other tensors for its inputs.
  std::function<NamedTensors(const std::vector<at::Tensor>&)> call;
  /// Without a mode, eager.
  std::function<Contender(std::optional<Mode>)> contender;
  std::vector<Watched> watch;
};

/// Leaves out undefined tensors, and numbers the others.
BRAZE_EXPORT NamedTensors numbered(const std::string& prefix, const std::vector<at::Tensor>& tensors);

}  // namespace braze::internal
