// alloc -> alloc at an offset, such that buffers that are in use at the same time do not overlap.
#include "ir/ops.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;

// What a call beside the others uses stays its own for so many steps, which then need not wait for it.
constexpr int64_t kStepsBeside = 6;

/// Hands out the lowest gap that fits in every call, which tends to be memory that is still in cache.
class FirstFit {
 public:
  Size take(Size bytes) {
    Size offset;
    auto above = taken_.begin();
    for (; above != taken_.end() && !fits(offset, bytes, above->first); ++above) offset = above->second;
    taken_.emplace(above, offset, offset + bytes);
    return offset;
  }

  void give_back(Size offset) { taken_.erase(std::ranges::find(taken_, offset, &Range::first)); }

 private:
  using Range = std::pair<Size, Size>;

  static bool fits(Size offset, Size bytes, Size end) {
    // The first test spares most proofs.
    return offset != end && offset.current() + bytes.current() <= end.current() &&
           is_surely_at_most(offset + bytes, end);
  }

  std::vector<Range> taken_;
};

llvm::SmallVector<AllocOp> allocs_of(mlir::Operation& op) {
  llvm::SmallVector<AllocOp> allocs;
  for (const mlir::Value operand : op.getOperands()) {
    if (auto alloc = operand.getDefiningOp<AllocOp>()) allocs.push_back(alloc);
  }
  return allocs;
}

}  // namespace

void plan_memory(FuncOp function, const Target& /*target*/) {
  llvm::DenseMap<AllocOp, int64_t> uses_left;
  for (AllocOp alloc : function.getOps<AllocOp>()) {
    alloc.removeOffsetAttr();
    uses_left[alloc] = std::distance(alloc->use_begin(), alloc->use_end());
  }
  FirstFit shared;
  FirstFit per_thread;
  Size prepared_bytes;
  int64_t step = 0;
  llvm::DenseMap<AllocOp, int64_t> held_until;
  llvm::SmallVector<AllocOp> finished;
  for (mlir::Operation& op : function.front()) {
    const llvm::SmallVector<AllocOp> used = allocs_of(op);
    for (AllocOp alloc : used) {
      if (alloc.getOffsetAttr()) continue;
      const Size bytes = round_up(allocated_bytes(alloc) == 0 ? 1 : allocated_bytes(alloc), kBufferAlignment);
      FirstFit& region = alloc.getPerThread() ? per_thread : shared;
      alloc.setOffset(alloc.getPrepared() ? std::exchange(prepared_bytes, prepared_bytes + bytes)
                                          : region.take(bytes));
    }
    for (AllocOp alloc : used) {
      if (op.hasAttr(kBesideAttribute)) held_until[alloc] = step + kStepsBeside;
      if (--uses_left[alloc] > 0 || alloc.getPrepared()) continue;
      alloc.getPerThread() ? per_thread.give_back(offset_of(alloc)) : finished.push_back(alloc);
    }
    // Other blocks of a band, or of a launch, may still be at its first kernel.
    if (continues_step(op.getNextNode())) continue;
    for (AllocOp alloc : std::exchange(finished, {}))
      held_until.lookup(alloc) > step ? finished.push_back(alloc) : shared.give_back(offset_of(alloc));
    ++step;
  }
}

}  // namespace braze::passes
