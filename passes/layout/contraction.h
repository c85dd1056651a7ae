#pragma once

#include <map>

#include "passes/layout/copies.h"
#include "passes/target.h"

namespace braze::passes {

/// Packed operands, by operand, column dim and columns: the steps of a recurrent layer share them.
using Packs = std::map<std::tuple<void*, int64_t, int64_t>, mlir::Value>;

/// Readies a contraction for register tiles: picks the dim that vectors run along and the result's order, and
/// copies operands that lie badly for them. Copies made for ways that lost are left behind as dead writes.
/// `wanted_inner` is the dim of the result that its users would like innermost, if that is known.
void lay_out_contraction(ir::ContractOp op, const Target& target, Copies& copies, Packs& packs,
                         std::optional<int64_t> wanted_inner);

}  // namespace braze::passes
