#pragma once

#include <braze/internal/model.h>
#include <braze/internal/replay.h>
#include <braze/options.h>
#include <braze/stats.h>

namespace braze {

/// A model or function that is called like the original and has the same effects. Copies share their
/// compiled code and statistics.
template <typename Model>
class Compiled {
 public:
  Compiled(Model model, const Options& options)
      : model_(internal::require_defined(std::move(model))),
        function_(internal::create_function(internal::watching(options, model_))) {}

  template <typename... Arguments>
  decltype(auto) operator()(Arguments&&... arguments) const {
    const auto body = [&]() -> decltype(auto) {
      return internal::invoke(model_, std::forward<Arguments>(arguments)...);
    };
    return internal::call(function_, body, std::forward<Arguments>(arguments)...);
  }

  /// The same as calling it.
  template <typename... Arguments>
  decltype(auto) forward(Arguments&&... arguments) const {
    return (*this)(std::forward<Arguments>(arguments)...);
  }

  /// For `fast({x, y})`, where the model takes a vector of tensors or is a torch::jit::Module.
  decltype(auto) operator()(std::initializer_list<internal::ListItem<Model>> items) const {
    return (*this)(std::vector(items));
  }
  decltype(auto) forward(std::initializer_list<internal::ListItem<Model>> items) const {
    return (*this)(items);
  }

  /// Waits for the graphs that are being compiled in the background.
  void wait() const { internal::wait(function_); }

  Stats stats() const { return internal::stats(function_); }

  /// Says what was compiled, what was not, and why.
  std::string explain() const { return internal::explain(function_); }

 private:
  mutable Model model_;
  std::shared_ptr<internal::Function> function_;
};

/// Compiles a torch::nn module holder, a torch::jit::Module or any callable. The first calls run eagerly and
/// are recorded; with steady shapes, compiled code runs by the fourth. A backward pass is compiled too,
/// whether it runs inside the call or later. A module keeps its own parameters; one that is not in a holder
/// or a shared_ptr is used in place, and must outlive the result.
template <typename Model>
auto compile(Model&& model, const Options& options = {}) {
  using Plain = std::decay_t<Model>;
  if constexpr (std::is_lvalue_reference_v<Model> && std::derived_from<Plain, torch::nn::Module>) {
    // A copy would miss the original's train() and eval().
    return Compiled<std::remove_reference_t<Model>*>(&model, options);
  } else {
    return Compiled<Plain>(std::forward<Model>(model), options);
  }
}

}  // namespace braze
