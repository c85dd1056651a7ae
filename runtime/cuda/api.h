#pragma once

#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>
#include <memory>

// NVIDIA's libraries, loaded when they are first needed. BRAZE_CUDA_LIBRARY names one library to take the
// place of all three.
namespace braze::runtime::cuda {

void check(CUresult status, const char* call);
void check(cublasStatus_t status, const char* call);
void check(cudnnStatus_t status, const char* call);

/// A function of one of them. Calling it throws a std::runtime_error that names it, unless it succeeds.
template <typename Pointer>
class Entry;
template <typename Status, typename... Parameters>
class Entry<Status (*)(Parameters...)> {
 public:
  using Pointer = Status (*)(Parameters...);
  Entry(void* symbol, const char* name) : unchecked(reinterpret_cast<Pointer>(symbol)), name_(name) {}

  void operator()(Parameters... arguments) const { check(unchecked(arguments...), name_); }

  /// For cleaning up, where there is nobody to tell, and for calls that may be refused.
  Pointer unchecked;

 private:
  const char* name_;
};

class Loaded {
 public:
  explicit Loaded(const char* file);
  void* find(const char* symbol) const;

 private:
  const char* file_;
  void* handle_;
};

// The headers rename some functions to their newest versions, so the symbol is taken after expansion.
#define BRAZE_QUOTE(name) #name
#define BRAZE_ENTRY(name) Entry<decltype(&::name)> name = {find(BRAZE_QUOTE(name)), #name}  // NOLINT

// NOLINTBEGIN(readability-identifier-naming)
struct Driver : Loaded {
  Driver() : Loaded("libcuda.so.1") {}
  BRAZE_ENTRY(cuCtxPopCurrent);
  BRAZE_ENTRY(cuCtxPushCurrent);
  BRAZE_ENTRY(cuDeviceGet);
  BRAZE_ENTRY(cuDeviceGetAttribute);
  BRAZE_ENTRY(cuDevicePrimaryCtxRelease);
  BRAZE_ENTRY(cuDevicePrimaryCtxRetain);
  BRAZE_ENTRY(cuEventCreate);
  BRAZE_ENTRY(cuEventDestroy);
  BRAZE_ENTRY(cuEventElapsedTime);
  BRAZE_ENTRY(cuEventRecord);
  BRAZE_ENTRY(cuEventSynchronize);
  BRAZE_ENTRY(cuGetErrorName);
  BRAZE_ENTRY(cuGraphAddChildGraphNode);
  BRAZE_ENTRY(cuGraphAddKernelNode);
  BRAZE_ENTRY(cuGraphCreate);
  BRAZE_ENTRY(cuGraphDestroy);
  BRAZE_ENTRY(cuGraphExecChildGraphNodeSetParams);
  BRAZE_ENTRY(cuGraphExecDestroy);
  BRAZE_ENTRY(cuGraphExecKernelNodeSetParams);
  BRAZE_ENTRY(cuGraphGetNodes);
  BRAZE_ENTRY(cuGraphInstantiate);
  BRAZE_ENTRY(cuGraphKernelNodeGetAttribute);
  BRAZE_ENTRY(cuGraphLaunch);
  BRAZE_ENTRY(cuGraphNodeGetType);
  BRAZE_ENTRY(cuInit);
  BRAZE_ENTRY(cuLaunchKernel);
  BRAZE_ENTRY(cuMemAlloc);
  BRAZE_ENTRY(cuMemFree);
  BRAZE_ENTRY(cuMemcpyDtoDAsync);
  BRAZE_ENTRY(cuMemcpyDtoHAsync);
  BRAZE_ENTRY(cuMemcpyHtoDAsync);
  BRAZE_ENTRY(cuMemsetD8Async);
  BRAZE_ENTRY(cuModuleGetFunction);
  BRAZE_ENTRY(cuModuleLoadData);
  BRAZE_ENTRY(cuModuleUnload);
  BRAZE_ENTRY(cuStreamBeginCapture);
  BRAZE_ENTRY(cuStreamCreate);
  BRAZE_ENTRY(cuStreamDestroy);
  BRAZE_ENTRY(cuStreamEndCapture);
  BRAZE_ENTRY(cuStreamIsCapturing);
  BRAZE_ENTRY(cuStreamSynchronize);
  BRAZE_ENTRY(cuThreadExchangeStreamCaptureMode);
};

struct Blas : Loaded {
  Blas() : Loaded("libcublasLt.so.13") {}
  BRAZE_ENTRY(cublasLtCreate);
  BRAZE_ENTRY(cublasLtDestroy);
  BRAZE_ENTRY(cublasLtGetStatusName);
  BRAZE_ENTRY(cublasLtGetVersion);
  BRAZE_ENTRY(cublasLtMatmul);
  BRAZE_ENTRY(cublasLtMatmulAlgoGetHeuristic);
  BRAZE_ENTRY(cublasLtMatmulDescCreate);
  BRAZE_ENTRY(cublasLtMatmulDescDestroy);
  BRAZE_ENTRY(cublasLtMatmulDescSetAttribute);
  BRAZE_ENTRY(cublasLtMatmulPreferenceCreate);
  BRAZE_ENTRY(cublasLtMatmulPreferenceDestroy);
  BRAZE_ENTRY(cublasLtMatmulPreferenceSetAttribute);
  BRAZE_ENTRY(cublasLtMatrixLayoutCreate);
  BRAZE_ENTRY(cublasLtMatrixLayoutDestroy);
  BRAZE_ENTRY(cublasLtMatrixLayoutSetAttribute);
};

struct Dnn : Loaded {
  Dnn() : Loaded("libcudnn.so.9") {}
  BRAZE_ENTRY(cudnnBackendCreateDescriptor);
  BRAZE_ENTRY(cudnnBackendDestroyDescriptor);
  BRAZE_ENTRY(cudnnBackendExecute);
  BRAZE_ENTRY(cudnnBackendFinalize);
  BRAZE_ENTRY(cudnnBackendGetAttribute);
  BRAZE_ENTRY(cudnnBackendSetAttribute);
  BRAZE_ENTRY(cudnnConvolutionBackwardData);
  BRAZE_ENTRY(cudnnConvolutionBackwardFilter);
  BRAZE_ENTRY(cudnnConvolutionForward);
  BRAZE_ENTRY(cudnnCreate);
  BRAZE_ENTRY(cudnnCreateConvolutionDescriptor);
  BRAZE_ENTRY(cudnnCreateFilterDescriptor);
  BRAZE_ENTRY(cudnnCreateTensorDescriptor);
  BRAZE_ENTRY(cudnnDestroy);
  BRAZE_ENTRY(cudnnDestroyConvolutionDescriptor);
  BRAZE_ENTRY(cudnnDestroyFilterDescriptor);
  BRAZE_ENTRY(cudnnDestroyTensorDescriptor);
  BRAZE_ENTRY(cudnnGetConvolutionBackwardDataAlgorithm_v7);
  BRAZE_ENTRY(cudnnGetConvolutionBackwardDataWorkspaceSize);
  BRAZE_ENTRY(cudnnGetConvolutionBackwardFilterAlgorithm_v7);
  BRAZE_ENTRY(cudnnGetConvolutionBackwardFilterWorkspaceSize);
  BRAZE_ENTRY(cudnnGetConvolutionForwardAlgorithm_v7);
  BRAZE_ENTRY(cudnnGetConvolutionForwardWorkspaceSize);
  BRAZE_ENTRY(cudnnGetErrorString);
  BRAZE_ENTRY(cudnnGetVersion);
  BRAZE_ENTRY(cudnnSetConvolutionGroupCount);
  BRAZE_ENTRY(cudnnSetConvolutionMathType);
  BRAZE_ENTRY(cudnnSetConvolutionNdDescriptor);
  BRAZE_ENTRY(cudnnSetFilterNdDescriptor);
  BRAZE_ENTRY(cudnnSetStream);
  BRAZE_ENTRY(cudnnSetTensorNdDescriptor);
};
// NOLINTEND(readability-identifier-naming)

#undef BRAZE_ENTRY
#undef BRAZE_QUOTE

const Driver& driver();
const Blas& blas();
const Dnn& dnn();

/// Owns a handle, which is a pointer.
template <typename Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// `create` takes the place for the handle, and then the other arguments.
template <typename Status, typename Handle, typename Create, typename... Arguments>
Owned<Handle> make_owned(const Entry<Status (*)(Handle)>& destroy, const Create& create,
                         Arguments... arguments) {
  Handle handle = nullptr;
  create(&handle, arguments...);
  return {handle, destroy.unchecked};
}

/// Device memory. An empty one has address 0.
class Memory {
 public:
  explicit Memory(size_t bytes);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

  CUdeviceptr address() const { return address_; }

 private:
  CUdeviceptr address_ = 0;
};

/// As cuBLASLt and cuDNN take device addresses.
inline void* to_pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace braze::runtime::cuda
