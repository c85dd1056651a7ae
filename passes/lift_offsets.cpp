// kernel { read at 640 } -> kernel starts [640] { read at 0 }. The steps of a recurrent layer, and the pieces
// of a concatenation, then share their code.
#include "ir/access.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;

/// A slice has its offset in the view, where it cannot be lifted.
void fold_slices(KernelOp kernel) {
  for (ViewOp view : llvm::to_vector(kernel.getOps<ViewOp>())) {
    Access access = access_of(view);
    if (!access.is_strided() || llvm::any_of(view->getUsers(), llvm::IsaPred<ContractOp>)) continue;
    mlir::OpBuilder builder(view);
    Linear& placement = access.address.linear;
    placement.steps.resize(rank_of(view));
    view.replaceAllUsesWith(ReadOp::create(builder, view.getLoc(), view.getType(),
                                           access.source.getDefiningOp<ReadOp>().getBuffer(),
                                           placement.offset, placement.steps)
                                .getResult());
  }
  for (mlir::Operation& op : llvm::make_early_inc_range(llvm::reverse(*kernel.getBody()))) {
    if (llvm::isa<ReadOp, ViewOp>(op) && op.use_empty()) op.erase();
  }
}

/// Returns by how many elements the accesses have moved.
Size move_to_start(mlir::Value buffer) {
  Shape lows;
  for (mlir::Operation* user : buffer.getUsers()) {
    auto read = llvm::dyn_cast<ReadOp>(user);
    lows.push_back((read ? extent_of(read) : extent_of(llvm::cast<WriteOp>(user))).low);
  }
  const Size start = std::ranges::min(lows, {}, &Size::current);
  if (!llvm::all_of(lows, [&](Size low) { return is_surely_at_most(start, low); })) return 0;
  const auto move = [&](auto op) { op.setOffset(op.getOffset() - start); };
  for (mlir::Operation* user : buffer.getUsers()) {
    auto read = llvm::dyn_cast<ReadOp>(user);
    read ? move(read) : move(llvm::cast<WriteOp>(user));
  }
  return start;
}

}  // namespace

void lift_offsets(FuncOp function, const Target& /*target*/) {
  for (KernelOp kernel : function.getOps<KernelOp>()) {
    if (llvm::isa<MoveOp>(kernel.getBody()->front()) || kernel.getStarts()) continue;
    fold_slices(kernel);
    Shape starts;
    for (const mlir::Value buffer : kernel.getBody()->getArguments())
      starts.push_back(buffer.use_empty() ? Size() : move_to_start(buffer));
    if (starts != Shape(starts.size())) kernel.setStarts(llvm::ArrayRef(starts));
  }
}

}  // namespace braze::passes
