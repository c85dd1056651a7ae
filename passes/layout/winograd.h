#pragma once

#include "ir/ops.h"
#include "passes/target.h"

namespace braze::passes {

/// If the op is a 3x3 convolution of stride 1 that Winograd's algorithm speeds up, computes it that way and
/// returns the result. Otherwise returns null.
mlir::Value try_winograd(ir::ContractOp op, const Target& target);

}  // namespace braze::passes
