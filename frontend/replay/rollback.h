#pragma once

#include "frontend/storage/memory.h"
#include "frontend/support/gpu.h"

namespace braze::internal {

/// What a replay overwrites while it may still turn out to be on another path than its plan.
class Rollback {
 public:
  void save(const c10::Storage& storage, int64_t offset, size_t bytes);
  void save(at::Generator generator);
  void undo() const;
  /// One for the same memory and generators.
  Rollback with_present_values() const;

 private:
  struct Range {
    c10::Storage storage;
    int64_t offset = 0;
    size_t bytes = 0;
    c10::Storage copy;  ///< Null if it is in `host_bytes_`.
  };

  std::vector<Range> ranges_;
  std::vector<std::byte> host_bytes_;
  c10::SmallVector<std::pair<at::Generator, at::Tensor>, 1> generators_;
};

}  // namespace braze::internal
