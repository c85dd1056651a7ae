#include "passes/layout/reshapes.h"

#include "passes/digits.h"

namespace braze::passes {
namespace {

using namespace ir;

/// Views a buffer as [outer, count, stride] and swaps the last two dims. Null if an access steps across them.
std::optional<Linear> transposed(const Linear& placement, Sizes shape, Size count, Size stride) {
  Linear within = placement;
  Linear across;
  Linear outer;
  const auto split = [&](Size& distance, Size& of_across, Size& of_outer) {
    of_outer = take_steps(distance, stride * count) * stride * count;
    of_across = take_steps(distance, stride);
  };
  split(within.offset, across.offset, outer.offset);
  for (Size& step : within.steps) split(step, across.steps.emplace_back(), outer.steps.emplace_back());
  if (!Interval{0, stride - 1}.contains(within.range(shape)) ||
      !Interval{0, count - 1}.contains(across.range(shape))) {
    return std::nullopt;
  }
  return (Index(outer) + Index(within) * count + Index(across)).linear;
}

template <typename Op>
void place(Op op, const Linear& placement) {
  op.setOffset(placement.offset);
  op.setStrides(placement.steps);
}

}  // namespace

void match_buffer_to_value(WriteOp write) {
  const mlir::Value buffer = write.getBuffer();
  const llvm::ArrayRef<Size> shape = shape_of(write.getValue());
  if (!buffer.getDefiningOp<AllocOp>() || shape.empty() || size_of(buffer) != product(shape)) return;
  const int64_t inner = order_by_stride(access_of(write.getValue()).address, shape).back();
  const Size count = shape[inner];
  const Size stride = write.getStrides()[inner];
  if (stride.hint() <= 1 || size_of(buffer) % (count * stride) != 0) return;

  const std::optional<Linear> written = transposed(placement_of(write), shape, count, stride);
  std::vector<std::pair<ReadOp, Linear>> reads;
  for (mlir::Operation* user : buffer.getUsers()) {
    if (user == write) continue;
    auto read = llvm::dyn_cast<ReadOp>(user);
    if (!read || read->isBeforeInBlock(write)) return;
    std::optional<Linear> placement = transposed(placement_of(read), shape_of(read), count, stride);
    if (!placement) return;
    reads.emplace_back(read, std::move(*placement));
  }
  if (!written) return;
  place(write, *written);
  for (const auto& [read, placement] : reads) place(read, placement);
}

}  // namespace braze::passes
