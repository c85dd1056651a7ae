#include "frontend/execution/cpu/output_pool.h"

#include <bit>

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include "frontend/storage/ownership.h"
#include "ir/size.h"

namespace braze::internal {
namespace {

constexpr size_t kSmallestPooled = 32768;
constexpr size_t kSizesPerDoubling = 4;

/// Lies before the data, so that a plain function can free it, as copy-on-write storages require.
struct alignas(64) Header {
  std::weak_ptr<OutputPool> pool;
  size_t bytes = 0;
};

}  // namespace

OutputPool::OutputPool(size_t capacity, bool sizes_vary)
    : capacity_(sizes_vary ? capacity + (capacity / kSizesPerDoubling) : capacity), sizes_vary_(sizes_vary) {
  set_private_deleter(&release);
}

OutputPool::~OutputPool() {
  for (const auto& [bytes, blocks] : idle_) std::ranges::for_each(blocks, c10::free_cpu);
}

c10::DataPtr OutputPool::allocate(size_t bytes) {
  if (bytes < kSmallestPooled) return c10::GetCPUAllocator()->allocate(bytes);
  if (sizes_vary_)
    bytes = ir::round_up(static_cast<int64_t>(bytes),
                         static_cast<int64_t>(std::bit_floor(bytes) / kSizesPerDoubling));
  void* block = nullptr;
  {
    const std::scoped_lock lock(mutex_);
    if (std::vector<void*>& blocks = idle_[bytes]; !blocks.empty()) {
      block = blocks.back();
      blocks.pop_back();
      idle_bytes_ -= bytes;
    }
  }
  if (block == nullptr) block = c10::alloc_cpu(sizeof(Header) + bytes);
  void* data = new (block) Header{weak_from_this(), bytes} + 1;
  return {data, data, &release, c10::kCPU};
}

void OutputPool::release(void* data) {
  Header* header = static_cast<Header*>(data) - 1;
  const std::shared_ptr<OutputPool> pool = header->pool.lock();
  const size_t bytes = header->bytes;
  std::destroy_at(header);
  if (!pool || !pool->keep(header, bytes)) c10::free_cpu(header);
}

bool OutputPool::keep(void* block, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (idle_bytes_ + bytes > capacity_) return false;
  idle_[bytes].push_back(block);
  idle_bytes_ += bytes;
  return true;
}

}  // namespace braze::internal
