// The real cuDNN makes and checks the descriptors. This computes from what they say.
#include "tests/cuda/emulator/convolution.h"

namespace {

using namespace braze::emulator;

struct Call {
  const char* name;
  cudnnHandle_t handle;
  const void* alpha;
  const void* beta;
  cudnnConvolutionDescriptor_t operation;
  int algorithm;
  void* workspace;
  size_t workspace_bytes;
};

cudnnStatus_t convolve(const Call& call, size_t result, cudnnTensorDescriptor_t x_layout, const void* x,
                       cudnnFilterDescriptor_t w_layout, const void* w, cudnnTensorDescriptor_t y_layout,
                       const void* y) {
  LOCK();
  Device& device = Device::instance();
  if (const CUresult status = device.enter(call.name); status != CUDA_SUCCESS) return status_of(status);
  Convolution c{{Tensor(x, x_layout), Tensor(w, w_layout), Tensor(y, y_layout)}};
  const auto& [input, weight, output] = c.tensors;
  int rank = 0;
  cudnnConvolutionMode_t mode{};
  cudnnDataType_t compute{};
  cudnnMathType_t math{};
  cudnnGetConvolutionNdDescriptor(call.operation, 3, &rank, c.padding.data(), c.stride.data(),
                                  c.dilation.data(), &mode, &compute);
  cudnnGetConvolutionGroupCount(call.operation, &c.groups);
  cudnnGetConvolutionMathType(call.operation, &math);
  c.rounds_to_tf32 = input.elements.type == CUDA_R_32F && math != CUDNN_FMA_MATH;

  Dims expected = output.sizes;
  const cudnnStatus_t shapes =
      cudnnGetConvolutionNdForwardOutputDim(call.operation, x_layout, w_layout, input.rank, expected.data());
  const cudaDataType_t wide = input.elements.type == CUDA_R_64F ? CUDA_R_64F : CUDA_R_32F;
  const bool is_valid = shapes == CUDNN_STATUS_SUCCESS && expected == output.sizes &&
                        mode == CUDNN_CROSS_CORRELATION && type_of(compute) == wide;
  if (!is_valid || Elements{call.alpha, wide}[0] != 1 || Elements{call.beta, wide}[0] != 0)
    return CUDNN_STATUS_BAD_PARAM;
  return enqueue(c, result, {call.handle, call.algorithm, call.workspace, call.workspace_bytes});
}

bool has_strides(cudnnConvolutionDescriptor_t operation) {
  int rank = 0;
  std::array<Dims, 3> settings{};
  cudnnConvolutionMode_t mode{};
  cudnnDataType_t compute{};
  cudnnGetConvolutionNdDescriptor(operation, 3, &rank, settings[0].data(), settings[1].data(),
                                  settings[2].data(), &mode, &compute);
  return settings[1][0] > 1;
}

/// The list ends with an algorithm that cannot be used, as cuDNN's do.
template <typename Candidate>
cudnnStatus_t offer(const char* call, cudnnConvolutionDescriptor_t operation, int wanted, int* count,
                    Candidate* candidates) {
  LOCK();
  if (const CUresult status = Device::instance().enter(call); status != CUDA_SUCCESS)
    return status_of(status);
  if (Device::instance().is_on("refuses_strides") && has_strides(operation))
    return CUDNN_STATUS_NOT_SUPPORTED;
  *count = std::min(wanted, kQuickAlgorithm + 2);
  for (int i = 0; i < *count; ++i) {
    candidates[i] = {.algo = static_cast<decltype(candidates->algo)>(i),
                     .status = i <= kQuickAlgorithm ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED,
                     .memory = workspace_bytes_of(i),
                     .determinism = i == kUnsteadyAlgorithm ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC};
  }
  return status_of(Device::instance().forbid_in_capture("a search for algorithms"));
}

cudnnStatus_t measure(int algorithm, size_t* bytes) {
  *bytes = workspace_bytes_of(algorithm);
  return algorithm <= kQuickAlgorithm ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

using Handle = cudnnHandle_t;
using Layout = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Operation = cudnnConvolutionDescriptor_t;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
cudnnStatus_t cudnnCreate(Handle* handle) {
  LOCK();
  if (const CUresult status = Device::instance().enter(__func__); status != CUDA_SUCCESS)
    return status_of(status);
  *handle = new cudnnContext();
  ++Device::instance().counts["live"];
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(Handle handle) {
  LOCK();
  delete handle;
  --Device::instance().counts["live"];
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(Handle handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(Handle, Layout, Filter, Operation operation, Layout,
                                                     int wanted, int* count,
                                                     cudnnConvolutionFwdAlgoPerf_t* list) {
  return offer(__func__, operation, wanted, count, list);
}
cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(Handle, Filter, Layout, Operation operation, Layout,
                                                          int wanted, int* count,
                                                          cudnnConvolutionBwdDataAlgoPerf_t* list) {
  return offer(__func__, operation, wanted, count, list);
}
cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(Handle, Layout, Layout, Operation operation,
                                                            Filter, int wanted, int* count,
                                                            cudnnConvolutionBwdFilterAlgoPerf_t* list) {
  return offer(__func__, operation, wanted, count, list);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(Handle, Layout, Filter, Operation, Layout,
                                                      cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  return measure(algorithm, bytes);
}
cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(Handle, Filter, Layout, Operation, Layout,
                                                           cudnnConvolutionBwdDataAlgo_t algorithm,
                                                           size_t* bytes) {
  return measure(algorithm, bytes);
}
cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(Handle, Layout, Layout, Operation, Filter,
                                                             cudnnConvolutionBwdFilterAlgo_t algorithm,
                                                             size_t* bytes) {
  return measure(algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionForward(Handle handle, const void* alpha, Layout x_layout, const void* x,
                                      Filter w_layout, const void* w, Operation operation,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace, size_t bytes,
                                      const void* beta, Layout y_layout, void* y) {
  return convolve({__func__, handle, alpha, beta, operation, algorithm, workspace, bytes}, 2, x_layout, x,
                  w_layout, w, y_layout, y);
}
cudnnStatus_t cudnnConvolutionBackwardData(Handle handle, const void* alpha, Filter w_layout, const void* w,
                                           Layout y_layout, const void* y, Operation operation,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
                                           size_t bytes, const void* beta, Layout x_layout, void* x) {
  return convolve({__func__, handle, alpha, beta, operation, algorithm, workspace, bytes}, 0, x_layout, x,
                  w_layout, w, y_layout, y);
}
cudnnStatus_t cudnnConvolutionBackwardFilter(Handle handle, const void* alpha, Layout x_layout, const void* x,
                                             Layout y_layout, const void* y, Operation operation,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm, void* workspace,
                                             size_t bytes, const void* beta, Filter w_layout, void* w) {
  return convolve({__func__, handle, alpha, beta, operation, algorithm, workspace, bytes}, 1, x_layout, x,
                  w_layout, w, y_layout, y);
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
