// call(t); write(read(t), argument) -> call(argument). A weight's gradient then needs no copy.
#include "passes/gpu/library_calls.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

bool is_result_of_library(Value buffer) {
  return buffer.getDefiningOp<AllocOp>() && llvm::any_of(buffer.getUses(), [](mlir::OpOperand& use) {
           return use.getOwner()->hasAttr(kSettingsAttribute) &&
                  may_write(use.getOwner(), use.getOperandNumber());
         });
}

/// Only reads may follow the write, or the call for its own buffer.
bool can_merge(WriteOp write, Value source, FuncOp function) {
  auto argument = llvm::dyn_cast<mlir::BlockArgument>(write.getBuffer());
  if (!argument || argument.getType() != source.getType() || size_of(write.getValue()) != size_of(source) ||
      function.getArgAttr(argument.getArgNumber(), kMisalignedAttribute))
    return false;
  const auto writers = llvm::count_if(source.getUses(), [](mlir::OpOperand& use) {
    Operation* user = use.getOwner();
    return llvm::isa<WriteOp>(user) || (!llvm::isa<ReadOp>(user) && may_write(user, use.getOperandNumber()));
  });
  return writers == 1 && llvm::all_of(argument.getUsers(), [&](Operation* user) {
           return user == write || (llvm::isa<ReadOp>(user) && write->isBeforeInBlock(user));
         });
}

}  // namespace

void write_in_place(FuncOp function, const Target& /*target*/) {
  for (WriteOp write : llvm::make_early_inc_range(function.getOps<WriteOp>())) {
    ReadOp read = lasting_read(write.getValue(), write);
    if (!read || !is_result_of_library(read.getBuffer()) || !can_merge(write, read.getBuffer(), function) ||
        !same_over(shape_of(write.getValue()), access_of(write.getValue()).address,
                   Index(placement_of(write))))
      continue;
    Value(read.getBuffer()).replaceAllUsesWith(write.getBuffer());
    write.erase();
  }
}

}  // namespace braze::passes
