#pragma once

#include "frontend/lowering/op.h"

namespace braze::internal {

/// Adaptive average pooling of the last `dims` dims, or its gradient. Null unless all windows have one size.
Value even_adaptive_average(Op& op, int64_t dims, bool is_gradient);

}  // namespace braze::internal
