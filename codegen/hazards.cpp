#include "codegen/hazards.h"

namespace braze::codegen {
namespace {

constexpr int64_t kArena = -1;
constexpr int64_t kWorkspace = -2;
constexpr size_t kMostStepsAhead = 16;

}  // namespace

bool Hazards::conflict(const Uses& a, const Uses& b) {
  return llvm::any_of(a, [&](const Use& own) {
    return llvm::any_of(b, [&](const Use& other) {
      return own.space == other.space && (own.writes || other.writes) && own.bytes.overlaps(other.bytes);
    });
  });
}

int64_t Hazards::add_step(mlir::Operation* first, bool uses_workspace) {
  if (llvm::isa<ir::CallOp>(first)) {
    recent_.clear();
    return 0;
  }
  Uses uses;
  if (uses_workspace) uses.push_back({kWorkspace, {}, true});
  for (mlir::Operation* kernel : ir::step_from(first)) {
    for (mlir::OpOperand& operand : kernel->getOpOperands()) {
      const bool writes = ir::may_write(kernel, operand.getOperandNumber());
      auto alloc = operand.get().getDefiningOp<ir::AllocOp>();
      if (!alloc) {
        uses.push_back({llvm::cast<mlir::BlockArgument>(operand.get()).getArgNumber(), {}, writes});
      } else if (!alloc.getPrepared() && !alloc.getPerThread()) {
        const ir::Size start = ir::offset_of(alloc);
        uses.push_back({kArena, {start, start + ir::allocated_bytes(alloc) - 1}, writes});
      }
    }
  }
  const int64_t free_steps =
      llvm::find_if(recent_, [&](const Uses& earlier) { return conflict(earlier, uses); }) - recent_.begin();
  recent_.push_front(std::move(uses));
  if (recent_.size() > kMostStepsAhead) recent_.pop_back();
  return free_steps;
}

}  // namespace braze::codegen
