// Internal: a model or function with example arguments, as export, compare and profile see it in any
// language.
#pragma once

#include <span>

#include <braze/internal/call.h>

namespace braze::internal {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};
using NamedTensors = std::vector<NamedTensor>;

inline std::vector<at::Tensor> tensors_of(const NamedTensors& named) {
  std::vector<at::Tensor> tensors;
  for (const auto& [name, tensor] : named) tensors.push_back(tensor);
  return tensors;
}

struct OptimizedParameter {
  at::Tensor parameter;
  NamedTensors state;
  /// Adam's step count, in C++. Python's is the state named "step".
  int64_t* count = nullptr;
};

struct ParameterGroup {
  double learning_rate = 0;
  double weight_decay = 0;
  double dampening = 0;  ///< Of SGD's momentum.
  std::optional<std::pair<double, double>> betas;
  std::vector<OptimizedParameter> parameters;
};

/// What the subject's modules and optimizers hold.
struct Holdings {
  NamedTensors tensors;
  std::vector<ParameterGroup> groups;
  /// Why it cannot be exported, with a remedy.
  std::string obstacle;
};

/// One way of calling the subject with its example arguments.
struct Contender {
  std::function<NamedTensors()> call;
  std::function<void(int64_t times)> repeat;
  std::function<Stats()> stats;  ///< Empty for eager.
};

struct Subject {
  NamedTensors inputs;
  /// Runs it eagerly, with other tensors for its inputs.
  std::function<NamedTensors(const std::vector<at::Tensor>&)> call;
  /// Without a mode, eager.
  std::function<Contender(std::optional<Mode>)> contender;
  /// Some may be known only after a call.
  std::function<Holdings()> holdings = [] { return Holdings(); };
  /// One for each group.
  std::function<void(const std::vector<double>&)> set_learning_rates = [](const std::vector<double>&) {};
  /// Puts back rates and other settings that calls have changed. The last time, it drops new optimizer state
  /// too.
  std::function<void(bool is_last)> restore = [](bool) {};
};

/// One without inputs and calls, which holds what is watched.
BRAZE_EXPORT Subject watching_subject(const std::vector<Watched>& watch);

/// Leaves out undefined tensors, and numbers the others.
BRAZE_EXPORT NamedTensors numbered(const std::string& prefix, const std::vector<at::Tensor>& tensors);

}  // namespace braze::internal
