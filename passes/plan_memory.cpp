// alloc -> alloc at an offset, such that buffers that are in use at the same time do not overlap.
#include <map>

#include "ir/ops.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;

/// Hands out the lowest gap that fits, which tends to be memory that is still in cache.
class FirstFit {
 public:
  int64_t take(int64_t bytes) {
    int64_t offset = 0;
    for (const auto& [begin, end] : taken_) {
      if (begin - offset >= bytes) break;
      offset = end;
    }
    taken_[offset] = offset + bytes;
    return offset;
  }

  void give_back(int64_t offset) { taken_.erase(offset); }

 private:
  std::map<int64_t, int64_t> taken_;
};

}  // namespace

void plan_memory(FuncOp function, const Target& /*target*/) {
  llvm::DenseMap<AllocOp, int64_t> uses_left;
  for (AllocOp alloc : function.getOps<AllocOp>()) {
    alloc.removeOffsetAttr();
    uses_left[alloc] = std::distance(alloc->use_begin(), alloc->use_end());
  }
  FirstFit shared;
  FirstFit per_thread;
  int64_t prepared_bytes = 0;
  llvm::SmallVector<AllocOp> finished;
  for (mlir::Operation& op : function.front()) {
    llvm::SmallVector<AllocOp> used;
    for (const mlir::Value operand : op.getOperands()) {
      if (auto alloc = operand.getDefiningOp<AllocOp>()) used.push_back(alloc);
    }
    for (AllocOp alloc : used) {
      if (alloc.getOffsetAttr()) continue;
      const int64_t bytes = round_up(std::max<int64_t>(1, allocated_bytes(alloc)), kBufferAlignment);
      FirstFit& region = alloc.getPerThread() ? per_thread : shared;
      alloc.setOffset(alloc.getPrepared() ? std::exchange(prepared_bytes, prepared_bytes + bytes)
                                          : region.take(bytes));
    }
    for (AllocOp alloc : used) {
      if (--uses_left[alloc] > 0 || alloc.getPrepared()) continue;
      alloc.getPerThread() ? per_thread.give_back(alloc.getOffsetAttr().getInt()) : finished.push_back(alloc);
    }
    // Other blocks of a band, or of a launch, may still be at its first kernel.
    if (continues_step(op.getNextNode())) continue;
    for (AllocOp alloc : std::exchange(finished, {})) shared.give_back(alloc.getOffsetAttr().getInt());
  }
}

}  // namespace braze::passes
