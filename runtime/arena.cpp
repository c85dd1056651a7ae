#include "runtime/arena.h"

#include <new>
#include <sys/mman.h>

namespace braze::runtime {

Arena::~Arena() { release(); }

std::byte* Arena::reserve(size_t bytes) {
  if (bytes <= bytes_) return data_;
  release();
  void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  // Tiles stride over many pages. This is advice: a refusal costs only speed.
  madvise(mapped, bytes, MADV_HUGEPAGE);
  data_ = static_cast<std::byte*>(mapped);
  bytes_ = bytes;
  return data_;
}

void Arena::release() {
  if (data_ != nullptr) munmap(data_, bytes_);
  data_ = nullptr;
  bytes_ = 0;
}

}  // namespace braze::runtime
