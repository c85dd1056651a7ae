#include "runtime/cuda/api.h"

#include <cstdlib>
#include <dlfcn.h>
#include <stdexcept>
#include <string>

namespace braze::runtime::cuda {
namespace {

[[noreturn]] void fail(const char* call, const char* status) {
  throw std::runtime_error(
      call + (" failed with " + std::string(status != nullptr ? status : "an unknown status")) + ".");
}

}  // namespace

void check(CUresult status, const char* call) {
  if (status == CUDA_SUCCESS) return;
  const char* name = nullptr;
  driver().cuGetErrorName.unchecked(status, &name);
  fail(call, name);
}

void check(cublasStatus_t status, const char* call) {
  if (status != CUBLAS_STATUS_SUCCESS) fail(call, blas().cublasLtGetStatusName.unchecked(status));
}

void check(cudnnStatus_t status, const char* call) {
  if (status != CUDNN_STATUS_SUCCESS) fail(call, dnn().cudnnGetErrorString.unchecked(status));
}

Loaded::Loaded(const char* file) : file_(file) {
  const char* stand_in = secure_getenv("BRAZE_CUDA_LIBRARY");
  handle_ = dlopen(stand_in != nullptr && *stand_in != 0 ? stand_in : file, RTLD_NOW | RTLD_LOCAL);
  if (handle_ == nullptr)
    throw std::runtime_error(
        dlerror() +
        std::string(". Install NVIDIA's driver, CUDA 13 and cuDNN 9, or compile for the processor."));
}

void* Loaded::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr)
    throw std::runtime_error(file_ + (" lacks " + std::string(symbol)) + ". Upgrade it.");
  return address;
}

const Driver& driver() {
  static const Driver table;
  return table;
}

const Blas& blas() {
  static const Blas table;
  return table;
}

const Dnn& dnn() {
  static const Dnn table;
  return table;
}

Memory::Memory(size_t bytes) {
  if (bytes > 0) driver().cuMemAlloc(&address_, bytes);
}

Memory::~Memory() {  // NOLINT(bugprone-exception-escape): with an address, the driver is loaded already.
  if (address_ != 0) driver().cuMemFree.unchecked(address_);
}

}  // namespace braze::runtime::cuda
