#pragma once

#include "frontend/lowering/op.h"

namespace braze::internal {

Value mean(Value x, const Dims& axes);

/// The sum of squared distances from `center`. Two passes keep a large mean from drowning the variance.
Value squared_deviations(Value x, Value center, const Dims& axes);

}  // namespace braze::internal
