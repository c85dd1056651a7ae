#include "passes/layout/reshapes.h"

#include <llvm/ADT/TypeSwitch.h>

#include "passes/digits.h"

namespace braze::passes {
namespace {

using namespace ir;

/// A new order for the dims of a gapless buffer.
class Reordering {
 public:
  /// Both orders list the dims of `strides`, outermost first.
  Reordering(Size size, Sizes strides, const Dims& old_order, const Dims& new_order) {
    Shape counts(strides.size(), 1);
    for (const int64_t dim : old_order) counts[dim] = std::exchange(size, strides[dim]) / strides[dim];
    const Shape new_strides = dense_strides(counts, new_order);
    for (const int64_t dim : old_order) {
      // An access may walk two dims as one if they stay neighbours.
      const bool joins = !digits_.empty() && digits_.back().new_stride == new_strides[dim] * counts[dim];
      const Size outer = joins ? digits_.pop_back_val().count : 1;
      digits_.push_back({outer * counts[dim], strides[dim], new_strides[dim]});
    }
  }

  /// Null if the access steps across dims that part.
  std::optional<Linear> apply(Linear rest, Sizes shape) const {
    Index moved;
    for (const Digit& digit : digits_) {
      Linear position{take_steps(rest.offset, digit.stride)};
      for (Size& step : rest.steps) position.steps.push_back(take_steps(step, digit.stride));
      if (!Interval{0, digit.count - 1}.contains(position.range(shape))) return std::nullopt;
      moved = moved + Index(position) * digit.new_stride;
    }
    moved.linear.steps.resize(shape.size());
    return same_over(shape, Index(rest), 0) ? std::optional(moved.linear) : std::nullopt;
  }

 private:
  struct Digit {
    Size count;
    Size stride;
    Size new_stride;
  };
  llvm::SmallVector<Digit> digits_;
};

bool reorder(mlir::Value buffer, const Reordering& reordering) {
  std::vector<std::pair<mlir::Operation*, Linear>> placements;
  for (mlir::Operation* user : buffer.getUsers()) {
    auto read = llvm::dyn_cast<ReadOp>(user);
    std::optional<Linear> placement =
        read ? reordering.apply(placement_of(read), shape_of(read))
             : reordering.apply(placement_of(llvm::cast<WriteOp>(user)), shape_of(user->getOperand(0)));
    if (!placement) return false;
    placements.emplace_back(user, std::move(*placement));
  }
  for (const auto& [user, placement] : placements) {
    llvm::TypeSwitch<mlir::Operation*>(user).Case<ReadOp, WriteOp>([&](auto op) {
      op.setOffset(placement.offset);
      op.setStrides(placement.steps);
    });
  }
  return true;
}

/// Whether each stride divides the one before it, and so down from the buffer's size to one.
bool spans(Size size, Sizes strides, const Dims& order) {
  for (const int64_t dim : order) {
    if (strides[dim].hint() <= 0 || std::exchange(size, strides[dim]) % strides[dim] != 0) return false;
  }
  return size == 1;
}

}  // namespace

bool match_buffer_to_value(WriteOp write) {
  const mlir::Value buffer = write.getBuffer();
  const llvm::ArrayRef<Size> shape = shape_of(write.getValue());
  // An earlier read has passed its layout on.
  const auto may_move = [&](mlir::Operation* user) {
    return llvm::isa<WriteOp>(user) || (llvm::isa<ReadOp>(user) && write->isBeforeInBlock(user));
  };
  if (!buffer.getDefiningOp<AllocOp>() || !llvm::all_of(buffer.getUsers(), may_move)) return false;
  const auto order_of = [&](const Index& address) {
    Dims order = order_by_stride(address, shape);
    std::erase_if(order, [&](int64_t dim) { return shape[dim] == 1; });
    return order;
  };
  const Shape strides = write.getStrides().vec();
  const Dims old_order = order_of(Index(placement_of(write)));
  std::array<Dims, 2> orders = {old_order, order_of(access_of(write.getValue()).address)};
  if (old_order.empty() || orders[1].back() == old_order.back() ||
      !spans(size_of(buffer), strides, old_order))
    return false;
  // A reshape most likely goes on to a matmul over rows in eager's order, and a piece to a convolution.
  move_inward(orders[0], orders[1].back());
  if (size_of(buffer) != product(shape)) std::swap(orders[0], orders[1]);
  return llvm::any_of(orders, [&](const Dims& order) {
    return reorder(buffer, Reordering(size_of(buffer), strides, old_order, order));
  });
}

}  // namespace braze::passes
