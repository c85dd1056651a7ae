#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <torch/csrc/jit/api/module.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>
#include <torch/optim/optimizer.h>

namespace braze {

namespace internal {
class Watchlist;
class WatchedHoldings;
}  // namespace internal

/// Default runs the host code on every call. ReduceOverhead skips it once it has proved steady: a C++
/// function must do the same tensor work whenever its arguments and what it watches are alike. MaxAutotune
/// does the same, and chooses tiles and algorithms by timing them.
enum class Mode : uint8_t { Default, ReduceOverhead, MaxAutotune };

/// A module or optimizer that a function uses.
class Watched {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  template <typename Module>
  Watched(const torch::nn::ModuleHolder<Module>& holder)
      : module_(holder.is_empty() ? nullptr : holder.ptr()) {}
  template <std::derived_from<torch::nn::Module> Module>
  Watched(std::shared_ptr<Module> module) : module_(std::move(module)) {}
  Watched(torch::jit::Module module) : script_(std::move(module)) {}
  /// These two must outlive the compiled function.
  Watched(torch::nn::Module& module) : module_(std::shared_ptr<void>(), &module) {}
  Watched(torch::optim::Optimizer& optimizer) : optimizer_(&optimizer) {}
  // NOLINTEND(google-explicit-constructor)

  explicit operator bool() const {
    return module_ != nullptr || optimizer_ != nullptr || script_.has_value();
  }

 private:
  friend class internal::Watchlist;
  friend class internal::WatchedHoldings;

  std::shared_ptr<torch::nn::Module> module_;
  std::optional<torch::jit::Module> script_;
  torch::optim::Optimizer* optimizer_ = nullptr;
};

struct Options {
  Mode mode = Mode::Default;
  /// The modules and optimizers that the function uses. Without them, its host code is not skipped.
  std::vector<Watched> watch{};
  /// Unset, sizes become symbolic once they have changed. True makes those of the arguments symbolic from the
  /// start, and false compiles each set of shapes on its own.
  std::optional<bool> dynamic{};
};

}  // namespace braze
