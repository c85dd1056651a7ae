// write(v, a); call(a); write(v, b); call(b) -> write(v, a); call(a); call(a). A convolution and its
// gradients take the same tensors. Library calls whose results nobody uses go too.
#include "ir/access.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;

bool is_only_for_libraries(WriteOp write) {
  return write.getBuffer().getDefiningOp<AllocOp>() &&
         llvm::all_of(write.getBuffer().getUses(), [&](mlir::OpOperand& use) {
           mlir::Operation* user = use.getOwner();
           return user == write || (user->hasAttr(kSettingsAttribute) &&
                                    !may_write(user, use.getOperandNumber()) && write->isBeforeInBlock(user));
         });
}

bool drop_unused_calls(FuncOp function) {
  bool has_dropped = false;
  for (CallOp call : llvm::make_early_inc_range(function.getOps<CallOp>())) {
    if (!call->hasAttr(kSettingsAttribute) || !call.getBuffers()[call.getWritten().front()].hasOneUse())
      continue;
    call.erase();
    has_dropped = true;
  }
  return has_dropped;
}

}  // namespace

void share_copies(FuncOp function, const Target& target) {
  while (drop_unused_calls(function)) remove_dead_writes(function, target);
  llvm::DenseMap<std::tuple<mlir::Value, mlir::Attribute, mlir::Attribute, mlir::Type>, mlir::Value> copies;
  for (WriteOp write : llvm::make_early_inc_range(function.getOps<WriteOp>())) {
    if (!is_only_for_libraries(write)) continue;
    const mlir::Value buffer = write.getBuffer();
    const auto [first, is_new] = copies.try_emplace(
        {write.getValue(), write.getOffsetAttr(), write.getStridesAttr(), buffer.getType()}, buffer);
    if (is_new) continue;
    write.erase();
    mlir::Value(buffer).replaceAllUsesWith(first->second);
  }
}

}  // namespace braze::passes
