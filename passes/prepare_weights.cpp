// kernel(steady, alloc) -> kernel(steady, alloc prepared) prepares, for packed weights and folded statistics.
#include "ir/access.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

// Enough for a number or two per channel.
constexpr int64_t kSmallBuffer = 8192;

/// Preparation rearranges weights. It does not remember the results of layers whose inputs happen to repeat.
bool is_elementwise(KernelOp kernel) {
  return !kernel.getConditional() && !kernel.getBand() && !has_symbols(kernel) &&
         llvm::none_of(*kernel.getBody(), llvm::IsaPred<ContractOp, ReduceOp, MoveOp, AttentionOp>);
}

bool writes(mlir::OpOperand& use) { return may_write(use.getOwner(), use.getOperandNumber()); }

bool updates(KernelOp kernel, mlir::OpOperand& use) {
  return llvm::any_of(kernel.getBody()->getArgument(use.getOperandNumber()).getUsers(),
                      llvm::IsaPred<ReadOp>);
}

/// Whether only kernels of the set write the buffer, and all of them before anything reads it.
bool is_made_by(Value buffer, const llvm::DenseSet<Operation*>& kernels) {
  Operation* last_writer = nullptr;
  for (mlir::OpOperand& use : buffer.getUses()) {
    if (!writes(use)) continue;
    Operation* writer = use.getOwner();
    if (!kernels.contains(writer) || updates(llvm::cast<KernelOp>(writer), use)) return false;
    if (last_writer == nullptr || last_writer->isBeforeInBlock(writer)) last_writer = writer;
  }
  return last_writer != nullptr && llvm::all_of(buffer.getUses(), [&](mlir::OpOperand& use) {
           return writes(use) || last_writer->isBeforeInBlock(use.getOwner());
         });
}

/// Drops kernels until all that the others use is steady, or made by them.
void close_over_buffers(FuncOp function, llvm::DenseSet<Operation*>& kernels) {
  const auto is_available = [&](Value buffer) {
    return buffer.getDefiningOp() != nullptr ? is_made_by(buffer, kernels) : is_steady(buffer);
  };
  for (size_t before = 0; before != kernels.size();) {
    before = kernels.size();
    for (KernelOp kernel : function.getOps<KernelOp>()) {
      if (kernels.contains(kernel) && !llvm::all_of(kernel.getBuffers(), is_available)) kernels.erase(kernel);
    }
  }
}

}  // namespace

void prepare_weights(FuncOp function, const Target& /*target*/) {
  llvm::DenseSet<Operation*> kernels;
  if (llvm::any_of(function.getArguments(), is_steady)) {
    for (const KernelOp kernel : llvm::make_filter_range(function.getOps<KernelOp>(), is_elementwise))
      kernels.insert(kernel);
  }
  close_over_buffers(function, kernels);

  // Layout assignment has marked the copies that are worth their memory. What they are made of goes with
  // them.
  llvm::DenseSet<Value> needed;
  const auto is_wanted = [&](mlir::OpOperand& use) {
    return writes(use) &&
           (is_steady(use.get()) || needed.contains(use.get()) || size_of(use.get()).hint() <= kSmallBuffer);
  };
  for (Operation& op : llvm::reverse(function.front())) {
    if (!kernels.contains(&op)) continue;
    if (llvm::any_of(op.getOpOperands(), is_wanted)) {
      needed.insert_range(op.getOperands());
    } else {
      kernels.erase(&op);
    }
  }
  close_over_buffers(function, kernels);

  for (AllocOp alloc : function.getOps<AllocOp>()) alloc.setPrepared(is_made_by(alloc, kernels));
  for (Operation* kernel : kernels) llvm::cast<KernelOp>(kernel).setPrepares(true);
}

}  // namespace braze::passes
