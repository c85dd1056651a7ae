// write(v, b); read(b) -> view(v). The frontend passes every value through memory; this recovers the graph.
#include "ir/access.h"
#include "passes/digits.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;

/// The position in the written value of each element that `read` loads, if one linear map gives it.
std::optional<IndexMap> locate(ReadOp read, WriteOp write) {
  const llvm::ArrayRef<Size> written_shape = shape_of(write.getValue());
  const Linear written = placement_of(write);
  const Linear wanted = placement_of(read);
  const std::optional<Dims> dims = nested_dims(written_shape, written);
  if (!dims || !is_surely_at_most(written.offset, wanted.offset)) return std::nullopt;

  IndexMap map(written_shape.size());
  const auto add_digits = [&](Size distance, const Index& unit) {
    for (const int64_t dim : *dims) map[dim] = map[dim] + unit * take_steps(distance, written.step(dim));
    return distance == 0;
  };
  if (!add_digits(wanted.offset - written.offset, 1)) return std::nullopt;
  for (int64_t dim = 0; dim < rank_of(read); ++dim) {
    if (shape_of(read)[dim] != 1 && !add_digits(wanted.step(dim), Index::dim(dim))) return std::nullopt;
  }
  for (const auto [index, size] : llvm::zip(map, written_shape)) {
    if (!Interval{0, size - 1}.contains(index.range(shape_of(read)))) return std::nullopt;
  }
  return map;
}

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
    const std::optional<IndexMap> map = locate(read, write);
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
