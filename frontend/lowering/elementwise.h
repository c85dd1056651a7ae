#pragma once

#include "frontend/lowering/op.h"

namespace braze::internal {

/// The true quotient of the first two arguments.
Value divide(Op& op);

}  // namespace braze::internal
