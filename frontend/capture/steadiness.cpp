#include "frontend/capture/steadiness.h"

#include "frontend/execution/cpu/prepared_weights.h"
#include "frontend/record/scan.h"

namespace braze::internal {

namespace {

constexpr int64_t kBytesBeyondCaches = 32 << 20;
constexpr int64_t kMostSequences = 64;

/// The rows and the weight, if the op is a product of two matrices.
std::optional<std::pair<const TensorRef&, const TensorRef&>> factors_of(const RecordedOp& op) {
  const std::string& name = op.info->name;
  if (name != "aten::mm" && name != "aten::addmm" && name != "aten::_addmm_activation") return std::nullopt;
  const size_t first = name == "aten::mm" ? 0 : 1;
  return {{op.arguments[first].tensors.front(), op.arguments[first + 1].tensors.front()}};
}

}  // namespace

bool is_decoding_step(const Record& record) {
  int64_t bytes = 0;
  int64_t rows = 0;
  bool embeds_one_token = false;
  for (const RecordedOp* op : record) {
    // Pixels reuse their filters, whatever the classifier after them does.
    if (op->info->name.ends_with("convolution") && op->arguments[1].tensors.front().sizes.size() > 3)
      return false;
    if (const auto factors = factors_of(*op)) {
      rows = std::max(rows, factors->first.sizes.front().hint());
      bytes += ir::product(factors->second.sizes).hint() *
               static_cast<int64_t>(c10::elementSize(factors->second.dtype));
    } else if (op->info->name == "aten::embedding") {
      const ir::Shape& tokens = op->arguments[1].tensors.front().sizes;
      embeds_one_token = embeds_one_token || (tokens.size() == 2 && tokens.back() == 1);
    }
  }
  return bytes >= kBytesBeyondCaches && rows <= (embeds_one_token ? kMostSequences : 1);
}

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
  for (const RecordedOp* op : decodes ? record : Record()) {
    if (const auto factors = factors_of(*op); factors && factors->second.has_data())
      steady[factors->second.slot] = false;
  }
  return steady;
}

}  // namespace braze::internal
