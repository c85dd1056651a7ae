#pragma once

#include "frontend/replay/observation.h"

namespace braze::internal {

/// Whether a cell from outside is the same storage in both calls, rather than one that each call makes.
inline bool is_captured(const Cell& earlier, const Cell& later) {
  return later.origin == Cell::Origin::Outside &&
         earlier.storage._unsafe_get_target() == later.storage._unsafe_get_target();
}

/// Why the later of two calls with equal keys cannot stand for all on its path, whatever their numbers. Empty
/// if it can.
std::string find_unsteadiness(const Observation& earlier, const Observation& later);

/// Names a number whose value has mattered, and differs between the calls. Empty if there is none.
std::string find_steering_number(const Observation& earlier, const Observation& later);

}  // namespace braze::internal
