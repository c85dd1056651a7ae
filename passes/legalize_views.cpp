// view(x) -> view(read(write(x))), where x has no address of its own: it is generated, or itself padded.
#include "ir/access.h"
#include "passes/passes.h"

namespace braze::passes {

using namespace ir;

bool lacks_address(mlir::OpOperand& operand) {
  mlir::Operation* user = operand.getOwner();
  if (!llvm::isa<ViewOp, ContractOp>(user)) return false;
  return llvm::isa_and_present<ConstantOp, IotaOp>(operand.get().getDefiningOp()) ||
         !can_resolve(user->getResult(0));
}

void legalize_views(FuncOp function, const Target& /*target*/) {
  for (mlir::Operation& op : function.front()) {
    for (mlir::OpOperand& operand : op.getOpOperands()) {
      if (!lacks_address(operand)) continue;
      mlir::OpBuilder builder(&op);
      operand.set(materialize(builder, operand.get(), sequence(rank_of(operand.get()))));
    }
  }
}

}  // namespace braze::passes
