#pragma once

#include <map>
#include <optional>

#include "runtime/cuda/action.h"
#include "runtime/cuda/device.h"

namespace braze::runtime::cuda {

/// The ways to do one step. Each is a list of actions on the step's operands.
struct Plan {
  std::vector<std::vector<Action>> ways;
  std::optional<size_t> first_working;  ///< Unknown until a library has been tried.
};

/// A program's kernels, and the libraries' algorithms for its calls. All of its shapes share them. It needs
/// the device's context, and but for its constructor the lock.
class Catalog {
 public:
  Catalog(const Program& program, Device& device);

  Device& device() const { return device_; }
  /// Throws if the library is missing, or has no algorithm.
  std::shared_ptr<Plan> plan_for(const Step& step);

 private:
  std::vector<Action> list_algorithms(const Step& step);
  std::vector<Action> list_convolutions(const Convolution& convolution, cudnnHandle_t handle) const;

  Device& device_;
  Precision precision_;
  bool tunes_;
  Owned<CUmodule> module_;
  std::map<std::vector<int64_t>, std::shared_ptr<Plan>> library_plans_;
};

}  // namespace braze::runtime::cuda
