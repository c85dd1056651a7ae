#include "ir/affine.h"

namespace braze::ir {
namespace {

using mlir::AffineExprKind;

std::optional<Index> from_affine(mlir::AffineExpr expr, llvm::ArrayRef<Size> symbols) {
  if (auto constant = llvm::dyn_cast<mlir::AffineConstantExpr>(expr))
    return Index(Size::from_word(constant.getValue()));
  if (auto dim = llvm::dyn_cast<mlir::AffineDimExpr>(expr)) return Index::dim(dim.getPosition());
  if (auto symbol = llvm::dyn_cast<mlir::AffineSymbolExpr>(expr))
    return symbol.getPosition() < symbols.size() ? std::optional<Index>(symbols[symbol.getPosition()])
                                                 : std::nullopt;
  const auto binary = llvm::cast<mlir::AffineBinaryOpExpr>(expr);
  const std::optional<Index> lhs = from_affine(binary.getLHS(), symbols);
  const std::optional<Index> rhs = from_affine(binary.getRHS(), symbols);
  if (!lhs || !rhs) return std::nullopt;
  if (expr.getKind() == AffineExprKind::Add) return *lhs + *rhs;
  if (!binary.getRHS().isSymbolicOrConstant()) return std::nullopt;
  const Size size = rhs->linear.offset;
  if (expr.getKind() == AffineExprKind::Mul) return *lhs * size;
  if (!lhs->is_linear() || size.hint() < 1) return std::nullopt;
  if (expr.getKind() == AffineExprKind::FloorDiv) return floor_div(*lhs, size);
  if (expr.getKind() == AffineExprKind::Mod) return modulo(*lhs, size);
  return std::nullopt;
}

}  // namespace

std::optional<IndexMap> from_affine(const Affine& affine) {
  IndexMap indices;
  for (const mlir::AffineExpr expr : affine.map.getResults()) {
    std::optional<Index> index =
        from_affine(expr, affine.symbols ? as_sizes(affine.symbols) : llvm::ArrayRef<Size>());
    if (!index) return std::nullopt;
    indices.push_back(std::move(*index));
  }
  return indices;
}

Affine to_affine(mlir::MLIRContext* context, size_t rank, const IndexMap& map) {
  Shape symbols;
  const auto of_size = [&](Size size) {
    if (size.is_constant()) return mlir::getAffineConstantExpr(size.word(), context);
    if (!llvm::is_contained(symbols, size)) symbols.push_back(size);
    return mlir::getAffineSymbolExpr(llvm::find(symbols, size) - symbols.begin(), context);
  };
  const auto of_form = [&](const Linear& form) {
    mlir::AffineExpr sum = of_size(0);
    for (const auto [dim, step] : llvm::enumerate(form.steps)) {
      if (step != 0) sum = sum + mlir::getAffineDimExpr(dim, context) * of_size(step);
    }
    return sum + of_size(form.offset);
  };
  llvm::SmallVector<mlir::AffineExpr> results;
  for (const Index& index : map) {
    mlir::AffineExpr sum = of_form(index.linear);
    for (const Quotient& q : index.quotients) {
      const mlir::AffineExpr numerator = of_form(q.numerator);
      const mlir::AffineExpr quotient = numerator.floorDiv(of_size(q.divisor));
      sum = sum + quotient * of_size(q.scale);
    }
    results.push_back(sum);
  }
  return {mlir::AffineMap::get(rank, symbols.size(), results, context),
          symbols.empty() ? nullptr : to_attribute(mlir::Builder(context), symbols)};
}

}  // namespace braze::ir
