#pragma once

#include <map>

#include <c10/core/Allocator.h>

#include "frontend/support/fork.h"

namespace braze::internal {

/// Memory for the tensors that a program hands to the caller. The caller owns it; once freed, it comes back
/// here. The system allocator would return large blocks to the kernel, and every step would fault their pages
/// in again.
class OutputPool : public std::enable_shared_from_this<OutputPool> {
 public:
  /// Keeps at most `capacity` bytes that are not in use. If `sizes_vary`, it rounds them up to a few.
  OutputPool(size_t capacity, bool sizes_vary);
  OutputPool(const OutputPool&) = delete;
  OutputPool& operator=(const OutputPool&) = delete;
  ~OutputPool();

  c10::DataPtr allocate(size_t bytes);

 private:
  static void release(void* data);
  bool keep(void* block, size_t bytes);

  ForkSafeMutex mutex_;
  size_t capacity_;
  bool sizes_vary_;
  size_t idle_bytes_ = 0;
  std::map<size_t, std::vector<void*>> idle_;
};

}  // namespace braze::internal
