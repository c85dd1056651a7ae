// What PyTorch calls of NVIDIA's runtime. It must be loaded before PyTorch, for all to see. It also answers
// to the driver's file name, for the few functions that PyTorch takes from there.
#include <cstring>
#include <unordered_map>
#include <utility>

#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include "tests/cuda/emulator/events.h"
#include "tests/cuda/emulator/graphs.h"

using namespace braze::emulator;

namespace {

constexpr size_t kMemoryBytes = size_t{80} << 30;

thread_local cudaError_t last_error = cudaSuccess;
std::array<bool, kGpus> is_active;

Device& device() { return Device::instance(); }

/// The runtime's errors have the driver's numbers.
template <typename Body>
cudaError_t answer(const char* call, const Body& body) {
  LOCK();
  CUresult status = device().enter(call, false);
  if (status == CUDA_SUCCESS) status = body();
  if (status != CUDA_SUCCESS && status != CUDA_ERROR_NOT_READY) last_error = static_cast<cudaError_t>(status);
  return static_cast<cudaError_t>(status);
}

/// Gives the thread a context if it has none.
template <typename Body>
cudaError_t in_context(const char* call, const Body& body) {
  return answer(call, [&] {
    if (Device::contexts().empty()) Device::contexts().push_back(0);
    is_active.at(Device::current_gpu()) = true;
    return body();
  });
}

template <typename T, typename Value>
cudaError_t give(T* place, Value value) {
  if (place != nullptr) *place = value;
  return cudaSuccess;
}

CUresult allocate(void** memory, size_t bytes, int gpu) {
  ATTEMPT(device().forbid_in_capture("an allocation"));
  *memory = bytes <= kMemoryBytes ? device().allocate(bytes, gpu) : nullptr;
  return *memory != nullptr ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult release(void* memory) {
  ATTEMPT(device().forbid_in_capture("a release of memory"));
  return memory != nullptr ? device().release(memory) : CUDA_SUCCESS;
}

std::unordered_map<const void*, const char*>& kernel_names() {
  static auto* const names = new std::unordered_map<const void*, const char*>();
  return *names;
}

cudaError_t refuse_launch(const void* kernel, dim3 blocks, dim3 threads) {
  return answer("cudaLaunchKernel", [&] {
    const char* name = kernel_names()[kernel];
    return Device::refuse(CUDA_ERROR_NOT_SUPPORTED, "no stand-in for " + std::to_string(blocks.x) +
                                                        " blocks of " + std::to_string(threads.x) +
                                                        " threads of PyTorch's kernel " +
                                                        (name != nullptr ? name : "without a name"));
  });
}

CUresult unsupported() { return CUDA_ERROR_NOT_SUPPORTED; }

thread_local std::pair<dim3, dim3> launch_shape;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
cudaError_t cudaDriverGetVersion(int* version) { return give(version, CUDART_VERSION); }
cudaError_t cudaRuntimeGetVersion(int* version) { return give(version, CUDART_VERSION); }
cudaError_t cudaGetDeviceCount(int* count) { return give(count, kGpus); }
cudaError_t cudaGetDevice(int* gpu) { return give(gpu, Device::current_gpu()); }
cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) { return give(can, 0); }

cudaError_t cudaSetDevice(int gpu) {
  return answer(__func__, [&] {
    if (gpu < 0 || gpu >= kGpus) return CUDA_ERROR_INVALID_DEVICE;
    if (!Device::contexts().empty()) Device::contexts().pop_back();
    Device::contexts().push_back(gpu);
    is_active.at(gpu) = true;
    return CUDA_SUCCESS;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*gpu*/) {
  LOCK();
  cudaDeviceProp& p = *properties = {.name = "Emulated H100", .totalGlobalMem = kMemoryBytes};
  p.major = device().architecture / 10;
  p.minor = device().architecture % 10;
  p.multiProcessorCount = kProcessors;
  p.maxThreadsPerMultiProcessor = kThreadsPerProcessor;
  p.maxBlocksPerMultiProcessor = p.warpSize = 32;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = 1024;
  p.maxThreadsDim[2] = 64;
  p.maxGridSize[0] = INT32_MAX;
  p.maxGridSize[1] = p.maxGridSize[2] = 65535;
  p.regsPerBlock = p.regsPerMultiprocessor = 65536;
  p.sharedMemPerBlock = 48 << 10;
  p.sharedMemPerBlockOptin = 227 << 10;
  p.sharedMemPerMultiprocessor = 228 << 10;
  p.l2CacheSize = 50 << 20;
  p.unifiedAddressing = 1;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*gpu*/) {
  return give(value, attribute == cudaDevAttrMultiProcessorCount ? kProcessors : 0);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  give(least, 0);
  return give(greatest, -5);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned /*version*/,
                                             unsigned long long /*flags*/,  // NOLINT(google-runtime-int)
                                             cudaDriverEntryPointQueryResult* found) {
  // PyTorch insists on finding some that it calls only for features that are not emulated.
  const bool is_missing = std::string_view(symbol).starts_with("cuLogs");
  *function = is_missing ? nullptr : reinterpret_cast<void*>(&unsupported);
  return give(found, is_missing ? cudaDriverEntryPointSymbolNotFound : cudaDriverEntryPointSuccess);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice gpu, unsigned* flags, int* active) {
  LOCK();
  *flags = 0;
  *active = is_active.at(gpu) ? 1 : 0;
  return CUDA_SUCCESS;
}

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  give(available, kMemoryBytes);
  return give(total, kMemoryBytes);
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  return in_context(__func__, [&] { return allocate(memory, bytes, Device::current_gpu()); });
}
cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  return in_context(__func__, [&] { return allocate(memory, bytes, Device::kPinned); });
}
cudaError_t cudaFree(void* memory) {
  return in_context(__func__, [&] { return release(memory); });
}
cudaError_t cudaFreeHost(void* memory) {
  return in_context(__func__, [&] { return release(memory); });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  LOCK();
  *attributes = {.type = cudaMemoryTypeUnregistered};
  if (const Allocation* allocation = device().allocation_of(pointer, 1)) {
    attributes->type = allocation->gpu == Device::kPinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    attributes->device = std::max(allocation->gpu, 0);
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  return in_context(__func__, [&] {
    ATTEMPT(device().copy(target, source, bytes, stream));
    return device().allocation_of(target, bytes) == nullptr ? device().synchronize(stream) : CUDA_SUCCESS;
  });
}

cudaError_t cudaMemcpy(void* target, const void* source, size_t bytes, cudaMemcpyKind) {
  return in_context(__func__, [&] {
    ATTEMPT(device().copy(target, source, bytes, nullptr));
    return device().synchronize(nullptr);
  });
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream) {
  return in_context(__func__, [&] { return device().fill(target, value, bytes, stream); });
}

cudaError_t cudaDeviceSynchronize() {
  return in_context(__func__, [&] {
    ATTEMPT(device().forbid_in_capture("a wait for the GPU"));
    ++device().counts["wait"];
    return device().synchronize_gpu(Device::current_gpu());
  });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return in_context(__func__, [&] {
    *stream = device().create_stream(flags);
    return CUDA_SUCCESS;
  });
}
cudaError_t cudaStreamGetPriority(cudaStream_t, int* priority) { return give(priority, 0); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return in_context(__func__, [&] { return device().synchronize(stream); });
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  return in_context(__func__, [&] {
    ATTEMPT(device().forbid_capturing(handle, "a query of a stream"));
    const std::shared_ptr<Stream> stream = device().find(handle);
    return device().poll(Mark(stream), stream->was_polled);
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return in_context(__func__, [&] { return events::make_wait(stream, event); });
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return in_context(__func__, [&] { return events::create(event, flags); });
}
cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return answer(__func__, [&] { return events::destroy(event); });
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return in_context(__func__, [&] { return events::record(event, stream); });
}
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}
cudaError_t cudaEventQuery(cudaEvent_t event) {
  return answer(__func__, [&] { return events::poll(event); });
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return answer(__func__, [&] { return events::synchronize(event); });
}
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return answer(__func__, [&] { return events::elapsed(milliseconds, start, end); });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return give(mode, static_cast<cudaStreamCaptureMode>(std::exchange(
                        Device::thread_capture_mode(), static_cast<CUstreamCaptureMode>(*mode))));
}
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return in_context(__func__,
                    [&] { return device().begin_capture(stream, static_cast<CUstreamCaptureMode>(mode)); });
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return in_context(__func__, [&] { return graphs::end_capture(stream, graph); });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id,  // NOLINT(google-runtime-int)
                                     cudaGraph_t* graph, const cudaGraphNode_t**, const cudaGraphEdgeData**,
                                     size_t* dependencies) {
  return in_context(__func__, [&] {
    CUstreamCaptureStatus found{};
    ATTEMPT(device().capture_status(stream, found));
    *status = static_cast<cudaStreamCaptureStatus>(found);
    if (const std::optional<Capture>& capture = device().find(stream)->capture) give(id, capture->id);
    give(graph, nullptr);
    give(dependencies, 0);
    return CUDA_SUCCESS;
  });
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return answer(__func__, [&] { return graphs::list_nodes(graph, nodes, count); });
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* instance, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {  // NOLINT(google-runtime-int)
  return in_context(__func__, [&] { return graphs::instantiate(instance, graph); });
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  return in_context(__func__, [&] { return graphs::launch(instance, stream); });
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return answer(__func__, [&] {
    ATTEMPT(device().forbid_in_capture("the end of a graph"));
    return graphs::destroy(graph);
  });
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  return answer(__func__, [&] {
    ATTEMPT(device().forbid_in_capture("the end of a graph"));
    return graphs::destroy(instance);
  });
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 blocks, dim3 threads, void**, size_t, cudaStream_t) {
  return refuse_launch(kernel, blocks, threads);
}

// What nvcc's own code calls. PyTorch's kernels cannot run, but a launch can say which it was.
// NOLINTBEGIN(bugprone-reserved-identifier)
#pragma GCC visibility push(default)
extern "C" {

void __cudaRegisterFunction(void**, const char* kernel, char*, const char* name, int, uint3*, uint3*, dim3*,
                            dim3*, int*) {
  LOCK();
  kernel_names()[kernel] = name;
}

unsigned __cudaPushCallConfiguration(dim3 blocks, dim3 threads, size_t, CUstream) {
  launch_shape = {blocks, threads};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* blocks, dim3* threads, size_t*, void*) {
  std::tie(*blocks, *threads) = launch_shape;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** handle, const void* kernel) { return give(handle, kernel); }

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 blocks, dim3 threads, void**, size_t, cudaStream_t) {
  return refuse_launch(kernel, blocks, threads);
}
}
#pragma GCC visibility pop
// NOLINTEND(bugprone-reserved-identifier)
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
