#pragma once

#include <optional>

#include "frontend/storage/stamp.h"

namespace braze::internal {

/// An input of floats that is not being trained.
struct Resting {
  uint32_t version = 0;  ///< Zero if it has no counter.
  bool requires_grad = false;

  bool operator==(const Resting&) const = default;
};

/// The memory behind a slot while its ops run. Element `origin` of the storage has offset 0 in the record.
struct SlotMemory {
  c10::Storage storage;  ///< Null for a result that nobody kept.
  int64_t origin = 0;
  bool is_input = false;
  bool is_live = false;  ///< Whether the ops write it and the host can still see it.
  size_t ops_before = 0;
  std::optional<Resting> resting;  ///< Set if the ops only read it.
  Holders holders;
};

/// Which slots hold something that can be seen after a flush.
using Liveness = std::vector<bool>;

}  // namespace braze::internal
