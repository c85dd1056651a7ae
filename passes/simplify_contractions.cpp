#include "ir/access.h"
#include "ir/marks.h"
#include "passes/layout/winograd_plan.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;

constexpr int64_t kFewResults = 16384;
constexpr int64_t kNarrow = 256;
constexpr int64_t kPieceTerms = 512;
constexpr int64_t kFewestPieces = 4;

/// Whether some position with `dim` at `at` might pass every guard.
bool may_be_inside(const Access& access, Shape loops, int64_t dim, int64_t at) {
  loops[dim] = 1;
  return llvm::all_of(access.guards, [&](const Guard& guard) {
    if (!guard.index.is_linear()) return true;
    const Index pinned = guard.index + Index(guard.index.linear.step(dim) * at);
    return pinned.range(loops).overlaps({0, guard.limit - guard.multiple});
  });
}

// contract over taps 0..2 -> contract over tap 1, when taps 0 and 2 only ever meet padding
void trim_dead_taps(ContractOp op) {
  const Access lhs = access_of(op.getLhs());
  if (lhs.guards.empty() || lhs.fill != number_attribute(element_of(op), 0)) return;
  const Shape full = shape_of(op.getLhs()).vec();
  Shape loops = full;
  IndexMap slice = identity_map(std::ssize(loops));
  for (int64_t dim = rank_of(op); dim < std::ssize(loops); ++dim) {
    if (!full[dim].is_constant()) continue;
    int64_t first = 0;
    int64_t last = full[dim].pinned() - 1;
    while (first < last && !may_be_inside(lhs, full, dim, first)) ++first;
    while (first < last && !may_be_inside(lhs, full, dim, last)) --last;
    loops[dim] = last - first + 1;
    slice[dim] = slice[dim] + first;
  }
  if (loops == full) return;
  mlir::OpBuilder builder(op);
  for (mlir::OpOperand& operand : op->getOpOperands())
    operand.set(create_view(builder, operand.get(), loops, slice));
}

/// A register tile pays only if both operands are reused, and there is something to sum.
bool suits_register_tiles(ContractOp op) {
  if (!can_resolve(op.getLhs()) || !can_resolve(op.getRhs())) return false;
  const llvm::ArrayRef<Size> loops = shape_of(op.getLhs());
  const Access lhs = access_of(op.getLhs());
  const Access rhs = access_of(op.getRhs());
  const int64_t lane = op.getChannels()[0];
  const auto reuses_rhs = [&](int64_t dim) { return dim != lane && loops[dim] != 1 && !rhs.depends_on(dim); };
  const bool pads_with_zero = lhs.guards.empty() || lhs.fill == number_attribute(element_of(op), 0);
  return product(loops) != size_of(op) && loops[lane] != 1 && !lhs.depends_on(lane) && rhs.is_strided() &&
         pads_with_zero && llvm::any_of(sequence(rank_of(op)), reuses_rhs);
}

// contract over k -> reduce(contract over pieces of k), for a long sum with few results, as in the weight
// gradient of a narrow layer. The pieces fit the cache, and give every thread work.
void split_long_sum(ContractOp op) {
  const int64_t kept = rank_of(op);
  Shape loops = shape_of(op.getLhs()).vec();
  const int64_t dim =
      std::find_if(loops.begin() + kept, loops.end(), [](Size size) { return size != 1; }) - loops.begin();
  const bool sums_images = op.getBatchAttr() && op.getBatchAttr().getInt() >= kept;
  if (!loops[dim].is_constant() || size_of(op).hint() > kFewResults ||
      std::ranges::max(hints(shape_of(op))) > kNarrow || (op.getBatchAttr() && !sums_images))
    return;
  const int64_t length = loops[dim].pinned();
  int64_t pieces = std::min(length, ceil_div((product(loops) / size_of(op)).hint(), kPieceTerms));
  const int64_t most = std::min(length, 2 * pieces);
  while (pieces <= most && length % pieces != 0) ++pieces;
  if (pieces > most || pieces < kFewestPieces) return;

  loops[dim] /= pieces;
  IndexMap position;
  for (int64_t d = 0; d < std::ssize(loops); ++d) position.push_back(Index::dim(d + 1));
  position[dim] = position[dim] + Index::dim(0) * loops[dim];
  loops.insert(loops.begin(), pieces);
  mlir::OpBuilder builder(op);
  auto partial = llvm::cast<ContractOp>(builder.clone(*op));
  for (mlir::OpOperand& operand : partial->getOpOperands()) {
    builder.setInsertionPoint(partial);
    operand.set(create_view(builder, operand.get(), loops, position));
  }
  partial.getResult().setType(tensor_type(llvm::ArrayRef(loops).take_front(kept + 1), element_of(op)));
  partial.setChannels(Dims{op.getChannels()[0] + 1, op.getChannels()[1] + 1});
  if (sums_images) partial.setBatch(op.getBatchAttr().getInt() + 1);
  builder.setInsertionPoint(op);
  const mlir::Value total = create_reduce(builder, op.getLoc(), ReduceKind::Sum, partial, Dims{0});
  partial->removeAttr(kMarkAttribute);
  pass_mark(op, total.getDefiningOp());
  op.replaceAllUsesWith(total);
  op.erase();
}

}  // namespace

// contract(a, b) -> reduce(a * b)
void expand_contraction(ContractOp op) {
  mlir::OpBuilder builder(op);
  Dims axes = sequence(rank_of(op.getLhs()));
  axes.erase(axes.begin(), axes.begin() + rank_of(op));
  const mlir::Value products = create_map(builder, op.getLoc(), MapKind::Mul, op->getOperands());
  op.replaceAllUsesWith(create_reduce(builder, op.getLoc(), ReduceKind::Sum, products, axes));
  op.erase();
}

void simplify_contractions(FuncOp function, const Target& target) {
  for (ContractOp op : llvm::make_early_inc_range(function.getOps<ContractOp>())) {
    // The passes so far have changed its operands.
    op->removeAttr(kConvolutionAttribute);
    if (can_resolve(op.getLhs())) trim_dead_taps(op);
    if (!suits_register_tiles(op)) {
      expand_contraction(op);
    } else if (!plan_winograd(op, target, /*keeps_ties=*/true)) {
      split_long_sum(op);
    }
  }
}

}  // namespace braze::passes
