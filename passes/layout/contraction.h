#pragma once

#include <map>

#include "ir/access.h"
#include "passes/target.h"

namespace braze::passes {

/// Readies contractions for register tiles: picks the dim that vectors run along and the result's order,
/// and copies operands that lie badly for them.
class ContractionLayout {
 public:
  explicit ContractionLayout(const Target& target) : target_(target) {}

  void assign(ir::ContractOp op);

 private:
  mlir::Value arrange_activation(ir::ContractOp op, mlir::Value operand);

  Target target_;
  /// Copies made so far, by source and layout: a forward pass and its gradients share them.
  std::map<std::tuple<void*, ir::Shape, ir::Shape, ir::Shape>, mlir::Value> copies_;
};

}  // namespace braze::passes
