#pragma once

#include "frontend/lowering/op.h"

namespace braze::internal {

/// [batch..., m, k] times [batch..., k, n]. A batch dim of `b` may be 1 for all. See kExactAttribute.
Value matmul(Value a, Value b, bool is_exact = false);

/// Swaps the last two dims.
Value transposed(Value x);

}  // namespace braze::internal
