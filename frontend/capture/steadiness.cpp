#include "frontend/capture/steadiness.h"

#include "frontend/execution/prepared_weights.h"

namespace braze::internal {

FirstInputs::FirstInputs(std::span<const SlotMemory> memory) {
  for (size_t slot = 0; slot < memory.size(); ++slot) {
    if (const std::optional<uint32_t> version = memory[slot].resting_version)
      by_slot_.try_emplace(slot, weak_reference(memory[slot].storage.unsafeGetStorageImpl()), *version);
  }
}

std::vector<bool> FirstInputs::find_steady(std::span<const SlotMemory> memory) const {
  std::vector<bool> steady(memory.size());
  int64_t room = PreparedWeights::limit() / 2;
  for (const auto& [slot, first] : by_slot_) {
    const c10::StorageImpl* storage = memory[slot].storage.unsafeGetStorageImpl();
    if (storage != first.first._unsafe_get_target() || memory[slot].resting_version != first.second ||
        !can_be_watched(*storage))
      continue;
    room -= static_cast<int64_t>(storage->nbytes());
    steady[slot] = room >= 0;
  }
  return steady;
}

}  // namespace braze::internal
