// Rewrites that keep every bit of every value, then common subexpressions and dead code.
#include <mlir/IR/Dominance.h>
#include <mlir/Transforms/CSE.h>
#include <mlir/Transforms/GreedyPatternRewriteDriver.h>

#include "ir/access.h"
#include "ir/affine.h"
#include "ir/marks.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::failure;
using mlir::LogicalResult;
using mlir::PatternRewriter;
using mlir::Value;

LogicalResult replace(PatternRewriter& rewriter, mlir::Operation* op, Value value) {
  rewriter.replaceOp(op, value);
  return mlir::success();
}

/// A contraction needs its operands as views of small stored values, not as values of the whole loop nest.
bool feeds_contraction(ViewOp view) { return llvm::any_of(view->getUsers(), llvm::IsaPred<ContractOp>); }

/// Whether the map can run in the epilogue of a contraction, as long as no view comes between them.
bool follows_contraction(MapOp map, int depth = 4) {
  return llvm::any_of(map.getInputs(), [&](Value input) {
    auto producer = input.getDefiningOp<MapOp>();
    return input.getDefiningOp<ContractOp>() ||
           (producer && depth > 0 && follows_contraction(producer, depth - 1));
  });
}

// view(x, identity) -> x
LogicalResult drop_identity_view(ViewOp view, PatternRewriter& rewriter) {
  if (view.getType() != view.getSource().getType() || view.getDilation()) return failure();
  for (const auto [dim, index] : llvm::enumerate(map_of(view))) {
    if (!same_over(shape_of(view), index, Index::dim(static_cast<int64_t>(dim)))) return failure();
  }
  return replace(rewriter, view, view.getSource());
}

// view(x, fill) -> view(x), where no position lies outside
LogicalResult drop_unused_fill(ViewOp view, PatternRewriter& rewriter) {
  if (!view.getFillAttr() || !guards_of(view).empty()) return failure();
  return replace(rewriter, view, create_view(rewriter, view.getSource(), shape_of(view), map_of(view)));
}

/// Whether the view is a permutation, so that a position is inside it just when it is inside its source.
bool keeps_bounds(ViewOp view) {
  if (!is_strided(view) || size_of(view) != size_of(view.getSource()) ||
      rank_of(view) != rank_of(view.getSource())) {
    return false;
  }
  return view.getMap().isPermutation();
}

// view(view(x, f), g) -> view(x, f . g)
LogicalResult compose_views(ViewOp outer, PatternRewriter& rewriter) {
  auto inner = outer.getSource().getDefiningOp<ViewOp>();
  if (!inner || (outer.getFillAttr() && (outer.getDilation() || !keeps_bounds(inner)))) return failure();
  const std::optional<IndexMap> map = substitute(map_of(inner), map_of(outer));
  if (!map || (inner.getFillAttr() && !is_linear(map_of(outer)))) return failure();
  ViewOp padded = outer.getFillAttr() ? outer : inner;
  const auto [affine, symbols] = to_affine(outer.getContext(), rank_of(outer), *map);
  return replace(rewriter, outer,
                 ViewOp::create(rewriter, outer.getLoc(), outer.getType(), inner.getSource(), affine,
                                padded.getFillAttr(), padded.getDilationAttr(), symbols));
}

// view(constant) -> constant;  view(iota) -> iota
LogicalResult fold_view_of_generated(ViewOp view, PatternRewriter& rewriter) {
  if (view.getFillAttr() || feeds_contraction(view)) return failure();
  if (auto constant = view.getSource().getDefiningOp<ConstantOp>()) {
    return replace(rewriter, view,
                   create_constant(rewriter, view.getLoc(), shape_of(view), constant.getValue()));
  }
  auto iota = view.getSource().getDefiningOp<IotaOp>();
  const std::optional<Index> index = iota ? substitute(index_of(iota), map_of(view)) : std::nullopt;
  if (!index) return failure();
  return replace(rewriter, view, create_iota(rewriter, iota.getLoc(), view.getType(), *index));
}

// view(f(a, b)) -> f(view(a), view(b)), where that repeats no work: f can then fuse with the view's users
LogicalResult push_view_through_map(ViewOp view, PatternRewriter& rewriter) {
  auto map = view.getSource().getDefiningOp<MapOp>();
  if (!map || !is_strided(view) || feeds_contraction(view)) return failure();
  const bool no_repeats =
      map->hasOneUse() && size_of(view).hint() <= size_of(map).hint() && !follows_contraction(map);
  if (!no_repeats && !is_uniform(map)) return failure();
  llvm::SmallVector<Value> inputs;
  for (const Value input : map.getInputs()) {
    inputs.push_back(create_view(rewriter, input, shape_of(view), map_of(view)));
  }
  return replace(rewriter, view,
                 MapOp::create(rewriter, map.getLoc(), view.getType(), map.getKind(), inputs, nullptr));
}

// x * 1, 1 * x, x / 1 -> x;  fma(x, 1, y), fma(1, x, y) -> x + y
LogicalResult drop_unit_factor(MapOp map, PatternRewriter& rewriter) {
  const MapKind kind = map.getKind();
  if (kind != MapKind::Mul && kind != MapKind::Div && kind != MapKind::Fma) return failure();
  const mlir::OperandRange inputs = map.getInputs();
  Value other;
  if (is_number(inputs[1], 1)) other = inputs[0];
  if (is_number(inputs[0], 1) && kind != MapKind::Div) other = inputs[1];
  if (!other) return failure();
  if (kind == MapKind::Fma) other = create_map(rewriter, map.getLoc(), MapKind::Add, {other, inputs[2]});
  return replace(rewriter, map, other);
}

// narrow(widen(x)) -> x;  cast(x) -> x, for the type of x
LogicalResult drop_round_trip(MapOp map, PatternRewriter& rewriter) {
  if (map.getKind() != MapKind::Cast) return failure();
  Value input = map.getInputs()[0];
  auto inner = input.getDefiningOp<MapOp>();
  if (inner && inner.getKind() == MapKind::Cast && input.getType() != map.getType()) {
    const mlir::Type wide = element_of(input);
    const mlir::Type narrow = element_of(map);
    if (wide.isInteger() != narrow.isInteger() || bytes_of(wide) < bytes_of(narrow)) return failure();
    input = inner.getInputs()[0];
  }
  return input.getType() == map.getType() ? replace(rewriter, map, input) : failure();
}

// to_bf16(from_bf16(x)) -> x, and the same for f16
LogicalResult drop_half_round_trip(MapOp map, PatternRewriter& rewriter) {
  auto inner = map.getInputs()[0].getDefiningOp<MapOp>();
  if (!narrows(map.getKind()) || !inner || !widens(inner.getKind())) return failure();
  const bool same_format = (map.getKind() == MapKind::To_BF16) == (inner.getKind() == MapKind::From_BF16);
  return same_format ? replace(rewriter, map, inner.getInputs()[0]) : failure();
}

// reduce(x) -> view(x), over axes of one element
LogicalResult drop_trivial_reduce(ReduceOp reduce, PatternRewriter& rewriter) {
  if (size_of(reduce) != size_of(reduce.getInput())) return failure();
  IndexMap map;
  int64_t kept = 0;
  for (int64_t dim = 0; dim < rank_of(reduce.getInput()); ++dim) {
    map.push_back(llvm::is_contained(reduce.getAxes(), dim) ? Index() : Index::dim(kept++));
  }
  Value value = create_view(rewriter, reduce.getInput(), shape_of(reduce), map);
  if (reduce.getKind() == ReduceKind::Sum) {
    // A sum starts from +0, which turns -0 into +0.
    const Value zero =
        create_constant(rewriter, reduce.getLoc(), shape_of(value), number_attribute(element_of(value), 0));
    value = create_map(rewriter, reduce.getLoc(), MapKind::Add, {value, zero});
  }
  return replace(rewriter, reduce, value);
}

}  // namespace

void simplify(FuncOp function, const Target& /*target*/) {
  mlir::RewritePatternSet patterns(function.getContext());
  patterns.add(drop_identity_view, 3).add(drop_unused_fill, 3).add(compose_views, 2);
  patterns.add(fold_view_of_generated).add(push_view_through_map);
  patterns.add(drop_unit_factor)
      .add(drop_round_trip)
      .add(drop_half_round_trip)

      .add(drop_trivial_reduce);
  const mlir::FrozenRewritePatternSet frozen(std::move(patterns));
  mlir::GreedyRewriteConfig config;
  config.setUseTopDownTraversal(true).setRegionSimplificationLevel(mlir::GreedySimplifyRegionLevel::Disabled);
  // Stopping before the fixed point leaves valid IR.
  (void)mlir::applyPatternsGreedily(function, frozen, config);

  mlir::IRRewriter rewriter(function.getContext());
  mlir::DominanceInfo dominance(function);
  // Marks would tell equal ops apart.
  llvm::DenseMap<mlir::Operation*, mlir::Attribute> marks;
  for (mlir::Operation& op : function.front()) {
    if (const mlir::Attribute mark = op.removeAttr(kMarkAttribute)) marks[&op] = mark;
  }
  mlir::eliminateCommonSubExpressions(rewriter, dominance, function);
  for (mlir::Operation& op : function.front()) {
    if (const mlir::Attribute mark = marks.lookup(&op)) op.setAttr(kMarkAttribute, mark);
  }
}

}  // namespace braze::passes
