#pragma once

#include "passes/layout/copies.h"
#include "passes/layout/winograd_plan.h"

namespace braze::passes {

/// Adds the kernels before the op, and returns its new result. A band among them gets the number `band`.
mlir::Value apply_winograd(ir::ContractOp op, const WinogradPlan& plan, Copies& copies, int64_t band);

}  // namespace braze::passes
