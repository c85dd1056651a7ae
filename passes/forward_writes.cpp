// write(v, b); read(b) -> view(v). The frontend passes every value through memory; this recovers the graph.
#include "ir/access.h"
#include "passes/digits.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;

/// What is known of one buffer at the current op.
struct Contents {
  llvm::SmallVector<WriteOp> writes;
  llvm::SmallVector<ReadOp> reads;  ///< Since the last write.
};

mlir::Value known_value(ReadOp read, const Contents& contents) {
  for (ReadOp earlier : contents.reads) {
    if (earlier.getType() == read.getType() && earlier.getProperties() == read.getProperties())
      return earlier;
  }
  for (WriteOp write : llvm::reverse(contents.writes)) {
    if (!extent_of(write).overlaps(extent_of(read))) continue;
    const std::optional<IndexMap> map = locate(shape_of(read), placement_of(read), write);
    if (!map) return nullptr;
    mlir::OpBuilder builder(read);
    return create_view(builder, write.getValue(), shape_of(read), *map);
  }
  return nullptr;
}

}  // namespace

void forward_writes(FuncOp function, const Target& /*target*/) {
  llvm::DenseMap<mlir::Value, Contents> buffers;
  for (mlir::Operation& op : llvm::make_early_inc_range(function.front())) {
    if (auto write = llvm::dyn_cast<WriteOp>(op)) {
      Contents& contents = buffers[write.getBuffer()];
      contents.writes.push_back(write);
      contents.reads.clear();
    } else if (llvm::isa<CallOp, KernelOp>(op)) {
      for (mlir::OpOperand& buffer : op.getOpOperands()) {
        if (may_write(&op, buffer.getOperandNumber())) buffers.erase(buffer.get());
      }
    } else if (auto read = llvm::dyn_cast<ReadOp>(op)) {
      Contents& contents = buffers[read.getBuffer()];
      if (const mlir::Value value = known_value(read, contents)) {
        read.replaceAllUsesWith(value);
        read.erase();
      } else {
        contents.reads.push_back(read);
      }
    }
  }
}

}  // namespace braze::passes
