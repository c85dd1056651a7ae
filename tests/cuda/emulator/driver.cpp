// NVIDIA's driver, as Braze calls it.
#include <cstring>

#include "tests/cuda/emulator/events.h"
#include "tests/cuda/emulator/graphs.h"
#include "tests/cuda/emulator/kernels.h"

using namespace braze::emulator;

struct CUmod_st : Module {  // NOLINT(readability-identifier-naming)
  using Module::Module;
};
struct CUctx_st {};  // NOLINT(readability-identifier-naming)

namespace {

std::array<CUctx_st, kGpus> primary_contexts;

Device& device() { return Device::instance(); }
std::byte* host(CUdeviceptr address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}
bool exists(CUdevice gpu) { return gpu >= 0 && gpu < kGpus; }

CUresult created(CUresult status = CUDA_SUCCESS, const char* counter = "live") {
  if (status == CUDA_SUCCESS) ++device().counts[counter];
  return status;
}

CUresult destroyed(CUresult status = CUDA_SUCCESS, const char* counter = "live") {
  if (status == CUDA_SUCCESS) --device().counts[counter];
  return status;
}

/// The parameters are copied now, as the driver does.
CUresult to_work(const CUDA_KERNEL_NODE_PARAMS& call, Work& work) {
  const auto* kernel = reinterpret_cast<const Kernel*>(call.func);
  if (kernel == nullptr || kernel->gpu != Device::current_gpu())
    return Device::refuse(CUDA_ERROR_INVALID_HANDLE, "a launch names no kernel of the current context");
  const unsigned blocks = call.gridDimX;
  if (blocks == 0 || blocks > INT32_MAX || call.blockDimX != kernel->threads ||
      call.gridDimY * call.gridDimZ * call.blockDimY * call.blockDimZ != 1 || call.sharedMemBytes != 0 ||
      call.extra != nullptr)
    return Device::refuse(CUDA_ERROR_INVALID_VALUE, "a launch has a shape that its kernel does not take");
  std::vector<std::byte*> values(kernel->parameters.size());
  for (size_t i = 0; i < values.size(); ++i)
    std::memcpy(static_cast<void*>(&values[i]), call.kernelParams[i], kernel->parameters[i].own_bytes);
  if (!kernel->accepts(values))
    return Device::refuse(CUDA_ERROR_INVALID_VALUE, "a buffer is not where its kernel was promised");
  work.microseconds = device().is_on("more_blocks_are_slower") ? 10.0 * blocks : 10000.0 / blocks;
  work.run = [=, kernel_bytes = kernel->bytes, module = kernel->module] {
    ++device().counts["kernel run"];
    device().counts["bytes"] += kernel_bytes;
    if (module.expired()) return device().fault("a kernel runs after its module was unloaded");
    if (!kernel->accepts(values)) return device().fault(kernel->name + " runs after its memory was freed");
    if (kernel->entry != nullptr && !device().is_on("dry")) launch(*kernel, blocks, values);
  };
  return CUDA_SUCCESS;
}

CUresult to_node(const CUDA_KERNEL_NODE_PARAMS& call, graphs::Node& node) {
  node = {{Work()}, Device::current_gpu()};
  return to_work(call, node.work.front());
}

}  // namespace

#define ENTER() \
  LOCK();       \
  ATTEMPT(device().enter(__func__))
#define ENTER_WITHOUT_CONTEXT() \
  LOCK();                       \
  ATTEMPT(device().enter(__func__, false))
#define ENTER_OUTSIDE_CAPTURE() \
  ENTER();                      \
  ATTEMPT(device().forbid_in_capture(__func__))

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
CUresult cuInit(unsigned flags) {
  ENTER_WITHOUT_CONTEXT();
  return flags == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult status, const char** name) {
  *name = "an error of the emulated GPU";
  if (status == CUDA_ERROR_ILLEGAL_ADDRESS) *name = "CUDA_ERROR_ILLEGAL_ADDRESS";
  if (status == CUDA_ERROR_ASSERT) *name = "CUDA_ERROR_ASSERT";
  if (status == CUDA_ERROR_INVALID_VALUE) *name = "CUDA_ERROR_INVALID_VALUE";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* found, int ordinal) {
  LOCK();
  if (device().counts["cuInit"] == 0) return CUDA_ERROR_NOT_INITIALIZED;
  *found = ordinal;
  return exists(ordinal) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice gpu) {
  ENTER_WITHOUT_CONTEXT();
  const std::map<CUdevice_attribute, int> known = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device().architecture / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device().architecture % 10},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, kProcessors},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, kThreadsPerProcessor}};
  if (!known.contains(attribute))
    return Device::refuse(CUDA_ERROR_INVALID_VALUE, "an attribute is not emulated");
  *value = known.at(attribute);
  return exists(gpu) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice gpu) {
  ENTER_WITHOUT_CONTEXT();
  if (!exists(gpu)) return CUDA_ERROR_INVALID_DEVICE;
  *context = &primary_contexts.at(gpu);
  return created();
}

CUresult cuDevicePrimaryCtxRelease(CUdevice /*gpu*/) {
  ENTER_WITHOUT_CONTEXT();
  return destroyed();
}

CUresult cuCtxPushCurrent(CUcontext context) {
  ENTER_WITHOUT_CONTEXT();
  for (int gpu = 0; gpu < kGpus; ++gpu) {
    if (context != &primary_contexts.at(gpu)) continue;
    Device::contexts().push_back(gpu);
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  ENTER();
  if (context != nullptr) *context = &primary_contexts.at(Device::current_gpu());
  Device::contexts().pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  ENTER_WITHOUT_CONTEXT();
  *context = Device::contexts().empty() ? nullptr : &primary_contexts.at(Device::current_gpu());
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  ENTER_OUTSIDE_CAPTURE();
  return device().synchronize_gpu(Device::current_gpu());
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  ENTER_OUTSIDE_CAPTURE();
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  *address = reinterpret_cast<CUdeviceptr>(device().allocate(bytes, Device::current_gpu()));
  return created(*address != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY);
}

CUresult cuMemFree(CUdeviceptr address) {
  ENTER_OUTSIDE_CAPTURE();
  return destroyed(device().release(host(address)));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t bytes, CUstream stream) {
  ENTER();
  if (!device().holds(host(target), bytes)) return CUDA_ERROR_INVALID_VALUE;
  return device().copy(host(target), source, bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t bytes, CUstream stream) {
  ENTER();
  if (!device().holds(host(source), bytes)) return CUDA_ERROR_INVALID_VALUE;
  return device().copy(target, host(source), bytes, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream) {
  ENTER();
  if (!device().holds(host(source), bytes) || !device().holds(host(target), bytes))
    return CUDA_ERROR_INVALID_VALUE;
  return device().copy(host(target), host(source), bytes, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t bytes, CUstream stream) {
  ENTER();
  return device().fill(host(target), value, bytes, stream);
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  ENTER();
  if (flags > CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
  *stream = device().create_stream(flags);
  return created();
}

CUresult cuStreamDestroy(CUstream stream) {
  ENTER();
  const auto removed = device().streams.extract(stream);
  if (!removed) return Device::refuse(CUDA_ERROR_INVALID_HANDLE, "a stream does not exist");
  if (!removed.mapped()->queued.empty()) device().fault("a stream ends with work that nobody waited for");
  return destroyed();
}

/// One that a test fails still waits, as it would for a fault.
CUresult cuStreamSynchronize(CUstream stream) {
  LOCK();
  const CUresult status = device().synchronize(stream);
  ATTEMPT(device().enter(__func__));
  return status;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  ENTER();
  return flags == 0 ? events::make_wait(stream, event) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  ENTER();
  return device().begin_capture(stream, mode);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  ENTER();
  return device().capture_status(stream, *status);
}

/// The capture ends even if the call fails.
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  LOCK();
  ATTEMPT(graphs::end_capture(stream, graph));
  const CUresult status = device().enter(__func__);
  if (status == CUDA_SUCCESS) return created();
  graphs::destroy(*graph);
  *graph = nullptr;
  return status;
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  ENTER();
  return created(events::create(event, flags));
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER();
  return events::record(event, stream);
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER();
  return events::synchronize(event);
}

CUresult cuEventQuery(CUevent event) {
  ENTER();
  return events::poll(event);
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  ENTER();
  return events::elapsed(milliseconds, start, end);
}

CUresult cuEventDestroy(CUevent event) {
  ENTER_WITHOUT_CONTEXT();
  return destroyed(events::destroy(event));
}

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
  ENTER();
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  *graph = graphs::create();
  return created();
}

CUresult cuGraphAddKernelNode(CUgraphNode* handle, CUgraph graph, const CUgraphNode* dependencies,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* call) {
  ENTER();
  graphs::Node node;
  ATTEMPT(to_node(*call, node));
  return graphs::add(handle, graph, {dependencies, count}, std::move(node));
}

CUresult cuGraphAddChildGraphNode(CUgraphNode* handle, CUgraph graph, const CUgraphNode* dependencies,
                                  size_t count, CUgraph child) {
  ENTER();
  graphs::Node node;
  ATTEMPT(graphs::to_child(child, node));
  return graphs::add(handle, graph, {dependencies, count}, std::move(node));
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* handles, size_t* count) {
  ENTER();
  return graphs::list_nodes(graph, handles, count);
}

CUresult cuGraphNodeGetType(CUgraphNode handle, CUgraphNodeType* type) {
  ENTER();
  const graphs::Node* node = graphs::find(handle);
  if (node == nullptr || node->is_child) return CUDA_ERROR_INVALID_VALUE;
  *type =
      node->work.front().kind == Work::Kind::Kernel ? CU_GRAPH_NODE_TYPE_KERNEL : CU_GRAPH_NODE_TYPE_MEMCPY;
  return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetAttribute(CUgraphNode handle, CUkernelNodeAttrID name,
                                       CUkernelNodeAttrValue* value) {
  ENTER();
  const graphs::Node* node = graphs::find(handle);
  if (node == nullptr || name != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) return CUDA_ERROR_INVALID_VALUE;
  value->clusterDim = {node->work.front().cluster, 1, 1};
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, Device::thread_capture_mode());
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec* instance, CUgraph graph,
                            unsigned long long /*flags*/) {  // NOLINT(google-runtime-int)
  ENTER_OUTSIDE_CAPTURE();
  return created(created(graphs::instantiate(instance, graph)), "live graph execs");
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec instance, CUgraphNode handle,
                                        const CUDA_KERNEL_NODE_PARAMS* call) {
  ENTER();
  graphs::Node node;
  ATTEMPT(to_node(*call, node));
  return graphs::update(instance, handle, std::move(node));
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec instance, CUgraphNode handle, CUgraph child) {
  ENTER();
  if (device().is_on("refuses_child_updates")) return CUDA_ERROR_INVALID_VALUE;
  graphs::Node node;
  ATTEMPT(graphs::to_child(child, node));
  return graphs::update(instance, handle, std::move(node));
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
  ENTER();
  return graphs::launch(instance, stream);
}

CUresult cuGraphDestroy(CUgraph graph) {
  ENTER_WITHOUT_CONTEXT();
  ATTEMPT(device().forbid_in_capture(__func__));
  return destroyed(graphs::destroy(graph));
}

CUresult cuGraphExecDestroy(CUgraphExec instance) {
  ENTER_WITHOUT_CONTEXT();
  ATTEMPT(device().forbid_in_capture(__func__));
  return destroyed(destroyed(graphs::destroy(instance)), "live graph execs");
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  ENTER_OUTSIDE_CAPTURE();
  try {
    *module = new CUmod_st(static_cast<const char*>(image));
    return created();
  } catch (const std::exception& error) {
    return Device::refuse(CUDA_ERROR_INVALID_PTX, error.what());
  }
}

/// The driver promises no wait, so a launch that is still queued faults.
CUresult cuModuleUnload(CUmodule module) {
  ENTER_OUTSIDE_CAPTURE();
  delete module;
  return destroyed();
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  ENTER();
  *function = reinterpret_cast<CUfunction>(module->find(name));
  return *function != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  ENTER();
  Work work;
  ATTEMPT(to_work(
      {function, blocks, blocks_y, blocks_z, threads, threads_y, threads_z, shared_bytes, parameters, extra},
      work));
  return device().enqueue(stream, std::move(work));
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
