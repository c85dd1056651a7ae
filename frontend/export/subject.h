// A callee with the state that it holds, as export, compare and profile see it in any language.
#pragma once

#include <set>

#include <braze/library.h>
#include <braze/measure.h>

#include "runtime/library/interface.h"

namespace braze::internal {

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
  /// Whether a scheduler changes SGD's momentum or Adam's first beta.
  bool cycles_momentum = false;
};

/// What the subject's modules and optimizers hold.
struct Holdings {
  NamedTensors tensors;
  std::vector<ParameterGroup> groups;
  /// Why it cannot be exported, with a remedy.
  std::string obstacle;
  /// The names of the tensors that a state_dict leaves out.
  std::set<std::string> non_persistent;
};

struct Subject : Callee {
  /// Its ops must be the same throughout their ranges, as those of a torch.export program are.
  std::vector<runtime::DynamicSize> sizes;
  std::vector<runtime::DynamicDim> dims;
  /// Some may be known only after a call.
  std::function<Holdings()> holdings = [] { return Holdings(); };
  /// One for each group.
  std::function<void(const std::vector<double>&)> set_learning_rates = [](const std::vector<double>&) {};
  /// One for each group. Those that do not cycle their momentum ignore theirs.
  std::function<void(const std::vector<double>&)> set_momenta = [](const std::vector<double>&) {};
  /// Puts back rates and other settings that calls have changed. The last time, it drops new optimizer state
  /// too.
  std::function<void(bool is_last)> restore = [](bool) {};
};

/// One that holds what is watched.
BRAZE_EXPORT Subject subject_of(const Callee& callee);

BRAZE_EXPORT void export_subject(const Subject& subject, const std::filesystem::path& path,
                                 const ExportOptions& options);

}  // namespace braze::internal
