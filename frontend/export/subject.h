// A callee with the state that it holds, as export, compare and profile see it in any language.
#pragma once

#include <set>

#include <braze/library.h>
#include <braze/measure.h>

#include "frontend/replay/tape.h"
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
  /// Its step count, unless that is the state named "step".
  int64_t* count = nullptr;
};

struct ParameterGroup {
  double learning_rate = 0;
  /// Set if zeros in place of its missing state are known to give the first step.
  bool starts_from_zeros = false;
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

/// An input of a subject's tape.
struct TapeInput {
  enum class Kind : uint8_t { Rate, Momentum, Count };

  Kind kind = Kind::Rate;
  size_t group = 0;
  const OptimizedParameter* parameter = nullptr;
};

/// In the order in which a tape must have them.
inline std::vector<TapeInput> inputs_of_tape(const Holdings& holdings) {
  std::vector<TapeInput> inputs;
  for (size_t group = 0; group < holdings.groups.size(); ++group) {
    inputs.push_back({TapeInput::Kind::Rate, group});
    if (holdings.groups[group].cycles_momentum) inputs.push_back({TapeInput::Kind::Momentum, group});
    for (const OptimizedParameter& parameter : holdings.groups[group].parameters) {
      if (parameter.count != nullptr) inputs.push_back({TapeInput::Kind::Count, group, &parameter});
    }
  }
  return inputs;
}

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
  /// Runs `body`, which makes one call, and gives what that did with the optimizers' numbers.
  std::function<Tape(const std::function<void()>& body)> record_tape = [](const std::function<void()>& body) {
    body();
    return Tape();
  };
  /// Puts back rates and other settings that calls have changed. The last time, it drops new optimizer state
  /// too.
  std::function<void(bool is_last)> restore = [](bool) {};
};

/// One that holds what is watched.
BRAZE_EXPORT Subject subject_of(const Callee& callee);

BRAZE_EXPORT void export_subject(const Subject& subject, const std::filesystem::path& path,
                                 const ExportOptions& options);

}  // namespace braze::internal
