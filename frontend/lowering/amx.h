#pragma once

#include "frontend/record/record.h"

// Braze has no kernels for Intel's matrix unit, and LibTorch's are several times as fast as any with vectors.
namespace braze::internal {

/// Null unless the op multiplies many rows of a narrow type, and so is better left to LibTorch where that has
/// AMX.
const char* why_left_to_amx(const RecordedOp& op);

}  // namespace braze::internal
