#pragma once

#include "frontend/capture/slots.h"

namespace braze::internal {

/// The inputs of a record at its first run. One that is the same at its second, and unchanged, is most likely
/// a weight. This guess only guides the compiler: each call checks its weights.
class FirstInputs {
 public:
  explicit FirstInputs(std::span<const SlotMemory> memory);

  /// For each slot, whether it is worth keeping what is made of it.
  std::vector<bool> find_steady(std::span<const SlotMemory> memory) const;

 private:
  std::map<size_t, std::pair<WeakStorage, uint32_t>> by_slot_;
};

}  // namespace braze::internal
