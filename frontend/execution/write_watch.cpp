#include "frontend/execution/write_watch.h"

#include "frontend/capture/slots.h"

namespace braze::internal {
namespace {

constexpr size_t kFirstSweep = 1024;
constexpr size_t kSampledWords = 32;

/// A pointer that was taken before the watch began escapes it. This sees what is written through one to a
/// small storage, and to much of a large one.
uint64_t checksum_of(const c10::StorageImpl& storage) {
  const auto* bytes = static_cast<const std::byte*>(storage.data());
  const size_t size = storage.nbytes();
  uint64_t checksum = 0;
  const auto add = [&](size_t offset, size_t length) {
    uint64_t word = 0;
    std::memcpy(&word, bytes + offset, length);
    checksum = (std::rotl(checksum, 29) ^ word) * 0x9E3779B97F4A7C15;
  };
  constexpr size_t kWord = sizeof(uint64_t);
  const size_t step = size <= kBytesCheckedInFull ? kWord : size / kWord / kSampledWords * kWord;
  for (size_t offset = 0; offset + kWord <= size; offset += step) add(offset, kWord);
  add(size - std::min(size, kWord), std::min(size, kWord));
  return checksum;
}

/// A lazy clone claims its source's hook, and insists on finding it free.
void release_before_lazy_clone(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                               torch::jit::Stack* stack) {
  if (c10::StorageImpl* storage = storage_of(stack->back().toTensor())) stop_watching(*storage);
  op.redispatchBoxed(
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect), stack);
}

class Watches {
 public:
  static Watches& instance() {
    static auto* const watches = new Watches();
    return *watches;
  }

  uint64_t serial_of(c10::StorageImpl& storage) {
    std::call_once(registered_, [&] {
      lazy_clone_kernel_.emplace(c10::Dispatcher::singleton().registerImpl(
          {"aten::_lazy_clone", ""}, c10::DispatchKey::BackendSelect,
          c10::KernelFunction::makeFromBoxedFunction<&release_before_lazy_clone>(), std::nullopt, nullptr,
          "braze"));
    });
    const bool watchable = can_be_watched(storage);
    const std::scoped_lock lock(mutex_);
    const auto entry = entries_.find(&storage);
    if (!watchable || (storage.has_materializer() && entry == entries_.end())) return ++last_serial_;
    if (storage.has_materializer()) return entry->second.second;
    sweep();
    entries_.insert_or_assign(&storage, std::pair(weak_reference(&storage), ++last_serial_));
    is_in_use_ = true;
    storage.set_materializer([](c10::StorageImpl* written) { stop_watching(*written); });
    return last_serial_;
  }

  void remove(c10::StorageImpl& storage) {
    if (!is_in_use_) return;
    const std::scoped_lock lock(mutex_);
    if (entries_.erase(&storage) != 0) storage.clear_materializer();
  }

  bool contains(const c10::StorageImpl& storage) {
    if (!is_in_use_) return false;
    const std::scoped_lock lock(mutex_);
    return entries_.contains(&storage);
  }

 private:
  void sweep() {
    if (entries_.size() < next_sweep_) return;
    std::erase_if(entries_, [](const auto& entry) { return entry.second.first.expired(); });
    next_sweep_ = std::max(kFirstSweep, 2 * entries_.size());
  }

  std::once_flag registered_;
  std::optional<c10::RegistrationHandleRAII> lazy_clone_kernel_;
  std::atomic<bool> is_in_use_ = false;
  std::mutex mutex_;
  /// The weak reference keeps another storage from getting the address.
  std::unordered_map<const c10::StorageImpl*, std::pair<WeakStorage, uint64_t>> entries_;
  uint64_t last_serial_ = 0;
  size_t next_sweep_ = kFirstSweep;
};

}  // namespace

bool can_be_watched(const c10::StorageImpl& storage) { return is_owned(storage) || is_mapped_file(storage); }

Stamp stamp_of(c10::StorageImpl& storage, int64_t origin) {
  return {Watches::instance().serial_of(storage), storage.data(), origin, storage.nbytes(),
          checksum_of(storage)};
}

void stop_watching(c10::StorageImpl& storage) { Watches::instance().remove(storage); }

bool needs_materializing(const c10::StorageImpl& storage) {
  return storage.has_materializer() && !Watches::instance().contains(storage);
}

}  // namespace braze::internal
