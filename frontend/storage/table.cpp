#include "frontend/storage/table.h"

#include <ATen/Parallel.h>
#include <c10/core/impl/COW.h>

#include "frontend/support/fork.h"

namespace braze::internal {
namespace {

constexpr size_t kShardBits = 8;

struct Mark {
  const c10::StorageImpl* storage = nullptr;
  PendingWork* work = nullptr;
  Access access = Access::Read;
};

struct Watch {
  WeakStorage storage;  ///< It keeps another storage from getting the address.
  uint64_t serial = 0;  ///< Zero if the watch is there only for pending reads.
};

struct alignas(64) Shard {
  ForkSafeMutex mutex;
  std::atomic<bool> has_marks = false;
  std::vector<Mark> marks;
  std::vector<Watch> watches;

  auto find_watch(const c10::StorageImpl* storage) {
    return std::ranges::find(watches, storage, [](const Watch& w) { return w.storage._unsafe_get_target(); });
  }
};

auto& shards() {
  static auto* const all = new std::array<Shard, size_t{1} << kShardBits>();
  return *all;
}

Shard& shard_of(const c10::StorageImpl* storage) {
  return shards()[(reinterpret_cast<uint64_t>(storage) * 0x9E3779B97F4A7C15) >> (64 - kShardBits)];
}

using Works = c10::SmallVector<std::shared_ptr<PendingWork>, 2>;

void collect(Shard& shard, c10::function_ref<bool(const Mark&)> is_wanted, Works& works) {
  if (!shard.has_marks) return;
  const std::scoped_lock lock(shard.mutex);
  for (const Mark& mark : shard.marks) {
    const auto is_its_work = [&](const auto& work) { return work.get() == mark.work; };
    if (is_wanted(mark) && std::ranges::none_of(works, is_its_work))
      works.push_back(mark.work->shared_from_this());
  }
}

Works conflicts_with(const c10::StorageImpl* storage, Access access, const PendingWork* own) {
  Works works;
  collect(
      shard_of(storage),
      [&](const Mark& mark) {
        return mark.storage == storage && mark.work != own &&
               (access == Access::Write || mark.access == Access::Write);
      },
      works);
  return works;
}

/// LibTorch calls a storage's materializer, once, before it gives out a writable pointer. 2.13 added it.
template <typename Storage>
concept HasMaterializer = requires(Storage& storage) { storage.clear_materializer(); };

bool has_materializer(const auto& storage) {
  if constexpr (HasMaterializer<std::remove_cvref_t<decltype(storage)>>) return storage.has_materializer();
  return false;
}

void replace_materializer(auto& storage, [[maybe_unused]] void (*materializer)(c10::StorageImpl*)) {
  if constexpr (HasMaterializer<std::remove_cvref_t<decltype(storage)>>) {
    storage.clear_materializer();
    if (materializer != nullptr) storage.set_materializer(materializer);
  }
}

void end_watch(c10::StorageImpl& storage) {
  Shard& shard = shard_of(&storage);
  const std::scoped_lock lock(shard.mutex);
  const auto watch = shard.find_watch(&storage);
  if (watch == shard.watches.end()) return;
  shard.watches.erase(watch);
  replace_materializer(storage, nullptr);
}

void before_write(c10::StorageImpl* storage) {
  end_watch(*storage);
  // The thread that a worker serves has waited already, and may hold the lock that this would need.
  if (!OwnAccess::is_on() && !at::in_parallel_region()) await_pending(storage, Access::Write);
}

/// A lazy clone claims its source's materializer, and insists on finding it free.
void release_before_lazy_clone(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                               torch::jit::Stack* stack) {
  if (c10::StorageImpl* storage = storage_of(stack->back().toTensor())) end_watch(*storage);
  op.redispatchBoxed(
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect), stack);
}

/// A watch that is there keeps its serial, unless there is a new one.
bool start_watch(c10::StorageImpl& storage, uint64_t serial) {
  if constexpr (!HasMaterializer<c10::StorageImpl>) return false;
  [[maybe_unused]] static const auto* const kRegistration =
      new c10::RegistrationHandleRAII(c10::Dispatcher::singleton().registerImpl(
          {"aten::_lazy_clone", ""}, c10::DispatchKey::BackendSelect,
          c10::KernelFunction::makeFromBoxedFunction<&release_before_lazy_clone>(), std::nullopt, nullptr,
          "braze"));
  Shard& shard = shard_of(&storage);
  const std::scoped_lock lock(shard.mutex);
  if (has_materializer(storage)) {
    if (shard.find_watch(&storage) == shard.watches.end()) return false;
    if (serial == 0) return true;
  }
  std::erase_if(shard.watches, [&](const Watch& watch) {
    return watch.storage.expired() || watch.storage._unsafe_get_target() == &storage;
  });
  shard.watches.push_back({weak_reference(&storage), serial});
  replace_materializer(storage, before_write);
  return true;
}

}  // namespace

void mark_pending(c10::StorageImpl& storage, PendingWork& work, Access access) {
  // A storage that an op only read so far may have been cloned lazily since.
  if (access == Access::Write) settle(storage, Access::Write);
  Shard& shard = shard_of(&storage);
  const std::scoped_lock lock(shard.mutex);
  shard.marks.push_back({&storage, &work, access});
  shard.has_marks.store(true, std::memory_order_release);
}

void unmark_pending(const c10::StorageImpl* storage, const PendingWork& work) {
  Shard& shard = shard_of(storage);
  const std::scoped_lock lock(shard.mutex);
  std::erase_if(shard.marks, [&](const Mark& mark) { return mark.storage == storage && mark.work == &work; });
  shard.has_marks.store(!shard.marks.empty(), std::memory_order_release);
}

void await_pending(const c10::StorageImpl* storage, Access access, const PendingWork* own) {
  for (const auto& work : conflicts_with(storage, access, own)) work->run_before(storage, access);
}

void await_pending_for_pointer(c10::StorageImpl& storage, const PendingWork* own) {
  if (conflicts_with(&storage, Access::Write, own).empty()) return;
  const bool hears_of_writes = at::in_parallel_region() || start_watch(storage, 0);
  await_pending(&storage, hears_of_writes ? Access::Read : Access::Write, own);
}

void await_all_pending() {
  Works works;
  for (Shard& shard : shards()) collect(shard, [](const Mark&) { return true; }, works);
  for (const auto& work : works) work->run_before(nullptr, Access::Write);
}

void forget_all_pending() {
  for (Shard& shard : shards()) {
    shard.marks.clear();
    shard.has_marks = false;
  }
}

void settle(c10::StorageImpl& storage, Access access) {
  if (access == Access::Write && has_materializer(storage)) end_watch(storage);
  if (c10::impl::cow::is_cow_data_ptr(storage.data_ptr())) storage.mutable_data();
}

uint64_t serial_of_watch(const c10::StorageImpl& storage) {
  Shard& shard = shard_of(&storage);
  const std::scoped_lock lock(shard.mutex);
  const auto watch = shard.find_watch(&storage);
  return watch != shard.watches.end() && has_materializer(storage) ? watch->serial : 0;
}

uint64_t watch(c10::StorageImpl& storage) {
  static std::atomic<uint64_t> last_serial = 0;
  const uint64_t serial = ++last_serial;
  return start_watch(storage, serial) ? serial : 0;
}

}  // namespace braze::internal
