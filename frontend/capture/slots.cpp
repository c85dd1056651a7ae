#include "frontend/capture/slots.h"

#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/jit/runtime/interpreter.h>

namespace braze::internal {
namespace {

constexpr size_t kBytesPerCount = 16 << 20;
constexpr size_t kBytesAlwaysKept = 96 << 20;

std::optional<Resting> resting_state(const at::Tensor& tensor) {
  const bool is_trained = tensor.requires_grad() &&
                          (c10::GradMode::is_enabled() || torch::autograd::get_current_graph_task_id() >= 0);
  if (is_trained || !tensor.is_floating_point() || !tensor.is_cpu()) return std::nullopt;
  return Resting{tensor.is_inference() ? 0 : static_cast<uint32_t>(tensor._version()),
                 tensor.requires_grad()};
}

Holders holders_of(const Slot& slot) {
  const bool has_tensor = slot.tensor && !slot.tensor->expired();
  return Holders::count(*slot.storage._unsafe_get_target(), 1,
                        has_tensor ? slot.tensor->_unsafe_get_target() : nullptr, slot.is_scripted ? 1 : 0);
}

}  // namespace

int32_t SlotTable::find(const c10::StorageImpl* storage) const {
  const auto entry = numbers_.find(storage);
  return entry == numbers_.end() ? -1 : entry->second;
}

int32_t SlotTable::add(const at::Tensor& tensor, Slot slot) {
  slot.dtype = tensor.scalar_type();
  slots_.push_back(std::move(slot));
  return numbers_[storage_of(tensor)] = static_cast<int32_t>(slots_.size()) - 1;
}

void SlotTable::note_allocation(c10::StorageImpl* storage, size_t ops_before) {
  allocations_.emplace(storage, std::pair(weak_reference(storage), ops_before));
}

int32_t SlotTable::add_input(const at::Tensor& tensor) {
  c10::StorageImpl* storage = storage_of(tensor);
  settle(*storage);
  if (!is_owned(*storage)) unowned_.push_back(storage);
  const auto allocation = allocations_.find(storage);
  bytes_since_count_ += storage->nbytes();
  Slot slot{.storage = weak_reference(storage),
            .input = tensor.unsafeGetTensorImpl()->unsafe_storage(),
            .origin = counts_from_start_ ? 0 : tensor.storage_offset(),
            .ops_before = allocation == allocations_.end() ? 0 : allocation->second.second,
            .resting = resting_state(tensor)};
  if (slot.resting && storage->nbytes() > kBytesCheckedInFull) {
    slot.tensor = WeakTensor((tensor.is_view() ? tensor._base() : tensor).getIntrusivePtr());
    slot.is_scripted = !torch::jit::currentCallstack().empty();
  }
  return add(tensor, std::move(slot));
}

int32_t SlotTable::add_result(const at::Tensor& tensor) {
  return add(tensor, {.storage = weak_reference(storage_of(tensor))});
}

bool SlotTable::has_alias(const c10::StorageImpl& storage) const {
  return std::ranges::any_of(
      unowned_, [&](const c10::StorageImpl* other) { return other != &storage && overlap(*other, storage); });
}

bool SlotTable::is_written(const c10::StorageImpl* storage) const {
  const int32_t number = find(storage);
  return number >= 0 && slots_[number].written;
}

bool SlotTable::is_pending(const c10::StorageImpl* storage, Access access) const {
  const auto conflicts = [&](const Slot& slot) {
    return slot.written || (access == Access::Write && slot.read);
  };
  if (const int32_t number = find(storage); number >= 0) return conflicts(slots_[number]);
  // from_blob can give the memory of a slot a second storage.
  return !is_owned(*storage) && std::ranges::any_of(slots_, [&](const Slot& slot) {
    return slot.input && conflicts(slot) && overlap(*slot.input.unsafeGetStorageImpl(), *storage);
  });
}

bool SlotTable::keeps_too_much_alive() {
  // A backward pass lets go of what eager has held all along.
  if (bytes_since_count_ < kBytesPerCount || torch::autograd::get_current_graph_task_id() >= 0) return false;
  bytes_since_count_ = 0;
  size_t of_host = 0;
  size_t of_table = 0;
  for (const Slot& slot : slots_) {
    if (slot.input) (slot.storage.use_count() > 1 ? of_host : of_table) += slot.input.nbytes();
  }
  most_bytes_of_host_ = std::max(most_bytes_of_host_, of_host);
  return of_table > std::max(kBytesAlwaysKept, most_bytes_of_host_);
}

std::vector<SlotMemory> SlotTable::hold(size_t count) const {
  std::vector<SlotMemory> memory;
  memory.reserve(count);
  for (const Slot& slot : std::span(slots_).first(count)) {
    const bool is_input = static_cast<bool>(slot.input);
    const bool is_live = slot.written && slot.storage.use_count() > (is_input ? 1U : 0U);
    const Holders holders = is_input ? holders_of(slot) : Holders();
    memory.push_back({c10::Storage(slot.storage.lock()), slot.origin, is_input, is_live, slot.ops_before,
                      slot.written ? std::nullopt : slot.resting, holders});
  }
  return memory;
}

void SlotTable::clear() {
  slots_.clear();
  numbers_.clear();
  allocations_.clear();
  unowned_.clear();
  bytes_since_count_ = most_bytes_of_host_ = 0;
}

}  // namespace braze::internal
