#pragma once

#include "frontend/lowering/op.h"

namespace braze::internal {

Value relu(Value x);
Value sigmoid(Value x);
Value exact_gelu(Value x);
Value approximate_gelu(Value x);
Value softmax(Value x, const Dims& axes);

}  // namespace braze::internal
