#include <algorithm>
#include <cstring>
#include <utility>

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "tests/cuda/emulator/kernels.h"

using braze::emulator::Device;
using braze::emulator::Kernel;
using braze::emulator::Module;
using braze::emulator::Stream;
using braze::emulator::Work;

struct CUmod_st : Module {  // NOLINT(readability-identifier-naming)
  using Module::Module;
};
struct CUgraph_st {  // NOLINT(readability-identifier-naming)
  std::vector<Work> nodes;
};
struct CUgraphExec_st : CUgraph_st {};  // NOLINT(readability-identifier-naming)
struct CUstream_st {};                  // NOLINT(readability-identifier-naming)

namespace {

constexpr size_t kAlignment = 256;

Device& device() { return Device::instance(); }
std::byte* host(CUdeviceptr address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

template <typename T>
CUresult created(T** handle, T* object) {
  *handle = object;
  ++device().counts["live"];
  return CUDA_SUCCESS;
}

template <typename T>
CUresult destroyed(T* object) {
  delete object;
  --device().counts["live"];
  return CUDA_SUCCESS;
}

}  // namespace

#define ATTEMPT(call) \
  if (const CUresult status = (call); status != CUDA_SUCCESS) return status
#define ENTER() ATTEMPT(device().enter(__func__))
#define ENTER_OUTSIDE_CAPTURE() \
  ENTER();                      \
  ATTEMPT(device().forbid_in_capture(__func__))

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
CUresult cuInit(unsigned flags) {
  return flags == 0 ? device().enter(__func__, false) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult status, const char** name) {
  *name =
      status == CUDA_ERROR_ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : "an error of the emulated GPU";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* found, int ordinal) {
  if (device().counts["cuInit"] == 0) return CUDA_ERROR_NOT_INITIALIZED;
  *found = 0;
  return ordinal == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  const bool is_major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
  *value = is_major ? device().architecture / 10 : device().architecture % 10;
  return is_major || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? CUDA_SUCCESS
                                                                               : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  return created(context, reinterpret_cast<CUcontext>(&device()));
}
CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) { return destroyed<int>(nullptr); }

CUresult cuCtxPushCurrent(CUcontext context) {
  if (context != reinterpret_cast<CUcontext>(&device())) return CUDA_ERROR_INVALID_CONTEXT;
  ++device().current_contexts;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* /*context*/) {
  ENTER();
  --device().current_contexts;
  return CUDA_SUCCESS;
}

/// New memory is full of NaNs.
CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  ENTER_OUTSIDE_CAPTURE();
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  std::vector<std::byte> memory(bytes + kAlignment, std::byte{0xFF});
  const size_t skipped = -reinterpret_cast<uintptr_t>(memory.data()) % kAlignment;
  memory.resize(skipped + bytes);
  *address = reinterpret_cast<CUdeviceptr>(memory.data() + skipped);
  device().allocations[host(*address)] = std::move(memory);
  ++device().counts["live"];
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  ENTER_OUTSIDE_CAPTURE();
  return device().allocations.erase(host(address)) == 1 ? destroyed<int>(nullptr) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t bytes, CUstream stream) {
  ENTER_OUTSIDE_CAPTURE();
  if (!device().holds(host(target), bytes)) return CUDA_ERROR_INVALID_VALUE;
  return device().enqueue(stream, [=] { std::memcpy(host(target), source, bytes); });
}

CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t bytes, CUstream stream) {
  ENTER_OUTSIDE_CAPTURE();
  if (!device().holds(host(source), bytes)) return CUDA_ERROR_INVALID_VALUE;
  return device().enqueue(stream, [=] { std::memcpy(target, host(source), bytes); });
}

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  ENTER();
  created(stream, new CUstream_st());
  device().streams[*stream] = {};
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  ENTER();
  if (!device().streams.at(stream).queued.empty())
    device().fault("a stream ends with work that nobody waited for");
  device().streams.erase(stream);
  return destroyed(stream);
}

CUresult cuStreamSynchronize(CUstream stream) {
  ATTEMPT(device().forbid_in_capture(__func__));
  for (const Work& work : std::exchange(device().streams.at(stream).queued, {})) work();
  ENTER();
  return device().has_fault ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  ENTER();
  return std::exchange(device().streams.at(stream).is_capturing, true) ? CUDA_ERROR_ILLEGAL_STATE
                                                                       : CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  Stream& stream = device().streams.at(handle);
  *graph = nullptr;
  if (!std::exchange(stream.is_capturing, false)) return CUDA_ERROR_ILLEGAL_STATE;
  std::vector<Work> nodes = std::exchange(stream.captured, {});
  if (std::exchange(stream.capture_failed, false)) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  ENTER();
  return created(graph, new CUgraph_st{std::move(nodes)});
}

CUresult cuGraphInstantiate(CUgraphExec* instance, CUgraph graph,
                            unsigned long long /*flags*/) {  // NOLINT(google-runtime-int)
  ENTER_OUTSIDE_CAPTURE();
  return created(instance, new CUgraphExec_st{*graph});
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
  ENTER_OUTSIDE_CAPTURE();
  for (const Work& node : instance->nodes) ATTEMPT(device().enqueue(stream, node));
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) { return destroyed(graph); }
CUresult cuGraphExecDestroy(CUgraphExec instance) { return destroyed(instance); }

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  ENTER_OUTSIDE_CAPTURE();
  try {
    return created(module, new CUmod_st(static_cast<const char*>(image)));
  } catch (const std::exception& error) {
    return Device::refuse(CUDA_ERROR_INVALID_PTX, error.what());
  }
}

CUresult cuModuleUnload(CUmodule module) {
  ENTER();
  return destroyed(module);
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  ENTER();
  *function = reinterpret_cast<CUfunction>(module->find(name));
  return *function != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

/// The parameters are copied now, as the driver does.
CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  ENTER();
  const auto* kernel = reinterpret_cast<const Kernel*>(function);
  if (blocks == 0 || blocks > INT32_MAX || threads != kernel->threads ||
      blocks_y * blocks_z * threads_y * threads_z != 1 || shared_bytes != 0 || extra != nullptr)
    return Device::refuse(CUDA_ERROR_INVALID_VALUE, "a launch has a shape that its kernel does not take");
  std::vector<std::byte*> pointers;
  for (size_t i = 0; i < kernel->parameters.size(); ++i) {
    const CUdeviceptr address = *static_cast<const CUdeviceptr*>(parameters[i]);
    if (!device().holds(host(address), kernel->parameters[i].bytes) ||
        address % kernel->parameters[i].alignment != 0)
      return Device::refuse(CUDA_ERROR_INVALID_VALUE, "a buffer is not where its kernel was promised");
    pointers.push_back(host(address));
  }
  return device().enqueue(stream, [=] { launch(*kernel, blocks, pointers); });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
