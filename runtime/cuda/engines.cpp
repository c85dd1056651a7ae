// A convolution as a graph of one operation, for which cuDNN's heuristics name engines.
#include <algorithm>
#include <array>
#include <stdexcept>

#include "runtime/cuda/library_calls.h"

namespace braze::runtime::cuda {
namespace {

using Result = Convolution::Result;

constexpr int64_t kMaxConfigurations = 32;
constexpr std::array<int64_t, 3> kTensorNames = {'x', 'w', 'y'};

struct FaultyEngine {
  Result result;
  int64_t engine;
  size_t first_version;
  size_t last_version = SIZE_MAX;
  int64_t first_architecture = 0;
};

// Those that PyTorch 2.14 keeps clear of.
constexpr FaultyEngine kFaultyEngines[] = {
    {Result::Output, 23, 90800, 91500},        {Result::Input, 23, 0},
    {Result::Output, 5, 92301, 92400},         {Result::Output, 58, 92300, SIZE_MAX, 120},
    {Result::Input, 63, 92300, SIZE_MAX, 120}, {Result::Weight, 63, 92300, SIZE_MAX, 120}};

struct Direction {
  cudnnBackendDescriptorType_t kind;
  std::array<cudnnBackendAttributeName_t, 3> tensors;
  cudnnBackendAttributeName_t window;
  cudnnBackendAttributeName_t alpha;
  cudnnBackendAttributeName_t beta;
};

// By result.
constexpr Direction kDirections[] = {
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA}};

/// It keeps those alive that it has been given.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t kind)
      : own_(make_owned(dnn().cudnnBackendDestroyDescriptor, [&](cudnnBackendDescriptor_t* made) {
          dnn().cudnnBackendCreateDescriptor(kind, made);
        })) {}

  cudnnBackendDescriptor_t get() const { return own_.get(); }

  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const void* values,
                  int64_t count = 1) {
    dnn().cudnnBackendSetAttribute(get(), name, type, count, values);
    return *this;
  }
  Descriptor& set(cudnnBackendAttributeName_t name, std::span<const int64_t> values) {
    return set(name, CUDNN_TYPE_INT64, values.data(), std::ssize(values));
  }
  Descriptor& set(cudnnBackendAttributeName_t name, int64_t value) {
    return set(name, CUDNN_TYPE_INT64, &value);
  }
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnDataType_t type) {
    return set(name, CUDNN_TYPE_DATA_TYPE, &type);
  }
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnHandle_t handle) {
    return set(name, CUDNN_TYPE_HANDLE, static_cast<const void*>(&handle));
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& part) {
    cudnnBackendDescriptor_t given = parts_.emplace_back(part).get();
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, static_cast<const void*>(&given));
  }
  Descriptor& finish() {
    dnn().cudnnBackendFinalize(get());
    return *this;
  }

  template <typename T>
  std::vector<T> read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                      std::vector<T> room) const {
    int64_t count = 0;
    dnn().cudnnBackendGetAttribute(get(), name, type, std::ssize(room), &count,
                                   static_cast<void*>(room.data()));
    room.resize(std::min(count, std::ssize(room)));
    return room;
  }
  int64_t integer(cudnnBackendAttributeName_t name) const {
    return read<int64_t>(name, CUDNN_TYPE_INT64, {0}).at(0);
  }
  std::vector<Descriptor> parts(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t kind,
                                int64_t most) const {
    std::vector<Descriptor> parts;
    std::vector<cudnnBackendDescriptor_t> room(most);
    for (cudnnBackendDescriptor_t& place : room) place = parts.emplace_back(kind).get();
    parts.erase(parts.begin() + std::ssize(read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, room)), parts.end());
    for (Descriptor& part : parts) part.parts_.push_back(*this);
    return parts;
  }

 private:
  std::vector<Descriptor> parts_;
  Owned<cudnnBackendDescriptor_t> own_;
};

Descriptor describe_operation(const Convolution& convolution) {
  const Direction& direction = kDirections[static_cast<size_t>(convolution.result)];
  Descriptor operation(direction.kind);
  const std::array shapes = {&convolution.input, &convolution.weight, &convolution.output};
  for (size_t role = 0; role < shapes.size(); ++role) {
    const auto sizes = at_least<int64_t>(4, *shapes.at(role), 1);
    operation.set(direction.tensors.at(role),
                  Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
                      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, dnn_type(convolution.type))
                      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, sizes)
                      .set(CUDNN_ATTR_TENSOR_STRIDES, strides_of(convolution, sizes))
                      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, kTensorNames.at(role))
                      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, kWidestAccess)
                      .finish());
  }
  const auto padding = at_least<int64_t>(2, convolution.padding, 0);
  const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  const cudnnBackendAttributeType_t real =
      convolution.type == Real::Double ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
  return operation
      .set(direction.window,
           Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
               .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, dnn_type(std::max(convolution.type, Real::Float)))
               .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, &mode)
               .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(padding))
               .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, padding)
               .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, padding)
               .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, at_least<int64_t>(2, convolution.dilation, 1))
               .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, at_least<int64_t>(2, convolution.stride, 1))
               .finish())
      .set(direction.alpha, real, scale(convolution.type, true))
      .set(direction.beta, real, scale(convolution.type, false))
      .finish();
}

bool is_fit(const Descriptor& engine, const Convolution& convolution, const Precision& precision,
            int64_t architecture) {
  const int64_t number = engine.integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
  const size_t version = dnn().cudnnGetVersion.unchecked();
  const auto is_it = [&](const FaultyEngine& faulty) {
    return faulty.result == convolution.result && faulty.engine == number &&
           version >= faulty.first_version && version <= faulty.last_version &&
           architecture >= faulty.first_architecture;
  };
  const auto is_unwanted = [&](cudnnBackendNumericalNote_t note) {
    if (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) return precision.deterministic;
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE)
      return convolution.type == Real::Float && !precision.tf32_convolutions;
    return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS;
  };
  return std::ranges::none_of(kFaultyEngines, is_it) &&
         std::ranges::none_of(
             engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                         std::vector<cudnnBackendNumericalNote_t>(CUDNN_NUMERICAL_NOTE_TYPE_COUNT)),
             is_unwanted);
}

Action action_for(const Descriptor& configuration, cudnnHandle_t handle) {
  const Descriptor plan = Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                              .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle)
                              .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
                              .finish();
  const auto call = [=](Addresses at, CUstream stream) {
    const std::array pointers = {to_pointer(at[0]), to_pointer(at[1]), to_pointer(at[2]),
                                 to_pointer(at.back())};
    Descriptor addresses(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    addresses.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, kTensorNames)
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
             static_cast<const void*>(pointers.data()), 3)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
             static_cast<const void*>(&pointers.back()))
        .finish();
    dnn().cudnnSetStream(handle, stream);
    dnn().cudnnBackendExecute(handle, plan.get(), addresses.get());
  };
  return {.library_call = call,
          .workspace_bytes = static_cast<size_t>(plan.integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE))};
}

}  // namespace

std::vector<Action> plan_engines(const Convolution& convolution, const Precision& precision,
                                 cudnnHandle_t handle, int64_t architecture, size_t wanted) {
  const cudnnBackendHeurMode_t mode = CUDNN_HEUR_MODE_A;
  const Descriptor heuristics =
      Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
          .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH,
               Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                   .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, describe_operation(convolution))
                   .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle)
                   .finish())
          .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode)
          .finish();
  std::vector<Action> actions;
  std::string problem = "cuDNN has no engine for one of the convolutions.";
  for (const Descriptor& configuration : heuristics.parts(
           CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMaxConfigurations)) {
    try {
      const Descriptor engine =
          configuration.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
      if (!is_fit(engine, convolution, precision, architecture)) continue;
      Action action = action_for(configuration, handle);
      if (action.workspace_bytes <= kMaxConvolutionWorkspaceBytes) actions.push_back(std::move(action));
    } catch (const std::exception& refusal) {
      // The heuristics do not check that an engine takes the operation.
      problem = refusal.what();
    }
    if (actions.size() == wanted) break;
  }
  if (actions.empty()) throw std::runtime_error(problem);
  return actions;
}

}  // namespace braze::runtime::cuda
