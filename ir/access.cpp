#include "ir/access.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace braze::ir {
namespace {

Dims dilation_of(ViewOp view) {
  const auto dilation = view.getDilation();
  return dilation ? dilation->vec() : Dims(rank_of(view.getSource()), 1);
}

/// Dims of one element are pinned to zero, so that they never make an access look irregular.
IndexMap pinned_map(ViewOp view) {
  IndexMap position = identity_map(rank_of(view));
  for (const auto [index, size] : llvm::zip(position, shape_of(view))) {
    if (size == 1) index = 0;
  }
  return substitute(map_of(view), position).value_or(IndexMap());
}

Index compose(const Index& index, const IndexMap& map) {
  std::optional<Index> composed = substitute(index, map);
  if (!composed) throw std::logic_error("access_of() on a value that can_resolve() rejects");
  return std::move(*composed);
}

bool is_uniform_within(mlir::Value value, int depth) {
  if (value.getDefiningOp<ConstantOp>()) return true;
  if (auto iota = value.getDefiningOp<IotaOp>())
    return iota.getSymbols() && iota.getMap().getResult(0).isSymbolicOrConstant();
  if (value.getDefiningOp<ReadOp>()) return size_of(value) == 1;
  if (auto view = value.getDefiningOp<ViewOp>()) {
    return !view.getFillAttr() && is_uniform_within(view.getSource(), depth);
  }
  auto map = value.getDefiningOp<MapOp>();
  return map && depth > 0 && llvm::all_of(map.getInputs(), [&](mlir::Value input) {
           return is_uniform_within(input, depth - 1);
         });
}

bool is_marked(mlir::BlockArgument argument, llvm::StringRef attribute) {
  auto function = llvm::cast<mlir::func::FuncOp>(argument.getOwner()->getParentOp());
  return function.getArgAttr(argument.getArgNumber(), attribute) != nullptr;
}

bool is_steady_within(mlir::Value value, int depth) {
  value = behind_views(value);
  if (auto argument = llvm::dyn_cast<mlir::BlockArgument>(value))
    return is_marked(argument, kSteadyAttribute);
  if (auto alloc = value.getDefiningOp<AllocOp>()) return alloc.getPrepared();
  if (auto read = value.getDefiningOp<ReadOp>())
    return !has_symbols(read) && is_steady_within(read.getBuffer(), depth);
  return llvm::isa<MapOp, ConstantOp>(value.getDefiningOp()) && depth > 0 &&
         llvm::all_of(value.getDefiningOp()->getOperands(),
                      [&](mlir::Value input) { return is_steady_within(input, depth - 1); });
}

}  // namespace

bool Access::is_irregular_along(int64_t dim) const {
  return address.divides(dim) ||
         llvm::any_of(guards, [&](const Guard& g) { return g.index.depends_on(dim); });
}

void Access::list_forms(std::vector<Linear>& forms) const {
  ir::list_forms(address, forms);
  for (const Guard& guard : guards) ir::list_forms(guard.index, forms);
}

bool is_strided(ViewOp view) { return !view.getFillAttr() && is_linear(map_of(view)); }

mlir::Value behind_views(mlir::Value value) {
  while (auto view = value.getDefiningOp<ViewOp>()) value = view.getSource();
  return value;
}

Linear placement_of(mlir::Value value) {
  mlir::Operation* op = value.getDefiningOp();
  if (op == nullptr) return {0, dense_strides(shape_of(value))};
  if (auto read = llvm::dyn_cast<ReadOp>(op)) return {read.getOffset(), read.getStrides().vec()};
  if (const auto order = op->getAttrOfType<mlir::DenseI64ArrayAttr>("order")) {
    return {0, dense_strides(shape_of(value), order.asArrayRef())};
  }
  return {0, dense_strides(shape_of(value))};
}

Linear placement_of(WriteOp write) { return {write.getOffset(), write.getStrides().vec()}; }

Linear placement_in_loops(WriteOp write) {
  Linear placement = placement_of(write);
  if (auto reduce = write.getValue().getDefiningOp<ReduceOp>()) {
    for (const int64_t axis : reduce.getAxes()) placement.steps.insert(placement.steps.begin() + axis, 0);
  }
  return placement;
}

bool is_kept(mlir::Value buffer) {
  auto argument = llvm::dyn_cast<mlir::BlockArgument>(buffer);
  return argument && !is_marked(argument, kScratchAttribute);
}

bool is_steady(mlir::Value value) { return is_steady_within(value, /*depth=*/5); }

bool is_uniform(mlir::Value value) { return is_uniform_within(value, /*depth=*/4); }

std::vector<Guard> guards_of(ViewOp view) {
  std::vector<Guard> guards;
  if (!view.getFillAttr()) return guards;
  const IndexMap map = pinned_map(view);
  const Dims dilation = dilation_of(view);
  for (const auto [index, size, gap] : llvm::zip(map, shape_of(view.getSource()), dilation)) {
    const Size limit = size * gap;
    if (gap > 1 || !Interval{0, limit - 1}.contains(index.range(shape_of(view)))) {
      guards.push_back({index, limit, gap});
    }
  }
  return guards;
}

bool can_resolve(mlir::Value value) {
  int irregular_views = 0;
  for (auto view = value.getDefiningOp<ViewOp>(); view; view = view.getSource().getDefiningOp<ViewOp>()) {
    irregular_views += is_strided(view) ? 0 : 1;
  }
  return irregular_views <= 1;
}

Access access_of(mlir::Value value) {
  auto view = value.getDefiningOp<ViewOp>();
  if (!view) {
    Linear placement = placement_of(value);
    for (const auto [stride, size] : llvm::zip(placement.steps, shape_of(value))) {
      if (size == 1) stride = 0;
    }
    return {value, Index(std::move(placement))};
  }
  Access access = access_of(view.getSource());
  IndexMap map = pinned_map(view);
  const Dims dilation = dilation_of(view);
  for (const auto [index, gap] : llvm::zip(map, dilation)) index = floor_div(index, gap);
  access.address = compose(access.address, map);
  for (Guard& guard : access.guards) guard.index = compose(guard.index, map);
  if (view.getFillAttr()) {
    access.guards = guards_of(view);
    access.fill = view.getFillAttr();
  }
  return access;
}

int64_t elements_reached(mlir::Value value) {
  const Access access = access_of(value);
  int64_t elements = 1;
  for (int64_t dim = 0; dim < rank_of(value); ++dim) {
    if (access.depends_on(dim)) elements *= shape_of(value)[dim].hint();
  }
  return elements;
}

Dims order_by_stride(const Index& address, Sizes shape) {
  const auto reach = [&](int64_t dim) {
    int64_t stride = std::abs(address.linear.step(dim).current());
    for (const Quotient& q : address.quotients)
      stride += std::abs(q.scale.current() * q.numerator.step(dim).current());
    return stride == 0 || shape[dim] == 1 ? std::numeric_limits<int64_t>::max() : stride;
  };
  Dims order = sequence(std::ssize(shape));
  std::ranges::sort(order, {}, [&](int64_t dim) { return std::pair(-reach(dim), dim); });
  return order;
}

ReadOp materialize(mlir::OpBuilder& builder, mlir::Value value, Ints order) {
  const Shape strides = dense_strides(shape_of(value), order);
  const mlir::Value buffer = create_alloc(builder, value.getLoc(), element_of(value), size_of(value));
  WriteOp::create(builder, value.getLoc(), value, buffer, 0, strides);
  return ReadOp::create(builder, value.getLoc(), value.getType(), buffer, 0, strides);
}

}  // namespace braze::ir
