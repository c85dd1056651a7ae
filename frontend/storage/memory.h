#pragma once

#include <ATen/core/Tensor.h>

// Memory of the host or of a GPU, reached past LibTorch's hooks. That of a GPU belongs to its current stream.
namespace braze::internal {

using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;
using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

inline bool is_supported(c10::Device device) { return device.is_cpu() || device.is_cuda(); }

inline c10::StorageImpl* storage_of(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
}
inline int64_t offset_in_bytes(const at::Tensor& tensor) {
  return tensor.storage_offset() * static_cast<int64_t>(tensor.itemsize());
}

/// A dense CPU or CUDA tensor whose memory holds its values as they are.
bool is_plain(const at::Tensor& tensor);
inline bool is_plain_on_cpu(const at::Tensor& tensor) { return is_plain(tensor) && tensor.is_cpu(); }

/// Nothing for a tensor that has no version counter.
std::optional<uint32_t> version_of(const c10::TensorImpl& tensor);

WeakStorage weak_reference(c10::StorageImpl* storage);
bool overlap(const c10::StorageImpl& a, const c10::StorageImpl& b);

c10::DataPtr allocate_on(c10::Device device, size_t bytes);
/// Null `data` leaves it a placeholder.
c10::Storage own(c10::DataPtr data, size_t bytes);
/// Memory that is not kept alive by the storage, and whose access no hook sees.
c10::Storage borrow(void* data, size_t bytes, c10::Device device = c10::kCPU);

/// A tensor on existing memory, made without the dispatcher.
at::Tensor tensor_on(c10::Storage storage, c10::ScalarType dtype, c10::IntArrayRef sizes,
                     c10::IntArrayRef strides, int64_t offset);

/// Waits only if the target is the host's.
void copy_bytes(const c10::Storage& target, const c10::Storage& source, size_t source_offset = 0);

/// Leaves a watch on the storage as it is.
inline void* data_of(const c10::Storage& storage) {
  return storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get();
}

inline void give_memory(const c10::Storage& storage, c10::DataPtr data) {
  storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks() = std::move(data);
}

}  // namespace braze::internal
