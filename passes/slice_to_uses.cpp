// view(f(x), some rows) -> f(view(x, those rows)). A classifier that looks at one token then spares its last
// layer all others.
#include "ir/access.h"
#include "ir/marks.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

// Each round gets through one reshape that has stayed in memory.
constexpr int kMostRounds = 8;

/// Evenly spaced positions along one dim. A user's dim walks them, if there are several.
struct Range {
  Size first;
  Size step = 1;
  Size count = 1;

  bool operator==(const Range&) const = default;
};

/// What a view takes of each dim of its source, unless that is all of it or something irregular.
std::vector<std::optional<Range>> ranges_of(ViewOp view) {
  std::vector<std::optional<Range>> ranges;
  for (const auto [index, size] : llvm::zip(map_of(view), shape_of(view.getSource()))) {
    Range range{index.linear.offset};
    int moving = 0;
    for (const auto [dim, count] : llvm::enumerate(shape_of(view))) {
      const Size step = index.linear.step(static_cast<int64_t>(dim));
      if (count == 1 || step == 0) continue;
      range = {range.first, step, count};
      ++moving;
    }
    const bool is_part = moving <= 1 && range.step.hint() > 0 && range.count.hint() < size.hint();
    ranges.push_back(is_part ? std::optional(range) : std::nullopt);
  }
  return ranges;
}

/// The part of a value that all its users take.
struct Part {
  std::vector<std::optional<Range>> ranges;

  Shape shape_in(Value whole) const {
    Shape shape = shape_of(whole).vec();
    for (auto [size, range] : llvm::zip(shape, ranges)) size = range ? range->count : size;
    return shape;
  }

  /// For a value whose leading dims are those of the part's own.
  IndexMap position_in(Value whole) const {
    IndexMap map = identity_map(rank_of(whole));
    for (auto [index, range] : llvm::zip(map, ranges)) {
      if (range) index = index * (range->count == 1 ? 0 : range->step) + range->first;
    }
    return map;
  }
};

std::optional<Part> used_part(Value value) {
  if (value.use_empty()) return std::nullopt;
  std::optional<Part> part;
  for (Operation* user : value.getUsers()) {
    auto view = llvm::dyn_cast<ViewOp>(user);
    if (!view || !is_strided(view)) return std::nullopt;
    const std::vector<std::optional<Range>> ranges = ranges_of(view);
    if (!part) part = {ranges};
    for (auto [shared, own] : llvm::zip(part->ranges, ranges)) {
      if (shared != own) shared.reset();
    }
  }
  return part && 2 * product(part->shape_in(value)).hint() <= size_of(value).hint() ? part : std::nullopt;
}

/// One view, so that its source can see what is used.
Value slice(mlir::OpBuilder& builder, Value value, const Part& part) {
  auto view = value.getDefiningOp<ViewOp>();
  const std::optional<IndexMap> composed =
      view && is_strided(view) ? substitute(map_of(view), part.position_in(value)) : std::nullopt;
  return composed ? create_view(builder, view.getSource(), part.shape_in(value), *composed)
                  : create_view(builder, value, part.shape_in(value), part.position_in(value));
}

/// Makes the users of `value` take `smaller` instead.
void redirect(Value value, Value smaller, const Part& part) {
  for (Operation* user : llvm::to_vector(value.getUsers())) {
    auto view = llvm::cast<ViewOp>(user);
    IndexMap map = map_of(view);
    for (auto [index, range] : llvm::zip(map, part.ranges)) {
      if (!range) continue;
      Index own;
      for (const auto [dim, count] : llvm::enumerate(shape_of(view))) {
        if (count != 1 && index.depends_on(static_cast<int64_t>(dim)))
          own = Index::dim(static_cast<int64_t>(dim));
      }
      index = own;
    }
    mlir::OpBuilder builder(view);
    view.replaceAllUsesWith(create_view(builder, smaller, shape_of(view), map));
    view.erase();
  }
}

void shrink(Operation* op, const Part& part) {
  const Value value = op->getResult(0);
  mlir::OpBuilder builder(op);
  Operation* copy = builder.clone(*op);
  builder.setInsertionPoint(copy);
  copy->removeAttr(kMarkAttribute);
  copy->getResult(0).setType(tensor_type(part.shape_in(value), element_of(value)));
  if (auto read = llvm::dyn_cast<ReadOp>(copy)) {
    Linear placement =
        substitute(Index(placement_of(read)), part.position_in(value)).value_or(Index()).linear;
    placement.steps.resize(rank_of(value));
    read.setOffset(placement.offset);
    read.setStrides(placement.steps);
  } else {
    Part of_operands = part;
    if (auto reduce = llvm::dyn_cast<ReduceOp>(op)) {
      for (const int64_t axis : reduce.getAxes())
        of_operands.ranges.insert(of_operands.ranges.begin() + axis, std::nullopt);
    }
    for (mlir::OpOperand& operand : copy->getOpOperands())
      operand.set(slice(builder, operand.get(), of_operands));
  }
  redirect(value, copy->getResult(0), part);
}

/// Returns whether it has changed anything.
bool sweep(mlir::Block& block) {
  bool has_changed = false;
  for (Operation* op : llvm::to_vector(llvm::make_pointer_range(llvm::reverse(block)))) {
    auto read = llvm::dyn_cast<ReadOp>(op);
    const bool can_shrink =
        llvm::isa<MapOp, ReduceOp, ContractOp>(op) || (read && read.getBuffer().getDefiningOp() != nullptr);
    if (const std::optional<Part> part = can_shrink ? used_part(op->getResult(0)) : std::nullopt) {
      shrink(op, *part);
      has_changed = true;
    }
    if (mlir::isOpTriviallyDead(op)) op->erase();
  }
  return has_changed;
}

}  // namespace

void slice_to_uses(FuncOp function, const Target& target) {
  for (int round = 0; round < kMostRounds && sweep(function.front()); ++round) {
    forward_writes(function, target);
    remove_dead_writes(function, target);
    simplify(function, target);
  }
}

}  // namespace braze::passes
