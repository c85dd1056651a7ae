#pragma once

#include "frontend/record/record.h"
#include "frontend/record/slot.h"

namespace braze::internal {

/// The slots that convolutions and linear layers take as their weights.
std::set<int32_t> weight_slots(const Record& record);

/// The inputs of a record at its first run. One that is the same at its second, and unchanged, is most likely
/// a weight. This guess only guides the compiler: each call checks its weights.
class FirstInputs {
 public:
  explicit FirstInputs(std::span<const SlotMemory> memory);

  /// For each slot, whether it is worth keeping what is made of it. A function that `decodes` keeps no copy
  /// of its matmuls' weights: nearly all its calls only read them once, which is as quick where they lie.
  std::vector<bool> find_steady(const Record& record, std::span<const SlotMemory> memory, bool decodes) const;

 private:
  std::map<size_t, std::pair<WeakStorage, Resting>> by_slot_;
};

}  // namespace braze::internal
