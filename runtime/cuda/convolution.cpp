#include <algorithm>
#include <array>
#include <set>
#include <stdexcept>
#include <utility>

#include "runtime/cuda/library_calls.h"

namespace braze::runtime::cuda {
namespace {

// Each algorithm may be listed for each kind of math.
constexpr int kMaxCandidates = 32;

Owned<cudnnTensorDescriptor_t> describe_tensor(const Convolution& convolution,
                                               const std::vector<int64_t>& shape) {
  const std::vector<int> sizes = at_least(4, shape, 1);
  const std::vector<int> strides = strides_of(convolution, sizes);
  auto tensor = make_owned(dnn().cudnnDestroyTensorDescriptor, dnn().cudnnCreateTensorDescriptor);
  dnn().cudnnSetTensorNdDescriptor(tensor.get(), dnn_type(convolution.type), static_cast<int>(sizes.size()),
                                   sizes.data(), strides.data());
  return tensor;
}

struct Description {
  Description(const Convolution& convolution, const Precision& precision)
      : input(describe_tensor(convolution, convolution.input)),
        output(describe_tensor(convolution, convolution.output)),
        weight(make_owned(dnn().cudnnDestroyFilterDescriptor, dnn().cudnnCreateFilterDescriptor)),
        operation(
            make_owned(dnn().cudnnDestroyConvolutionDescriptor, dnn().cudnnCreateConvolutionDescriptor)),
        type(convolution.type),
        is_deterministic(precision.deterministic) {
    const std::vector<int> sizes = at_least(4, convolution.weight, 1);
    const auto rank = static_cast<int>(sizes.size());
    dnn().cudnnSetFilterNdDescriptor(weight.get(), dnn_type(convolution.type),
                                     convolution.channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW, rank,
                                     sizes.data());
    dnn().cudnnSetConvolutionNdDescriptor(
        operation.get(), rank - 2, at_least(2, convolution.padding, 0).data(),
        at_least(2, convolution.stride, 1).data(), at_least(2, convolution.dilation, 1).data(),
        CUDNN_CROSS_CORRELATION, dnn_type(std::max(convolution.type, Real::Float)));
    dnn().cudnnSetConvolutionGroupCount(operation.get(), static_cast<int>(convolution.groups));
    if (convolution.type < Real::Float) math = CUDNN_TENSOR_OP_MATH;
    if (convolution.type == Real::Float && !precision.tf32_convolutions) math = CUDNN_FMA_MATH;
    dnn().cudnnSetConvolutionMathType(operation.get(), math);
  }

  Owned<cudnnTensorDescriptor_t> input;
  Owned<cudnnTensorDescriptor_t> output;
  Owned<cudnnFilterDescriptor_t> weight;
  Owned<cudnnConvolutionDescriptor_t> operation;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
  Real type;
  bool is_deterministic;
};

/// The three directions have calls of one form: from two tensors, through the convolution, to a third.
/// Each tensor comes with its place among the operands.
template <typename Candidate, typename List, typename Measure, typename Compute, typename First,
          typename Second, typename Result>
std::vector<Action> plan(const List& list, const Measure& measure, const Compute& compute,
                         cudnnHandle_t handle, const Description& description, std::pair<First, size_t> first,
                         std::pair<Second, size_t> second, std::pair<Result, size_t> result) {
  std::array<Candidate, kMaxCandidates> candidates{};
  int count = 0;
  list(handle, first.first, second.first, description.operation.get(), result.first, kMaxCandidates, &count,
       candidates.data());
  std::vector<Action> actions;
  std::set<std::pair<int, int>> taken;
  for (const Candidate& candidate : std::span(candidates).first(count)) {
    // For wider floats, a candidate's own kind of math might round to TF32 or to float16.
    const cudnnMathType_t math = description.type < Real::Float ? candidate.mathType : description.math;
    if (candidate.status != CUDNN_STATUS_SUCCESS ||
        (description.is_deterministic && candidate.determinism != CUDNN_DETERMINISTIC) ||
        !taken.emplace(candidate.algo, math).second)
      continue;
    dnn().cudnnSetConvolutionMathType(description.operation.get(), math);
    size_t bytes = 0;
    const cudnnStatus_t status = measure.unchecked(
        handle, first.first, second.first, description.operation.get(), result.first, candidate.algo, &bytes);
    if (status != CUDNN_STATUS_SUCCESS) continue;
    const auto call = [=, algorithm = candidate.algo](Addresses at, CUstream stream) {
      dnn().cudnnSetStream(handle, stream);
      dnn().cudnnSetConvolutionMathType(description.operation.get(), math);
      compute(handle, scale(description.type, true), first.first, to_pointer(at[first.second]), second.first,
              to_pointer(at[second.second]), description.operation.get(), algorithm, to_pointer(at.back()),
              bytes, scale(description.type, false), result.first, to_pointer(at[result.second]));
    };
    actions.push_back({.library_call = call, .workspace_bytes = bytes});
  }
  if (actions.empty()) throw std::runtime_error("cuDNN has no algorithm for one of the convolutions.");
  const size_t least = std::ranges::min(actions, {}, &Action::workspace_bytes).workspace_bytes;
  std::erase_if(actions, [&](const Action& action) {
    return action.workspace_bytes > std::max(least, kMaxConvolutionWorkspaceBytes);
  });
  return actions;
}

}  // namespace

std::vector<Action> plan_convolution(const Convolution& convolution, const Precision& precision,
                                     cudnnHandle_t handle) {
  const Description description(convolution, precision);
  const std::pair input(description.input.get(), size_t{0});
  const std::pair weight(description.weight.get(), size_t{1});
  const std::pair output(description.output.get(), size_t{2});
  const Dnn& api = dnn();
  if (convolution.result == Convolution::Result::Input) {
    return plan<cudnnConvolutionBwdDataAlgoPerf_t>(
        api.cudnnGetConvolutionBackwardDataAlgorithm_v7, api.cudnnGetConvolutionBackwardDataWorkspaceSize,
        api.cudnnConvolutionBackwardData, handle, description, weight, output, input);
  }
  if (convolution.result == Convolution::Result::Weight) {
    return plan<cudnnConvolutionBwdFilterAlgoPerf_t>(
        api.cudnnGetConvolutionBackwardFilterAlgorithm_v7, api.cudnnGetConvolutionBackwardFilterWorkspaceSize,
        api.cudnnConvolutionBackwardFilter, handle, description, input, output, weight);
  }
  return plan<cudnnConvolutionFwdAlgoPerf_t>(
      api.cudnnGetConvolutionForwardAlgorithm_v7, api.cudnnGetConvolutionForwardWorkspaceSize,
      api.cudnnConvolutionForward, handle, description, input, weight, output);
}

}  // namespace braze::runtime::cuda
