// write(a, b); write(c, b) -> write(c, b), and likewise for a last write to a buffer that is not kept.
#include "ir/access.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;

/// What happens to one buffer after the current op.
struct Future {
  bool opaque_use = false;
  llvm::SmallVector<Interval> reads;
  llvm::SmallVector<WriteOp> overwrites;  ///< With no read of their elements before them.
};

bool is_gapless(WriteOp write) {
  const llvm::ArrayRef<Size> shape = shape_of(write.getValue());
  const Index address(placement_of(write));
  return same_over(
      shape, address,
      Index(Linear{address.linear.offset, dense_strides(shape, order_by_stride(address, shape))}));
}

bool covers(WriteOp later, WriteOp earlier) {
  const llvm::ArrayRef<Size> shape = shape_of(earlier.getValue());
  if (shape == shape_of(later.getValue()) &&
      same_over(shape, Index(placement_of(later)), Index(placement_of(earlier)))) {
    return true;
  }
  return extent_of(later).contains(extent_of(earlier)) && is_gapless(later);
}

bool is_dead(WriteOp write, const Future& future) {
  if (llvm::any_of(future.overwrites, [&](WriteOp later) { return covers(later, write); })) return true;
  const Interval extent = extent_of(write);
  return !is_kept(write.getBuffer()) && !future.opaque_use &&
         llvm::none_of(future.reads, [&](const Interval& read) { return read.overlaps(extent); });
}

}  // namespace

void remove_dead_writes(FuncOp function, const Target& /*target*/) {
  llvm::DenseMap<mlir::Value, Future> buffers;
  llvm::SmallVector<mlir::Value> kept_and_written;
  for (mlir::Operation& op : llvm::make_early_inc_range(llvm::reverse(function.front()))) {
    if (mlir::isOpTriviallyDead(&op)) {
      op.erase();
    } else if (auto write = llvm::dyn_cast<WriteOp>(op)) {
      Future& future = buffers[write.getBuffer()];
      if (is_dead(write, future)) {
        write.erase();
      } else {
        future.overwrites.push_back(write);
        if (is_kept(write.getBuffer())) kept_and_written.push_back(write.getBuffer());
      }
    } else if (auto read = llvm::dyn_cast<ReadOp>(op)) {
      Future& future = buffers[read.getBuffer()];
      future.reads.push_back(extent_of(read));
      llvm::erase_if(future.overwrites,
                     [&](WriteOp w) { return extent_of(w).overlaps(future.reads.back()); });
    } else if (llvm::isa<CallOp, KernelOp>(op)) {
      for (const mlir::Value buffer : op.getOperands()) buffers[buffer] = {.opaque_use = true};
      // If a call fails, the caller sees the writes before it.
      for (const mlir::Value buffer : std::exchange(kept_and_written, {})) buffers[buffer].overwrites.clear();
    }
  }
}

}  // namespace braze::passes
