#pragma once

#include <c10/core/StorageImpl.h>

// Tells whether a storage has been written since it was last looked at. Version counters cannot: they miss
// `.data`, raw pointers and the statistics of batch norm.
namespace braze::internal {

/// Of a larger storage, a stamp's checksum takes only samples.
inline constexpr size_t kBytesCheckedInFull = 16 << 10;

/// Stands for the contents of a storage. Equal stamps mean equal contents; the default one equals no other.
struct Stamp {
  uint64_t serial = 0;
  const void* data = nullptr;
  int64_t origin = 0;
  size_t bytes = 0;
  uint64_t checksum = 0;

  bool operator==(const Stamp&) const = default;
};

/// False if others may write the memory without asking LibTorch for it.
bool can_be_watched(const c10::StorageImpl& storage);

/// Watches the storage from now on, until somebody asks it for a pointer to write through. `origin` tells
/// apart tensors on one storage.
Stamp stamp_of(c10::StorageImpl& storage, int64_t origin);
void stop_watching(c10::StorageImpl& storage);

/// Whether the contents are pending or shared by copy-on-write. These and the watch share LibTorch's one
/// hook.
bool needs_materializing(const c10::StorageImpl& storage);

}  // namespace braze::internal
