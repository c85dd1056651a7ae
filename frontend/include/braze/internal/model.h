// Internal: how each kind of model is checked and called.
#pragma once

#include <functional>

#include <braze/options.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/nn/modules/container/any.h>

namespace braze::internal {

template <typename Model>
using ListItem = std::conditional_t<std::same_as<Model, torch::jit::Module>, c10::IValue, at::Tensor>;

template <typename Model>
Model require_defined(Model model) {
  if constexpr (std::same_as<Model, torch::jit::Module>) {
    try {
      model._ivalue();
    } catch (const c10::Error&) {
      TORCH_CHECK(false, "braze::compile: the TorchScript module is empty. Load or define it first.");
    }
    TORCH_CHECK(
        model.find_method("forward").has_value(),
        "braze::compile: the TorchScript module has no forward method. Compile a lambda that calls the "
        "method you want.");
  } else if constexpr (requires { model.is_empty(); }) {
    TORCH_CHECK(!model.is_empty(), "braze::compile: the module holder is empty. Construct the module first.");
  } else if constexpr (std::is_pointer_v<Model> || requires { model.operator bool(); }) {
    TORCH_CHECK(static_cast<bool>(model), "braze::compile: the function or module is null.");
  }
  return model;
}

/// A compiled module watches itself, unless it is held by value and so can move.
template <typename Model>
Options watching(Options options, const Model& model) {
  if constexpr (std::is_convertible_v<Model, torch::nn::Module*>) {
    options.watch.emplace_back(*model);
  } else if constexpr (std::same_as<Model, torch::nn::AnyModule>) {
    options.watch.emplace_back(model.ptr());
  } else if constexpr (std::is_convertible_v<const Model&, Watched>) {
    options.watch.emplace_back(model);
  }
  return options;
}

template <typename Model, typename... Arguments>
decltype(auto) invoke(Model& model, Arguments&&... arguments) {
  if constexpr (std::same_as<Model, torch::jit::Module>) {
    // TorchScript's own optimizer would change the ops from one call to the next.
    const torch::jit::GraphOptimizerEnabledGuard unoptimized(false);
    if constexpr ((std::same_as<std::decay_t<Arguments>, std::vector<c10::IValue>> && ...) &&
                  sizeof...(Arguments) == 1) {
      return model.forward(std::forward<Arguments>(arguments)...);
    } else {
      return model.forward({c10::IValue(std::forward<Arguments>(arguments))...});
    }
  } else if constexpr (requires { model.operator->(); } ||
                       std::is_convertible_v<Model, const torch::nn::Module*>) {
    return model->forward(std::forward<Arguments>(arguments)...);
  } else if constexpr (std::invocable<Model&, Arguments...>) {
    return std::invoke(model, std::forward<Arguments>(arguments)...);
  } else {
    static_assert(
        requires { model.forward(std::forward<Arguments>(arguments)...); },
        "braze: the compiled model cannot be called with these arguments");
    return model.forward(std::forward<Arguments>(arguments)...);
  }
}

}  // namespace braze::internal
