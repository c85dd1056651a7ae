// cuDNN's graph API, for graphs of one convolution. The real library checks those descriptors that need no
// GPU.
#include <algorithm>
#include <dlfcn.h>
#include <span>

#include "tests/cuda/emulator/convolution.h"

namespace {

using namespace braze::emulator;

struct Engine {
  int64_t number;
  int algorithm;
  bool uses_tensor_cores = false;
  bool is_refused = false;
};

// In the heuristics' order. The first gives wrong gradients of inputs.
constexpr int64_t kFaultyEngine = 23;
constexpr Engine kEngines[] = {{kFaultyEngine, kUnsteadyAlgorithm, true},
                               {30, kUnsteadyAlgorithm, true},
                               {31, 1, false, true},
                               {32, kUnsteadyAlgorithm},
                               {33, 1},
                               {34, kQuickAlgorithm}};

struct Description {
  template <typename T>
  std::vector<T> list(cudnnBackendAttributeName_t name) const {
    const std::string& bytes = values.at(name);
    std::vector<T> items(bytes.size() / sizeof(T));
    std::memcpy(static_cast<void*>(items.data()), bytes.data(), bytes.size());
    return items;
  }
  template <typename T>
  T value(cudnnBackendAttributeName_t name) const {
    return list<T>(name).at(0);
  }
  const Description& part(cudnnBackendAttributeName_t name) const { return *parts.at(name); }

  cudnnBackendDescriptorType_t kind{};
  cudnnBackendDescriptor_t real = nullptr;
  bool is_final = false;
  std::map<cudnnBackendAttributeName_t, std::string> values;
  std::map<cudnnBackendAttributeName_t, std::shared_ptr<const Description>> parts;
  const Engine* engine = nullptr;
};

Description& description_of(cudnnBackendDescriptor_t handle) { return *static_cast<Description*>(handle); }

template <typename Function>
Function* real(Function* /*own*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libcudnn.so.9", RTLD_NOW | RTLD_NOLOAD), name));
}
#define REAL(name) real(&(name), #name)

size_t bytes_of(cudnnBackendAttributeType_t type) {
  const bool is_long = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_VOID_PTR ||
                       type == CUDNN_TYPE_HANDLE;
  return is_long ? 8 : 4;
}

/// The attributes of a direction follow each other: alpha, beta, the window, and the tensors.
struct Operation {
  explicit Operation(const Description& graph) : of(graph.part(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    if (of.kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR) {
      result = 0;
      first = CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA;
    } else if (of.kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR) {
      result = 1;
      first = CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA;
    }
  }

  cudnnBackendAttributeName_t name(int place) const {
    return static_cast<cudnnBackendAttributeName_t>(first + place);
  }
  const Description& window() const { return of.part(name(2)); }
  /// The weight comes before the input there.
  const Description& tensor(size_t role) const { return of.part(name(std::array{4, 3, 5}.at(role))); }
  Dims setting(cudnnBackendAttributeName_t which) const {
    Dims dims{};
    std::ranges::copy(window().list<int64_t>(which), dims.begin());
    return dims;
  }

  const Description& of;
  size_t result = 2;
  int first = CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA;
};

Tensor tensor_at(const Description& layout, const Description& addresses) {
  const auto names = addresses.list<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto place =
      std::ranges::find(names, layout.value<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID)) - names.begin();
  const auto sizes = layout.list<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS);
  Tensor tensor;
  tensor.rank = static_cast<int>(sizes.size());
  std::ranges::copy(sizes, tensor.sizes.begin());
  std::ranges::copy(layout.list<int64_t>(CUDNN_ATTR_TENSOR_STRIDES), tensor.strides.begin());
  tensor.finish(addresses.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(place),
                layout.value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE));
  return tensor;
}

template <typename T>
cudnnStatus_t give(const std::vector<T>& items, int64_t room, int64_t* count, void* place) {
  *count = std::ssize(items);
  std::copy_n(items.begin(), std::min(room, *count), static_cast<T*>(place));
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

#define ENTER() \
  LOCK();       \
  if (Device::instance().enter(__func__) != CUDA_SUCCESS) return CUDNN_STATUS_NOT_SUPPORTED

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind,
                                           cudnnBackendDescriptor_t* made) {
  ENTER();
  Description& description = description_of(*made = new Description{kind});
  const bool needs_no_gpu = kind == CUDNN_BACKEND_TENSOR_DESCRIPTOR ||
                            kind == CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR ||
                            kind == CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR ||
                            (kind >= CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR &&
                             kind <= CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR);
  static const auto kCreate = REAL(cudnnBackendCreateDescriptor);
  return needs_no_gpu ? kCreate(kind, &description.real) : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  static const auto kDestroy = REAL(cudnnBackendDestroyDescriptor);
  const std::unique_ptr<Description> description(&description_of(handle));
  return description->real != nullptr ? kDestroy(description->real) : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void* items) {
  ENTER();
  Description& description = description_of(handle);
  if (description.is_final) return CUDNN_STATUS_NOT_INITIALIZED;
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    const Description& part = description_of(*static_cast<const cudnnBackendDescriptor_t*>(items));
    if (count != 1 || !part.is_final) return CUDNN_STATUS_BAD_PARAM;
    description.parts[name] = std::make_shared<Description>(part);
    items = static_cast<const void*>(&part.real);
  } else {
    description.values[name].assign(static_cast<const char*>(items), count * bytes_of(type));
  }
  static const auto kSet = REAL(cudnnBackendSetAttribute);
  return description.real != nullptr ? kSet(description.real, name, type, count, items)
                                     : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  ENTER();
  Description& description = description_of(handle);
  if (description.kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    const Description& configuration = description.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    description.engine = configuration.engine;
    const Operation operation(configuration.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
    const bool has_strides = operation.setting(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES)[0] > 1;
    if (description.engine->is_refused || (has_strides && Device::instance().is_on("refuses_strides")))
      return CUDNN_STATUS_NOT_SUPPORTED;
  }
  description.is_final = true;
  static const auto kFinalize = REAL(cudnnBackendFinalize);
  return description.real != nullptr ? kFinalize(description.real) : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t /*type*/, int64_t room, int64_t* count,
                                       void* items) {
  ENTER();
  const Description& description = description_of(handle);
  if (!description.is_final) return CUDNN_STATUS_NOT_INITIALIZED;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS || name == CUDNN_ATTR_ENGINECFG_ENGINE) {
    const auto engines =
        description.engine != nullptr ? std::span(description.engine, 1) : std::span(kEngines);
    *count = std::min(room, std::ssize(engines));
    for (int64_t i = 0; i < *count; ++i) {
      Description& part = description_of(static_cast<cudnnBackendDescriptor_t*>(items)[i]);
      part = {.kind = part.kind, .is_final = true, .parts = description.parts, .engine = &engines[i]};
    }
    return CUDNN_STATUS_SUCCESS;
  }
  const Engine& engine = *description.engine;
  if (name == CUDNN_ATTR_ENGINE_GLOBAL_INDEX) return give<int64_t>({engine.number}, room, count, items);
  if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)
    return give<int64_t>({static_cast<int64_t>(workspace_bytes_of(engine.algorithm))}, room, count, items);
  if (name != CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) return CUDNN_STATUS_BAD_PARAM;
  std::vector<cudnnBackendNumericalNote_t> notes;
  if (engine.uses_tensor_cores) notes.push_back(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  if (engine.algorithm == kUnsteadyAlgorithm) notes.push_back(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
  return give(notes, room, count, items);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan_handle,
                                  cudnnBackendDescriptor_t addresses_handle) {
  ENTER();
  const Description& plan = description_of(plan_handle);
  const Description& addresses = description_of(addresses_handle);
  const Operation operation(
      plan.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
  Convolution c{.padding = operation.setting(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
                .stride = operation.setting(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                .dilation = operation.setting(CUDNN_ATTR_CONVOLUTION_DILATIONS)};
  for (size_t role = 0; role < c.tensors.size(); ++role)
    c.tensors.at(role) = tensor_at(operation.tensor(role), addresses);
  c.groups = c.tensors[0].sizes[1] / c.tensors[1].sizes[1];
  const cudaDataType_t type = c.tensors[0].elements.type;
  c.rounds_to_tf32 = type == CUDA_R_32F && plan.engine->uses_tensor_cores;
  const auto scale = [&](int place) {
    return Elements{operation.of.values.at(operation.name(place)).data(),
                    type == CUDA_R_64F ? type : CUDA_R_32F}[0];
  };
  if (!plan.is_final || !addresses.is_final || scale(0) != 1 || scale(1) != 0 ||
      plan.value<cudnnHandle_t>(CUDNN_ATTR_EXECUTION_PLAN_HANDLE) != handle)
    return CUDNN_STATUS_BAD_PARAM;
  if (plan.engine->number == kFaultyEngine && operation.result == 0)
    Device::instance().fault("a faulty engine of cuDNN runs");
  return enqueue(c, operation.result,
                 {handle, plan.engine->algorithm, addresses.value<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE),
                  workspace_bytes_of(plan.engine->algorithm)});
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
