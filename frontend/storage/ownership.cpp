#include "frontend/storage/ownership.h"

#include <c10/core/CPUAllocator.h>

#include "frontend/support/interpreter.h"

namespace braze::internal {
namespace {

std::atomic<c10::DeleterFnPtr> own_deleter = nullptr;

bool has_usual_deleter(const c10::StorageImpl& storage) {
  return storage.data_ptr().get_deleter() == c10::GetCPUAllocator()->raw_deleter();
}

}  // namespace

bool is_owned(const c10::StorageImpl& storage) {
  // Loaded weights have no allocator, but the usual deleter. Memory shared with NumPy has both, and is fixed
  // in size.
  return storage.resizable() || (storage.allocator() == nullptr && has_usual_deleter(storage));
}

const at::MapAllocator* mapped_file_of(const c10::StorageImpl& storage) {
  const at::MapAllocator* mapping = at::MapAllocator::fromDataPtr(whole_storage(storage).data_ptr());
  const bool is_shared =
      mapping != nullptr &&
      (mapping->flags() & (at::ALLOCATOR_MAPPED_SHARED | at::ALLOCATOR_MAPPED_SHAREDMEM)) != 0;
  return is_shared ? nullptr : mapping;
}

bool is_private(const c10::StorageImpl& storage) {
  if (!is_owned(storage)) return mapped_file_of(storage) != nullptr;
  // share_memory() changes only the deleter.
  return has_usual_deleter(storage) || storage.data_ptr().get_deleter() == own_deleter;
}

void set_private_deleter(c10::DeleterFnPtr deleter) { own_deleter = deleter; }

}  // namespace braze::internal
