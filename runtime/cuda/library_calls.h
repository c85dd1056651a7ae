#pragma once

#include <utility>

#include "runtime/cuda/action.h"

namespace braze::runtime::cuda {

// Each describes a call, and gives an action for each algorithm, in the library's own order of merit. They
// throw if it has none.
std::vector<Action> plan_matmul(const Matmul& matmul, std::span<const Operand> operands,
                                const Precision& precision, cublasLtHandle_t handle);
/// By cuDNN's graph API. It gives at most `wanted`, since each may take a compile.
std::vector<Action> plan_engines(const Convolution& convolution, const Precision& precision,
                                 cudnnHandle_t handle, int64_t architecture, size_t wanted);
/// By its legacy calls.
std::vector<Action> plan_convolution(const Convolution& convolution, const Precision& precision,
                                     cudnnHandle_t handle);

inline constexpr size_t kMaxConvolutionWorkspaceBytes = size_t{1} << 30;

inline cudnnDataType_t dnn_type(Real type) {
  constexpr cudnnDataType_t kTypes[] = {CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT,
                                        CUDNN_DATA_DOUBLE};
  return kTypes[static_cast<size_t>(type)];
}

/// cuDNN has no convolutions of one dim, so those get a second.
template <typename Integer>
std::vector<Integer> at_least(size_t count, const std::vector<int64_t>& values, Integer filler) {
  std::vector<Integer> result(values.begin(), values.end());
  result.resize(std::max(count, result.size()), filler);
  return result;
}

template <typename Integer>
std::vector<Integer> strides_of(const Convolution& convolution, const std::vector<Integer>& sizes) {
  std::vector<Integer> strides(sizes.size());
  Integer stride = 1;
  const auto place = [&](size_t dim) { strides[dim] = std::exchange(stride, stride * sizes[dim]); };
  if (convolution.channels_last) place(1);
  for (size_t dim = sizes.size() - 1; dim > 1; --dim) place(dim);
  if (!convolution.channels_last) place(1);
  place(0);
  return strides;
}

/// One and zero, in the type that both libraries want for the operands' type.
inline const void* scale(Real type, bool is_one) {
  static constexpr float kFloats[] = {0, 1};
  static constexpr double kDoubles[] = {0, 1};
  const int which = is_one ? 1 : 0;
  return type == Real::Double ? static_cast<const void*>(&kDoubles[which]) : &kFloats[which];
}

}  // namespace braze::runtime::cuda
