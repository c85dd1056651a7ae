#pragma once

#include "frontend/storage/memory.h"

namespace braze::internal {

/// The old values of counters that ops have advanced at once while others were pending. If one of those
/// fails, eager would never have come to the counters.
class UndoLog {
 public:
  /// The tensor has one element, and is about to be written.
  void save(const at::Tensor& tensor, size_t ops_before);
  void save(const c10::Storage& storage, size_t offset, size_t bytes, size_t ops_before);
  /// The host has added one to an integer of its own.
  void note_increment(int64_t* count, size_t ops_before) { increments_.emplace_back(count, ops_before); }
  void undo_after(size_t failed_op) const;
  void clear() {
    entries_.clear();
    increments_.clear();
  }

 private:
  struct Entry {
    WeakStorage storage;
    size_t offset = 0;
    size_t bytes = 0;
    size_t ops_before = 0;
    std::array<std::byte, sizeof(c10::complex<double>)> value{};
  };

  std::vector<Entry> entries_;
  std::vector<std::pair<int64_t*, size_t>> increments_;
};

}  // namespace braze::internal
