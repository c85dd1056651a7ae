#pragma once

#include <cstdint>
#include <vector>

#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>
#include <torch/optim/optimizer.h>

namespace braze {

/// ReduceOverhead and MaxAutotune allow Braze to skip the host code of a steady function. It does not do so
/// yet: both run as Default, and explain() says so.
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
  /// These two must outlive the compiled function.
  Watched(torch::nn::Module& module) : module_(std::shared_ptr<void>(), &module) {}
  Watched(torch::optim::Optimizer& optimizer) : optimizer_(&optimizer) {}
  // NOLINTEND(google-explicit-constructor)

  explicit operator bool() const { return module_ != nullptr || optimizer_ != nullptr; }

 private:
  std::shared_ptr<torch::nn::Module> module_;
  torch::optim::Optimizer* optimizer_ = nullptr;
};

struct Options {
  Mode mode = Mode::Default;
  /// What must stay unchanged for host code to be skipped. Default mode needs none.
  std::vector<Watched> watch{};
};

}  // namespace braze
