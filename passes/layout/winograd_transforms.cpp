// The Toom-Cook construction: polynomials are evaluated at some points and at infinity, and interpolated
// again.
#include "passes/layout/winograd_transforms.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Value;
using Row = std::vector<double>;

/// The coefficients, lowest first, of the monic polynomial with these roots.
Row with_roots(const Row& roots, size_t size) {
  Row coefficients(size);
  coefficients[0] = 1;
  for (const double root : roots) {
    for (size_t i = size; i-- > 0;)
      coefficients[i] = (i > 0 ? coefficients[i - 1] : 0) - (root * coefficients[i]);
  }
  return coefficients;
}

Value weighted_sum(mlir::OpBuilder& builder, const Row& weights, llvm::function_ref<Value(size_t)> term) {
  const mlir::Location location = term(0).getLoc();
  const auto map = [&](MapKind kind, mlir::ValueRange inputs) {
    return create_map(builder, location, kind, inputs);
  };
  // Starting from a weight of one saves a product.
  const auto unit = static_cast<size_t>(std::ranges::find(weights, 1) - weights.begin());
  Value sum = unit < weights.size() ? term(unit) : nullptr;
  for (const auto [i, weight] : llvm::enumerate(weights)) {
    if (weight == 0 || i == unit) continue;
    const Value value = term(i);
    if (sum && std::abs(weight) == 1) {
      sum = map(weight > 0 ? MapKind::Add : MapKind::Sub, {sum, value});
      continue;
    }
    const Value factor =
        create_constant(builder, location, shape_of(value), number_attribute(element_of(value), weight));
    sum = sum ? map(MapKind::Fma, {value, factor, sum}) : map(MapKind::Mul, {value, factor});
  }
  return sum;
}

}  // namespace

WinogradTransforms::WinogradTransforms(int64_t tile) : output_(tile) {
  // Points on both sides of one round several times better than the usual 1 and 2.
  const Row points = tile == 2 ? Row{0, 1, -1} : Row{0, 0.625, -0.625, 1.5, -1.5};
  const size_t side = points.size() + 1;
  for (const double point : points) {
    Row others = points;
    std::erase(others, point);
    double scale = 1;
    for (const double other : others) scale /= point - other;
    input_.push_back(with_roots(others, side));
    filter_.push_back({scale, scale * point, scale * point * point});
    for (const auto [power, row] : llvm::enumerate(output_)) row.push_back(std::pow(point, power));
  }
  input_.push_back(with_roots(points, side));
  filter_.push_back({0, 0, 1});
  for (Row& row : output_) row.push_back(&row == &output_.back() ? 1 : 0);
}

WinogradTransforms::Square WinogradTransforms::apply(mlir::OpBuilder& builder, const Matrix& matrix,
                                                     const Square& square) {
  const size_t side = matrix.front().size();
  Square result;
  for (const Row& down : matrix) {
    Square row;
    for (size_t column = 0; column < side; ++column)
      row.push_back(weighted_sum(builder, down, [&](size_t i) { return square[(i * side) + column]; }));
    for (const Row& across : matrix)
      result.push_back(weighted_sum(builder, across, [&](size_t i) { return row[i]; }));
  }
  return result;
}

}  // namespace braze::passes
