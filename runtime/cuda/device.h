#pragma once

#include <array>
#include <mutex>

#include "runtime/cuda/api.h"

namespace braze::runtime::cuda {

/// A GPU's primary context, which cuBLASLt, cuDNN and PyTorch use too, and what its programs share.
class Device {
 public:
  explicit Device(int ordinal);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  /// 80 for sm_80.
  int64_t architecture() const;
  int64_t attribute(CUdevice_attribute name) const;
  /// The context is current while the result lives.
  Owned<CUcontext> enter() const;

  // These are made on first use. They need the context, and the lock for as long as they are used.
  std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }
  /// Calls that may run beside the others have their own, since a handle may keep scratch memory.
  cublasLtHandle_t blas_handle(bool runs_beside);
  cudnnHandle_t dnn_handle(bool runs_beside);
  /// For captures, which the default stream does not allow. It outlives the handles, and waits for no other
  /// stream.
  CUstream own_stream();

 private:
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  std::mutex mutex_;
  std::array<Owned<cublasLtHandle_t>, 2> blas_;
  std::array<Owned<cudnnHandle_t>, 2> dnn_;
  Owned<CUstream> stream_;
};

}  // namespace braze::runtime::cuda
