#include <array>
#include <stdexcept>
#include <utility>

#include "runtime/cuda/library_calls.h"

namespace braze::runtime::cuda {
namespace {

constexpr size_t kMaxWorkspaceBytes = size_t{1} << 30;
// Each algorithm may be listed for each kind of math.
constexpr int kMaxCandidates = 32;
constexpr cudnnDataType_t kTypes[] = {CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT,
                                      CUDNN_DATA_DOUBLE};

/// cuDNN has no convolutions of one dim, so those get a second.
std::vector<int> at_least(size_t count, const std::vector<int64_t>& values, int filler) {
  std::vector<int> result(values.begin(), values.end());
  result.resize(std::max(count, result.size()), filler);
  return result;
}

Owned<cudnnTensorDescriptor_t> describe_tensor(const Convolution& convolution,
                                               const std::vector<int64_t>& shape) {
  const std::vector<int> sizes = at_least(4, shape, 1);
  std::vector<int> strides(sizes.size());
  int stride = 1;
  const auto place = [&](size_t dim) { strides[dim] = std::exchange(stride, stride * sizes[dim]); };
  if (convolution.channels_last) place(1);
  for (size_t dim = sizes.size() - 1; dim > 1; --dim) place(dim);
  if (!convolution.channels_last) place(1);
  place(0);
  auto tensor = make_owned(dnn().cudnnDestroyTensorDescriptor, dnn().cudnnCreateTensorDescriptor);
  dnn().cudnnSetTensorNdDescriptor(tensor.get(), kTypes[static_cast<size_t>(convolution.type)],
                                   static_cast<int>(sizes.size()), sizes.data(), strides.data());
  return tensor;
}

struct Description {
  Description(const Convolution& convolution, const Precision& precision)
      : input(describe_tensor(convolution, convolution.input)),
        output(describe_tensor(convolution, convolution.output)),
        weight(make_owned(dnn().cudnnDestroyFilterDescriptor, dnn().cudnnCreateFilterDescriptor)),
        operation(
            make_owned(dnn().cudnnDestroyConvolutionDescriptor, dnn().cudnnCreateConvolutionDescriptor)),
        is_deterministic(precision.deterministic) {
    const std::vector<int> sizes = at_least(4, convolution.weight, 1);
    const auto rank = static_cast<int>(sizes.size());
    dnn().cudnnSetFilterNdDescriptor(weight.get(), kTypes[static_cast<size_t>(convolution.type)],
                                     convolution.channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW, rank,
                                     sizes.data());
    dnn().cudnnSetConvolutionNdDescriptor(
        operation.get(), rank - 2, at_least(2, convolution.padding, 0).data(),
        at_least(2, convolution.stride, 1).data(), at_least(2, convolution.dilation, 1).data(),
        CUDNN_CROSS_CORRELATION, kTypes[static_cast<size_t>(std::max(convolution.type, Real::Float))]);
    dnn().cudnnSetConvolutionGroupCount(operation.get(), static_cast<int>(convolution.groups));
    cudnnMathType_t math = convolution.type < Real::Float ? CUDNN_TENSOR_OP_MATH : CUDNN_DEFAULT_MATH;
    if (convolution.type == Real::Float && !precision.tf32_convolutions) math = CUDNN_FMA_MATH;
    dnn().cudnnSetConvolutionMathType(operation.get(), math);
  }

  Owned<cudnnTensorDescriptor_t> input;
  Owned<cudnnTensorDescriptor_t> output;
  Owned<cudnnFilterDescriptor_t> weight;
  Owned<cudnnConvolutionDescriptor_t> operation;
  bool is_deterministic;
};

/// The three directions have calls of one form: from two tensors, through the convolution, to a third.
template <typename Candidate, typename List, typename Measure, typename Compute, typename First,
          typename Second, typename Result>
BoundStep bind(const List& list, const Measure& measure, const Compute& compute, cudnnHandle_t handle,
               Real type, const Description& description, std::pair<First, CUdeviceptr> first,
               std::pair<Second, CUdeviceptr> second, std::pair<Result, CUdeviceptr> result) {
  std::array<Candidate, kMaxCandidates> candidates{};
  int count = 0;
  list(handle, first.first, second.first, description.operation.get(), result.first, kMaxCandidates, &count,
       candidates.data());
  for (const Candidate& candidate : std::span(candidates).first(count)) {
    if (candidate.status != CUDNN_STATUS_SUCCESS ||
        (description.is_deterministic && candidate.determinism != CUDNN_DETERMINISTIC))
      continue;
    // A candidate's own kind of math might round to TF32 or to float16, so only the algorithm is taken from
    // it.
    size_t bytes = 0;
    const cudnnStatus_t status = measure.unchecked(
        handle, first.first, second.first, description.operation.get(), result.first, candidate.algo, &bytes);
    if (status != CUDNN_STATUS_SUCCESS || bytes > kMaxWorkspaceBytes) continue;
    return {[=, algorithm = candidate.algo](CUdeviceptr workspace) {
              compute(handle, scale(type, true), first.first, to_pointer(first.second), second.first,
                      to_pointer(second.second), description.operation.get(), algorithm,
                      to_pointer(workspace), bytes, scale(type, false), result.first,
                      to_pointer(result.second));
            },
            bytes};
  }
  throw std::runtime_error("cuDNN has no algorithm for one of the convolutions.");
}

}  // namespace

BoundStep bind_convolution(const Convolution& convolution, std::span<const CUdeviceptr> operands,
                           const Precision& precision, cudnnHandle_t handle) {
  const Description description(convolution, precision);
  const std::pair input(description.input.get(), operands[0]);
  const std::pair weight(description.weight.get(), operands[1]);
  const std::pair output(description.output.get(), operands[2]);
  const Dnn& api = dnn();
  if (convolution.result == Convolution::Result::Input) {
    return bind<cudnnConvolutionBwdDataAlgoPerf_t>(
        api.cudnnGetConvolutionBackwardDataAlgorithm_v7, api.cudnnGetConvolutionBackwardDataWorkspaceSize,
        api.cudnnConvolutionBackwardData, handle, convolution.type, description, weight, output, input);
  }
  if (convolution.result == Convolution::Result::Weight) {
    return bind<cudnnConvolutionBwdFilterAlgoPerf_t>(
        api.cudnnGetConvolutionBackwardFilterAlgorithm_v7, api.cudnnGetConvolutionBackwardFilterWorkspaceSize,
        api.cudnnConvolutionBackwardFilter, handle, convolution.type, description, input, output, weight);
  }
  return bind<cudnnConvolutionFwdAlgoPerf_t>(
      api.cudnnGetConvolutionForwardAlgorithm_v7, api.cudnnGetConvolutionForwardWorkspaceSize,
      api.cudnnConvolutionForward, handle, convolution.type, description, input, weight, output);
}

}  // namespace braze::runtime::cuda
