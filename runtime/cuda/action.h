#pragma once

#include <functional>
#include <span>
#include <vector>

#include "runtime/cuda/api.h"
#include "runtime/cuda/program.h"

namespace braze::runtime::cuda {

using Addresses = std::span<const CUdeviceptr>;

/// A launch of a kernel or a call of a library, which lacks only its addresses and its stream.
struct Action {
  CUfunction kernel = nullptr;
  unsigned blocks = 0;
  /// A library's last operand is its workspace.
  std::function<void(Addresses operands, CUstream)> library_call;
  size_t workspace_bytes = 0;
  bool stands_by = false;  ///< It serves only if those before it are refused.
  int64_t host_call = -1;  ///< If the host performs it.

  void enqueue(Addresses operands, CUstream stream) const;
};

/// A launch as the driver takes it. It points to the operands.
class KernelParameters {
 public:
  KernelParameters(const Action& action, Addresses operands);
  KernelParameters(const KernelParameters&) = delete;
  KernelParameters& operator=(const KernelParameters&) = delete;

  const CUDA_KERNEL_NODE_PARAMS* get() const { return &launch_; }

 private:
  std::vector<void*> pointers_;
  CUDA_KERNEL_NODE_PARAMS launch_{};
};

}  // namespace braze::runtime::cuda
