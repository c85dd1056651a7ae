#pragma once

#include "frontend/record/tree.h"

namespace braze::internal {

/// The value at an offset of a slot, if a few of the ops up to `last` compute it from nothing but sizes and
/// constants, all in integers. The processor does that here, so that the host need not wait for a GPU.
std::optional<c10::Scalar> foresee(const Node& last, int32_t slot, int64_t offset, c10::ScalarType dtype);

}  // namespace braze::internal
