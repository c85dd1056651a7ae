#include <cstdlib>
#include <cstring>

#include "tests/cuda/emulator/device.h"

namespace braze::emulator {
namespace {

constexpr size_t kAlignment = 256;

}  // namespace

std::byte* Device::allocate(size_t bytes, int gpu) {
  const std::shared_ptr<void> owner(std::calloc(bytes + kAlignment, 1), std::free);
  if (!owner) return nullptr;
  std::byte* first =
      static_cast<std::byte*>(owner.get()) + (-reinterpret_cast<uintptr_t>(owner.get()) % kAlignment);
  // Untouched pages cost nothing.
  if (!is_on("dry")) std::memset(first, 0xFF, bytes);
  allocations_[first] = {owner, bytes, gpu, first};
  return first;
}

CUresult Device::release(const void* memory) {
  const auto found = allocations_.find(static_cast<const std::byte*>(memory));
  if (found == allocations_.end()) return CUDA_ERROR_INVALID_VALUE;
  for (int gpu = 0; gpu < kGpus; ++gpu)
    if (found->second.gpu == gpu || found->second.gpu == kPinned) synchronize_gpu(gpu);
  allocations_.erase(found);
  return CUDA_SUCCESS;
}

const Allocation* Device::allocation_of(const void* first, size_t bytes) const {
  const auto after = allocations_.upper_bound(static_cast<const std::byte*>(first));
  if (after == allocations_.begin()) return nullptr;
  const auto& [start, allocation] = *std::prev(after);
  return static_cast<const std::byte*>(first) + bytes <= start + allocation.bytes ? &allocation : nullptr;
}

bool Device::holds(const void* first, size_t bytes, int gpu) const {
  const Allocation* allocation = allocation_of(first, bytes);
  return bytes == 0 || (allocation != nullptr && allocation->gpu == gpu);
}

CUresult Device::copy(void* target, const void* source, size_t bytes, CUstream handle) {
  if (allocation_of(source, bytes) == nullptr || allocation_of(target, bytes) == nullptr)
    ATTEMPT(forbid_capturing(handle, "a copy of pageable memory"));
  counts["bytes"] += 2 * static_cast<int64_t>(bytes);
  if (allocation_of(source, bytes) != nullptr)
    return enqueue(handle, {[=] { std::memmove(target, source, bytes); }, Work::Kind::Copy});
  // The driver may have to wait for the stream, for room to stage it.
  ++counts["wait"];
  const std::string staged(static_cast<const char*>(source), bytes);
  return enqueue(handle, {[=] { std::memcpy(target, staged.data(), bytes); }, Work::Kind::Copy});
}

CUresult Device::fill(void* target, int value, size_t bytes, CUstream handle) {
  if (!holds(target, bytes)) return refuse(CUDA_ERROR_INVALID_VALUE, "a fill lies outside the GPU's memory");
  return enqueue(handle, {[=] { std::memset(target, value, bytes); }, Work::Kind::Fill});
}

}  // namespace braze::emulator
