#pragma once

#include "ir/access.h"

namespace braze::passes {

/// Takes whole steps out of `distance`, and returns their number. It takes none if the step is a symbolic
/// multiple of the distance, although that multiple might be 1.
inline ir::Size take_steps(ir::Size& distance, ir::Size step) {
  if (distance == 0 || (step % distance == 0 && !(step / distance).is_constant())) return 0;
  const ir::Size count = distance / step;
  distance -= count * step;
  return count;
}

/// The position in the written value of each element at `wanted` in its buffer, if one linear map gives it.
std::optional<ir::IndexMap> locate(ir::Sizes shape, const ir::Linear& wanted, ir::WriteOp write);
/// The same for any part of that buffer.
std::optional<ir::IndexMap> locate(ir::Sizes shape, const ir::Linear& wanted, ir::Sizes written_shape,
                                   const ir::Linear& written);

}  // namespace braze::passes
