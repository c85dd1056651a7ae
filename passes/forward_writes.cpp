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

// write(constant, b); write(v, a slice of b); read(b) -> view(v, padded with the constant), as in the
// gradient of a slice. Only maps take such a view as it is, and only whole rows are cheap to test.
mlir::Value padded_slice(ReadOp read, WriteOp slice, WriteOp fill) {
  auto constant = behind_views(fill.getValue()).getDefiningOp<ConstantOp>();
  const llvm::ArrayRef<Size> shape = shape_of(read);
  const llvm::ArrayRef<Size> part = shape_of(slice.getValue());
  if (!constant || !can_resolve(fill.getValue()) || !access_of(fill.getValue()).is_strided() ||
      shape.empty() || !are_constant(shape) || !are_constant(part) ||
      !llvm::all_of(read->getUsers(), llvm::IsaPred<MapOp>) || !locate(shape, placement_of(read), fill))
    return nullptr;
  const std::optional<IndexMap> place = locate(part, placement_of(slice), shape, placement_of(read));
  if (!place) return nullptr;
  // The slice with the read's dims.
  Shape aligned(shape.size(), 1);
  IndexMap to_slice(part.size());
  IndexMap to_aligned = identity_map(std::ssize(shape));
  for (const auto [dim, index] : llvm::enumerate(*place)) {
    to_aligned[dim] = to_aligned[dim] - index.linear.offset;
    for (const int64_t own : sequence(std::ssize(part))) {
      if (part[own] == 1 || !index.depends_on(own)) continue;
      if (index.linear.step(own) != 1 || aligned[dim] != 1 || !to_slice[own].linear.steps.empty())
        return nullptr;
      aligned[dim] = part[own];
      to_slice[own] = Index::dim(static_cast<int64_t>(dim));
    }
  }
  const int64_t inner = order_by_stride(Index(placement_of(read)), shape).back();
  if (product(aligned) != product(part) || aligned[inner] != shape[inner]) return nullptr;
  mlir::OpBuilder builder(read);
  auto padded =
      create_view(builder, create_view(builder, slice.getValue(), aligned, to_slice), shape, to_aligned)
          .getDefiningOp<ViewOp>();
  padded.setFillAttr(constant.getValue());
  return padded;
}

mlir::Value known_value(ReadOp read, const Contents& contents) {
  for (ReadOp earlier : contents.reads) {
    if (earlier.getType() == read.getType() && earlier.getProperties() == read.getProperties())
      return earlier;
  }
  WriteOp slice;
  for (WriteOp write : llvm::reverse(contents.writes)) {
    if (!extent_of(write).overlaps(extent_of(read))) continue;
    if (slice) return padded_slice(read, slice, write);
    mlir::OpBuilder builder(read);
    if (const std::optional<IndexMap> map = locate(shape_of(read), placement_of(read), write))
      return create_view(builder, write.getValue(), shape_of(read), *map);
    slice = write;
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
