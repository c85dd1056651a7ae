#include "frontend/capture/steadiness.h"

#include "frontend/capture/matmuls.h"
#include "frontend/execution/cpu/prepared_weights.h"
#include "frontend/record/scan.h"

namespace braze::internal {

std::set<int32_t> weight_slots(const Record& record) {
  std::set<int32_t> slots;
  for (const RecordedOp* op : record) {
    const std::string& name = op->info->name;
    const auto tensor = [&](size_t position) -> const TensorRef& {
      return op->arguments[position].tensors.front();
    };
    const bool is_linear = name == "aten::mm" && tensor(1).placement.step(0) == 1;
    if (is_linear || name == "aten::convolution" || name == "aten::_convolution") {
      slots.insert(tensor(1).slot);
    } else if (name == "aten::_native_multi_head_attention") {
      slots.insert({tensor(5).slot, tensor(7).slot});
    } else if (name == scan::kForward) {
      slots.insert(tensor(scan::kWeight).slot);
    } else if (name == "aten::addmm" || name == "aten::_addmm_activation") {
      slots.insert(tensor(2).slot);
    }
  }
  return slots;
}

FirstInputs::FirstInputs(std::span<const SlotMemory> memory) {
  for (size_t slot = 0; slot < memory.size(); ++slot) {
    if (const std::optional<Resting>& resting = memory[slot].resting)
      by_slot_.try_emplace(slot, weak_reference(memory[slot].storage.unsafeGetStorageImpl()), *resting);
  }
}

std::vector<bool> FirstInputs::find_steady(const Record& record, std::span<const SlotMemory> memory,
                                           bool decodes) const {
  const std::set<int32_t> weights = weight_slots(record);
  std::vector<bool> steady(memory.size());
  int64_t room = PreparedWeights::limit() / 2;
  for (const auto& [slot, first] : by_slot_) {
    const auto& [first_storage, resting] = first;
    const c10::StorageImpl* storage = memory[slot].storage.unsafeGetStorageImpl();
    if (storage != first_storage._unsafe_get_target() || memory[slot].resting != resting) continue;
    // Programs often refill one input through a raw pointer that they keep, which no watch sees.
    if (storage->nbytes() > kBytesCheckedInFull && !resting.requires_grad &&
        !weights.contains(static_cast<int32_t>(slot)))
      continue;
    room -= static_cast<int64_t>(storage->nbytes());
    steady[slot] = room >= 0;
  }
  if (decodes) {
    for (const Matmul& matmul : matmuls_of(record)) steady[matmul.weight.slot] = false;
  }
  return steady;
}

}  // namespace braze::internal
