#pragma once

#include <cstddef>

namespace braze::runtime {

/// Page-aligned memory for the temporaries of one running program.
class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  /// Returns at least `bytes` bytes. Growing drops the contents; throws std::bad_alloc.
  std::byte* reserve(size_t bytes);

 private:
  void release();

  std::byte* data_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace braze::runtime
