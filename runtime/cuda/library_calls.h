#pragma once

#include <functional>
#include <span>

#include "runtime/cuda/api.h"
#include "runtime/cuda/program.h"

namespace braze::runtime::cuda {

/// A step with its addresses, ready for its stream.
struct BoundStep {
  std::function<void(CUdeviceptr workspace)> enqueue;
  size_t workspace_bytes = 0;
};

/// Each describes the call and chooses its algorithm.
BoundStep bind_matmul(const Matmul& matmul, std::span<const CUdeviceptr> operands, const Precision& precision,
                      cublasLtHandle_t handle, CUstream stream);
/// The handle has the stream.
BoundStep bind_convolution(const Convolution& convolution, std::span<const CUdeviceptr> operands,
                           const Precision& precision, cudnnHandle_t handle);

/// One and zero, in the type that both libraries want for the operands' type.
inline const void* scale(Real type, bool is_one) {
  static constexpr float kFloats[] = {0, 1};
  static constexpr double kDoubles[] = {0, 1};
  const int which = is_one ? 1 : 0;
  return type == Real::Double ? static_cast<const void*>(&kDoubles[which]) : &kFloats[which];
}

}  // namespace braze::runtime::cuda
