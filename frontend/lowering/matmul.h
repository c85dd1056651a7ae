#pragma once

#include "frontend/lowering/op.h"

namespace braze::internal {

/// Work that a matmul may skip.
enum class Triangle : uint8_t {
  None,
  LowerResult,  ///< Nothing above the diagonal of the result is used.
  LowerFactor,  ///< The first factor is zero above its diagonal.
  UpperFactor,
};

/// [batch..., m, k] times [batch..., k, n]. A batch dim of `b` may be 1 for all. See kExactAttribute.
Value matmul(Value a, Value b, Triangle triangle = Triangle::None, bool is_exact = false);

/// Swaps the last two dims.
Value transposed(Value x);

}  // namespace braze::internal
