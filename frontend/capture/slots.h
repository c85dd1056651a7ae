#pragma once

#include <c10/util/flat_hash_map.h>

#include "frontend/record/record.h"
#include "frontend/record/slot.h"
#include "frontend/storage/table.h"

namespace braze::internal {

/// One storage that the pending ops use.
struct Slot {
  /// Weak, because autograd steals or copies a gradient depending on its reference counts.
  WeakStorage storage;
  /// Set if the storage is older than the ops: they need its contents even if the host lets go of it.
  c10::Storage input;
  int64_t origin = 0;
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  /// For an input that the host allocated while ops were pending: how many of them there were.
  size_t ops_before = 0;
  std::optional<Resting> resting;
  /// For a resting input: its tensor, or the one that that is a view of, and whether TorchScript holds it.
  std::optional<WeakTensor> tensor;
  bool is_scripted = false;
  bool read = false;
  bool written = false;
};

class SlotTable {
 public:
  /// Otherwise an input's offsets count from its first use.
  void count_from_start() { counts_from_start_ = true; }

  size_t size() const { return slots_.size(); }
  Slot& operator[](size_t number) { return slots_[number]; }
  const Slot& operator[](size_t number) const { return slots_[number]; }

  /// -1 if the storage has no slot.
  int32_t find(const c10::StorageImpl* storage) const;
  /// The storage is new and uninitialised. If one of the ops so far fails, eager would never have made it.
  void note_allocation(c10::StorageImpl* storage, size_t ops_before);
  int32_t add_input(const at::Tensor& tensor);
  int32_t add_result(const at::Tensor& tensor);

  /// Whether another input that LibTorch does not own has some of its memory.
  bool has_alias(const c10::StorageImpl& storage) const;
  bool is_written(const c10::StorageImpl* storage) const;
  /// Whether a pending op writes the memory or, for a write, reads it.
  bool is_pending(const c10::StorageImpl* storage, Access access) const;
  /// Whether the inputs that only this table still holds have outgrown all that the host has held at once.
  bool keeps_too_much_alive();

  /// Takes hold of the memory of the first `count` slots.
  std::vector<SlotMemory> hold(size_t count) const;
  void clear();

 private:
  int32_t add(const at::Tensor& tensor, Slot slot);

  std::vector<Slot> slots_;
  std::vector<const c10::StorageImpl*> unowned_;
  ska::flat_hash_map<const c10::StorageImpl*, int32_t> numbers_;
  ska::flat_hash_map<const c10::StorageImpl*, std::pair<WeakStorage, size_t>> allocations_;
  bool counts_from_start_ = false;
  size_t bytes_since_count_ = 0;
  size_t most_bytes_of_host_ = 0;
};

}  // namespace braze::internal
