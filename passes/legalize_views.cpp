// view(x) -> view(read(write(x))), where x has no address of its own: it is generated, or itself padded.
#include "ir/access.h"
#include "passes/passes.h"

namespace braze::passes {

using namespace ir;

void legalize_views(FuncOp function, const Target& /*target*/) {
  for (mlir::Operation& op : function.front()) {
    auto view = llvm::dyn_cast<ViewOp>(op);
    if (!view && !llvm::isa<ContractOp>(op)) continue;
    for (mlir::OpOperand& operand : op.getOpOperands()) {
      const mlir::Value source = operand.get();
      if (llvm::isa<ConstantOp, IotaOp>(source.getDefiningOp()) || (view && !can_resolve(view))) {
        mlir::OpBuilder builder(&op);
        operand.set(materialize(builder, source, sequence(rank_of(source))));
      }
    }
  }
}

}  // namespace braze::passes
