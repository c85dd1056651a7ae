#pragma once

#include <torch/optim.h>

namespace braze::internal {

namespace optim = torch::optim;

/// Calls `visit(options, parameter, state)` for each parameter; `state` is null before its first step.
template <typename Options, typename State, typename Visit>
void for_each_parameter_as(optim::Optimizer& optimizer, const Visit& visit) {
  for (optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    for (const at::Tensor& parameter : group.params()) {
      const auto state = optimizer.state().find(parameter.unsafeGetTensorImpl());
      visit(static_cast<const Options&>(group.options()), parameter,
            state == optimizer.state().end() ? nullptr : static_cast<State*>(state->second.get()));
    }
  }
}

/// A subclass may step in its own way, so it is no known optimizer.
template <typename Visit>
void for_each_parameter(optim::Optimizer& optimizer, const Visit& visit) {
  const std::type_info& type = typeid(optimizer);
  if (type == typeid(optim::SGD))
    for_each_parameter_as<optim::SGDOptions, optim::SGDParamState>(optimizer, visit);
  if (type == typeid(optim::Adam))
    for_each_parameter_as<optim::AdamOptions, optim::AdamParamState>(optimizer, visit);
  if (type == typeid(optim::AdamW))
    for_each_parameter_as<optim::AdamWOptions, optim::AdamWParamState>(optimizer, visit);
}

}  // namespace braze::internal
