#include "runtime/cuda/device.h"

namespace braze::runtime::cuda {

Device::Device(int ordinal) {
  driver().cuInit(0);
  driver().cuDeviceGet(&device_, ordinal);
  driver().cuDevicePrimaryCtxRetain(&context_, device_);
}

Device::~Device() {  // NOLINT(bugprone-exception-escape): the driver is loaded already.
  const bool has_entered = driver().cuCtxPushCurrent.unchecked(context_) == CUDA_SUCCESS;
  blas_ = {};
  dnn_ = {};
  stream_.reset();
  if (has_entered) driver().cuCtxPopCurrent.unchecked(&context_);
  driver().cuDevicePrimaryCtxRelease.unchecked(device_);
}

int64_t Device::attribute(CUdevice_attribute name) const {
  int value = 0;
  driver().cuDeviceGetAttribute(&value, name, device_);
  return value;
}

int64_t Device::architecture() const {
  return (10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)) +
         attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

Owned<CUcontext> Device::enter() const {
  driver().cuCtxPushCurrent(context_);
  return {context_, [](CUcontext popped) { driver().cuCtxPopCurrent.unchecked(&popped); }};
}

cublasLtHandle_t Device::blas_handle(bool runs_beside) {
  Owned<cublasLtHandle_t>& handle = blas_.at(runs_beside ? 1 : 0);
  if (!handle) handle = make_owned(blas().cublasLtDestroy, blas().cublasLtCreate);
  return handle.get();
}

cudnnHandle_t Device::dnn_handle(bool runs_beside) {
  Owned<cudnnHandle_t>& handle = dnn_.at(runs_beside ? 1 : 0);
  if (!handle) handle = make_owned(dnn().cudnnDestroy, dnn().cudnnCreate);
  return handle.get();
}

CUstream Device::own_stream() {
  if (!stream_)
    stream_ = make_owned(driver().cuStreamDestroy, driver().cuStreamCreate, unsigned{CU_STREAM_NON_BLOCKING});
  return stream_.get();
}

}  // namespace braze::runtime::cuda
