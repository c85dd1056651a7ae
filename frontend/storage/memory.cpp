#include "frontend/storage/memory.h"

#include <c10/core/CPUAllocator.h>

#include "frontend/support/switches.h"

namespace braze::internal {
namespace {

c10::Allocator* allocator_for(c10::Device device) {
  return device.is_cpu() ? c10::GetCPUAllocator() : at::detail::getCUDAHooks().getCUDADeviceAllocator();
}

}  // namespace

bool is_plain(const at::Tensor& tensor) {
  static const c10::DispatchKeySet kHarmless = c10::DispatchKeySet(
      {c10::DispatchKey::CPU, c10::DispatchKey::ADInplaceOrView, c10::DispatchKey::AutogradCPU,
       c10::DispatchKey::AutocastCPU, c10::DispatchKey::CUDA, c10::DispatchKey::AutocastCUDA});
  return kHarmless.isSupersetOf(tensor.key_set()) && storage_of(tensor) != nullptr;
}

std::optional<uint32_t> version_of(const c10::TensorImpl& tensor) {
  if (!tensor.version_counter().enabled()) return std::nullopt;
  return tensor.version_counter().current_version();
}

WeakStorage weak_reference(c10::StorageImpl* storage) {
  // A strong reference on the way could need the interpreter's lock.
  auto borrowed = c10::intrusive_ptr<c10::StorageImpl>::reclaim(storage);
  WeakStorage weak(borrowed);
  borrowed.release();  // NOLINT(bugprone-unused-return-value)
  return weak;
}

bool overlap(const c10::StorageImpl& a, const c10::StorageImpl& b) {
  const auto first_a = reinterpret_cast<uintptr_t>(a.data());
  const auto first_b = reinterpret_cast<uintptr_t>(b.data());
  return first_a < first_b + b.nbytes() && first_b < first_a + a.nbytes();
}

c10::DataPtr allocate_on(c10::Device device, size_t bytes) {
  if (device.is_cpu()) return allocator_for(device)->allocate(bytes);
  const c10::DeviceGuard on_gpu(device);
  return allocator_for(device)->allocate(bytes);
}

c10::Storage own(c10::DataPtr data, size_t bytes) {
  c10::Allocator* allocator = allocator_for(data.device());
  return {c10::Storage::use_byte_size_t(), bytes, std::move(data), allocator, /*resizable=*/true};
}

c10::Storage borrow(void* data, size_t bytes, c10::Device device) {
  return {c10::Storage::use_byte_size_t(), bytes, c10::DataPtr(data, device), nullptr, /*resizable=*/false};
}

at::Tensor tensor_on(c10::Storage storage, c10::ScalarType dtype, c10::IntArrayRef sizes,
                     c10::IntArrayRef strides, int64_t offset) {
  const c10::DispatchKey backend = storage.device().is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA;
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(backend), c10::scalarTypeToTypeMeta(dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  return tensor;
}

void copy_bytes(const c10::Storage& target, const c10::Storage& source, size_t source_offset) {
  const size_t bytes = target.nbytes();
  if (bytes == 0) return;
  void* first = static_cast<std::byte*>(data_of(source)) + source_offset;
  if (target.device().is_cpu() && source.device().is_cpu()) {
    std::memcpy(data_of(target), first, bytes);
    return;
  }
  const auto as_tensor = [&](void* data, c10::Device device) {
    return tensor_on(borrow(data, bytes, device), c10::kByte, {static_cast<int64_t>(bytes)}, {1}, 0);
  };
  const KernelsOnly kernels_only;
  as_tensor(data_of(target), target.device())
      .copy_(as_tensor(first, source.device()), /*non_blocking=*/target.device().is_cuda());
}

}  // namespace braze::internal
