#pragma once

#include <span>

#include "frontend/storage/memory.h"
#include "frontend/storage/ownership.h"

// Tells whether a storage has been written since it was last looked at. Version counters cannot: they miss
// `.data`, raw pointers, the statistics of batch norm, and all that goes past LibTorch.
namespace braze::internal {

/// Up to this size, a checksum covers all of the memory even if it is watched.
inline constexpr size_t kBytesCheckedInFull = 16 << 10;

/// What the reference counts tell of a weight while a program has it.
struct Holders {
  /// Whether its one tensor is all that can reach the memory. NumPy's and DLPack's views hold a reference.
  bool is_alone = false;
  uint32_t version = 0;

  /// The caller knows of so many references to each, beside the tensor's own. `tensor` may be null.
  static Holders count(const c10::StorageImpl& storage, size_t storage_references,
                       const c10::TensorImpl* tensor, size_t tensor_references);
};

/// Stands for the contents of some memory. Equal stamps mean equal contents; the default one equals no other.
struct Stamp {
  size_t bytes = 0;
  uint64_t checksum = 0;
  /// If the storage is watched, these stand for the bytes that the checksum leaves out.
  uint64_t serial = 0;
  const void* data = nullptr;
  uint32_t version = 0;
  std::array<int64_t, 2> file_time{};

  bool operator==(const Stamp&) const = default;
};

/// Makes the stamps for one run of a program.
class Stamper {
 public:
  /// `part` lies in the storage. It is watched from now on if nobody else can have a pointer to it. Otherwise
  /// all of it is read, each time.
  Stamp stamp(c10::StorageImpl& storage, const Holders& holders, std::span<const std::byte> part);

  /// Of the large parts that it had to read.
  int64_t bytes_read() const { return bytes_read_; }

 private:
  std::array<int64_t, 2> time_of(const at::MapAllocator* file);

  int64_t bytes_read_ = 0;
  const at::MapAllocator* last_file_ = nullptr;
  std::array<int64_t, 2> last_time_{};
};

}  // namespace braze::internal
