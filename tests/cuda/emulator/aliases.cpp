#include "tests/cuda/emulator/aliases.h"

#include <cstring>

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include "tests/cuda/emulator/device.h"

namespace braze::emulator {
namespace {

at::Tensor in_storage(c10::Storage storage, c10::DispatchKey key, const at::Tensor& like) {
  auto tensor =
      at::detail::make_tensor<c10::TensorImpl>(std::move(storage), c10::DispatchKeySet(key), like.dtype());
  c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
  impl->set_sizes_and_strides(like.sizes(), like.strides(), like.storage_offset());
  impl->_set_conj(like.is_conj());
  impl->_set_neg(like.is_neg());
  if (like.unsafeGetTensorImpl()->is_wrapped_number()) impl->set_wrapped_number(true);
  return tensor;
}

}  // namespace

at::Tensor Aliases::of(const at::Tensor& tensor, bool is_written) {
  if (!tensor.defined() || !tensor.has_storage() || tensor._is_zerotensor()) return tensor;
  for (const Pair& pair : pairs_)
    if (pair.original.is_same(tensor)) return pair.alias;
  const void* first = is_written ? tensor.mutable_data_ptr() : tensor.const_data_ptr();
  const void* memory =
      first != nullptr ? static_cast<const std::byte*>(first) - (tensor.storage_offset() * tensor.itemsize())
                       : tensor.storage().data();
  c10::Storage& storage = on_host_[tensor.storage().unsafeGetStorageImpl()];
  if (!storage) {
    storage = {{},
               tensor.storage().nbytes(),
               {const_cast<void*>(memory), at::kCPU},
               c10::GetDefaultCPUAllocator(),
               true};
    if (tensor.is_cuda()) on_device_[storage.unsafeGetStorageImpl()] = tensor.storage();
  }
  pairs_.push_back({tensor, in_storage(storage, c10::DispatchKey::CPU, tensor), memory, is_written});
  return pairs_.back().alias;
}

void Aliases::write_back() const {
  for (const auto& [original, alias, memory, is_written] : pairs_) {
    if (!is_written) continue;
    if (original.sizes() != alias.sizes() || original.strides() != alias.strides()) {
      original.resize_(
          static_cast<int64_t>(at::detail::computeStorageNbytes(alias.sizes(), alias.strides(), 1)));
      original.as_strided_(alias.sizes(), alias.strides());
    }
    if (alias.storage().data() == memory) continue;
    // A storage that grows queues a copy of its old contents.
    if (original.is_cuda()) wait_for_stream(original.device());
    Aliases().of(original, true).copy_(alias);
  }
}

at::Tensor Aliases::on(c10::Device device, const at::Tensor& result) {
  if (!result.defined()) return result;
  for (const Pair& pair : pairs_)
    if (pair.alias.is_same(result)) return pair.original;
  if (!result.has_storage() || result.is_quantized()) return result.to(device);
  c10::Storage& storage = on_device_[result.storage().unsafeGetStorageImpl()];
  if (!storage) {
    const size_t bytes = result.storage().nbytes();
    storage = {{}, bytes, c10::GetAllocator(at::kCUDA), true};
    if (bytes != 0) std::memcpy(storage.mutable_data(), result.storage().data(), bytes);
  }
  return in_storage(storage, c10::DispatchKey::CUDA, result);
}

bool is_capturing(c10::Device device) {
  const c10::cuda::CUDAGuard guard(device);
  LOCK();
  return Device::instance().find(c10::cuda::getCurrentCUDAStream().stream())->capture.has_value();
}

void capture(c10::Device device, std::function<void()> work) {
  const c10::cuda::CUDAGuard guard(device);
  LOCK();
  const auto unless_dry = [work = std::move(work)] {
    if (!Device::instance().is_on("dry")) work();
  };
  C10_CUDA_CHECK(static_cast<cudaError_t>(
      Device::instance().enqueue(c10::cuda::getCurrentCUDAStream().stream(), {unless_dry})));
}

void wait_for_stream(c10::Device device) {
  const c10::cuda::CUDAGuard guard(device);
  CUstream stream = c10::cuda::getCurrentCUDAStream().stream();
  LOCK();
  Device& gpu = Device::instance();
  // As an empty piece of work, so that it takes turns with other streams as a kernel would.
  CUresult status = gpu.enqueue(stream, {[] {}, Work::Kind::Order});
  if (status == CUDA_SUCCESS) status = gpu.reach(Mark(gpu.find(stream)));
  C10_CUDA_CHECK(static_cast<cudaError_t>(status));
}

}  // namespace braze::emulator
