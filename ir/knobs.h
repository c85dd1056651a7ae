#pragma once

#include "ir/ops.h"

namespace braze::ir {

/// A choice about one contraction that tuning can take from the cost models. Zero leaves it to them.
enum class Knob : uint8_t {
  Winograd,     ///< The side of its output tiles, or 1 for the direct algorithm.
  RunnerUp,     ///< 1 takes the way to lay it out that the model ranks second.
  Vectors,      ///< The width of a register tile.
  FlipPacking,  ///< 1 packs an operand that the model would not, and the other way round.
  FlipStaging,  ///< The same for the copy that a task makes of its rows.
  RunSteps,
  BlockRows,
  Unroll,
  FlipOrder,  ///< 1 swaps the loops over panels and blocks.
};
inline constexpr size_t kKnobCount = static_cast<size_t>(Knob::FlipOrder) + 1;
using Knobs = std::array<int64_t, kKnobCount>;

inline int64_t knob_of(ContractOp op, Knob knob, int64_t otherwise = 0) {
  const int64_t value = op.getKnobsAttr() ? op.getKnobsAttr()[static_cast<size_t>(knob)] : 0;
  return value != 0 ? value : otherwise;
}

}  // namespace braze::ir
