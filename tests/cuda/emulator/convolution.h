#pragma once

#include <array>

#pragma GCC visibility push(default)
#include <cudnn.h>
#pragma GCC visibility pop

#include "tests/cuda/emulator/elements.h"

struct cudnnContext {  // NOLINT(readability-identifier-naming)
  cudaStream_t stream = nullptr;
  int gpu = braze::emulator::Device::current_gpu();
};

// What cuDNN's legacy calls and its graph API share.
namespace braze::emulator {

inline constexpr int kMaxRank = 5;
using Dims = std::array<int, kMaxRank>;

// Of the algorithms on offer, the first is not deterministic.
inline constexpr int kUnsteadyAlgorithm = 0;

inline cudaDataType_t type_of(cudnnDataType_t type) {
  if (type == CUDNN_DATA_HALF) return CUDA_R_16F;
  if (type == CUDNN_DATA_BFLOAT16) return CUDA_R_16BF;
  return type == CUDNN_DATA_FLOAT ? CUDA_R_32F : CUDA_R_64F;
}

/// Missing dims have one element.
struct Tensor {
  Tensor() = default;
  Tensor(const void* data, cudnnTensorDescriptor_t descriptor) {
    cudnnDataType_t type{};
    cudnnGetTensorNdDescriptor(descriptor, kMaxRank, &type, &rank, sizes.data(), strides.data());
    finish(data, type);
  }
  Tensor(const void* data, cudnnFilterDescriptor_t descriptor) {
    cudnnDataType_t type{};
    cudnnTensorFormat_t format{};
    cudnnGetFilterNdDescriptor(descriptor, kMaxRank, &type, &format, &rank, sizes.data());
    finish(data, type);
    int stride = 1;
    for (const int dim : format == CUDNN_TENSOR_NHWC ? Dims{1, 4, 3, 2, 0} : Dims{4, 3, 2, 1, 0}) {
      strides[dim] = stride;
      stride *= sizes[dim];
    }
  }
  void finish(const void* data, cudnnDataType_t type) {
    elements = {data, type_of(type)};
    std::fill(sizes.begin() + rank, sizes.end(), 1);
  }

  int64_t place(const Dims& at) const {
    int64_t offset = 0;
    for (int dim = 0; dim < rank; ++dim) offset += int64_t{at[dim]} * strides[dim];
    return offset;
  }
  int64_t extent() const {
    return place({sizes[0] - 1, sizes[1] - 1, sizes[2] - 1, sizes[3] - 1, sizes[4] - 1}) + 1;
  }
  bool fits() const { return elements.fit(extent()) && reinterpret_cast<uintptr_t>(elements.data) % 16 == 0; }

  /// Steps through all positions, and returns false after the last.
  bool advance(Dims& at, int first_dim = 0) const {
    for (int dim = rank - 1; dim >= first_dim; --dim) {
      if (++at[dim] < sizes[dim]) return true;
      at[dim] = 0;
    }
    return false;
  }

  Elements elements;
  int rank = 0;
  Dims sizes{};
  Dims strides{};
};

struct Convolution {
  /// Adds up the products of two of the tensors, in the third.
  void compute(size_t result) const {
    const auto& [input, weight, output] = tensors;
    std::vector<double> sums(tensors.at(result).extent());
    Dims out{};
    do {
      Dims tap{out[1]};
      do {
        Dims in{out[0], (out[1] / (output.sizes[1] / groups) * weight.sizes[1]) + tap[1]};
        bool is_inside = true;
        for (int dim = 2; dim < input.rank; ++dim) {
          in[dim] = (out[dim] * stride[dim - 2]) + (tap[dim] * dilation[dim - 2]) - padding[dim - 2];
          is_inside = is_inside && in[dim] >= 0 && in[dim] < input.sizes[dim];
        }
        if (!is_inside) continue;
        const std::array places = {input.place(in), weight.place(tap), output.place(out)};
        const auto factor = [&](size_t which) {
          const double value = tensors[which % 3].elements[places[which % 3]];
          return rounds_to_tf32 ? to_tf32(value) : value;
        };
        sums[places.at(result)] += factor(result + 1) * factor(result + 2);
      } while (weight.advance(tap, 1));
    } while (output.advance(out));
    Dims at{};
    const Tensor& target = tensors.at(result);
    do {
      target.elements.set(target.place(at), sums[target.place(at)]);
    } while (target.advance(at));
  }

  std::array<Tensor, 3> tensors;  ///< The input, the weight and the output.
  Dims padding{};
  Dims stride{};
  Dims dilation{};
  int groups = 1;
  bool rounds_to_tf32 = false;
};

inline cudnnStatus_t status_of(CUresult status) {
  return status == CUDA_SUCCESS ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}

struct Launch {
  cudnnHandle_t handle;
  int algorithm;
  void* workspace;
  size_t workspace_bytes;
};

inline cudnnStatus_t enqueue(const Convolution& convolution, size_t result, const Launch& launch) {
  Device& device = Device::instance();
  const auto& [input, weight, output] = convolution.tensors;
  if (weight.elements.type != input.elements.type || output.elements.type != input.elements.type ||
      !input.fits() || !weight.fits() || !output.fits() ||
      launch.workspace_bytes < workspace_bytes_of(launch.algorithm) || launch.algorithm > kQuickAlgorithm ||
      launch.handle->gpu != Device::current_gpu() || !device.holds(launch.workspace, launch.workspace_bytes))
    return CUDNN_STATUS_BAD_PARAM;
  if (convolution.rounds_to_tf32) ++device.counts["TF32 convolution"];
  if (launch.algorithm == kUnsteadyAlgorithm) ++device.counts["unsteady convolution"];
  const int64_t bytes = (input.extent() + weight.extent() + output.extent()) *
                        static_cast<int64_t>(input.elements.item_bytes());
  return status_of(
      enqueue_algorithm(launch.handle->stream,
                        {"convolution", launch.algorithm, launch.workspace, launch.workspace_bytes, bytes},
                        [=] { convolution.compute(result); }));
}

}  // namespace braze::emulator
