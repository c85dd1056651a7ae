// The Toom-Cook construction: polynomials are evaluated at some points and at infinity, and interpolated
// again.
#include "passes/layout/winograd_transforms.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::OpBuilder;
using mlir::Value;
using Row = std::vector<double>;
using Line = WinogradTransforms::Rectangle;

Row points_for(int64_t side) {
  if (side == 4) return {0, 1, -1};
  // Points on both sides of one round several times better than the usual 1 and 2.
  if (side == 6) return {0, 0.625, -0.625, 1.5, -1.5};
  return {0, 0.5, -0.5, 1, -1, 2, -2};
}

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

Row powers(double point, int64_t count, double scale = 1) {
  Row row;
  for (int64_t power = 0; power < count; ++power) row.push_back(scale * std::pow(point, power));
  return row;
}

Row at_infinity(int64_t count) {
  Row row(count);
  row.back() = 1;
  return row;
}

Value apply(OpBuilder& builder, MapKind kind, mlir::ValueRange inputs) {
  return create_map(builder, inputs.front().getLoc(), kind, inputs);
}

Value weighted_sum(OpBuilder& builder, const Row& weights, const Line& terms) {
  // Starting from a weight of one saves a product.
  const auto unit = static_cast<size_t>(std::ranges::find(weights, 1) - weights.begin());
  Value sum = unit < weights.size() ? terms[unit] : nullptr;
  for (const auto [i, weight, value] : llvm::enumerate(weights, terms)) {
    if (weight == 0 || i == unit) continue;
    if (sum && std::abs(weight) == 1) {
      sum = apply(builder, weight > 0 ? MapKind::Add : MapKind::Sub, {sum, value});
      continue;
    }
    const Value factor = create_constant(builder, value.getLoc(), shape_of(value),
                                         number_attribute(element_of(value), weight));
    sum = sum ? apply(builder, MapKind::Fma, {value, factor, sum})
              : apply(builder, MapKind::Mul, {value, factor});
  }
  return sum;
}

/// Opposite points share the sums of the even and of the odd powers.
Line evaluate(OpBuilder& builder, const std::vector<Row>& matrix, const Line& line) {
  Line planes = {weighted_sum(builder, matrix.front(), line)};
  for (size_t point = 1; point + 1 < matrix.size(); point += 2) {
    std::array<Row, 2> halves = {matrix[point], matrix[point]};
    for (size_t power = 0; power < line.size(); ++power) halves[1 - (power % 2)][power] = 0;
    const Line sums = {weighted_sum(builder, halves[0], line), weighted_sum(builder, halves[1], line)};
    planes.append({apply(builder, MapKind::Add, sums), apply(builder, MapKind::Sub, sums)});
  }
  if (matrix.size() > 1) planes.push_back(weighted_sum(builder, matrix.back(), line));
  return planes;
}

/// Its transpose. Even powers need only the sums of opposite points, and odd ones their differences.
Line combine(OpBuilder& builder, const std::vector<Row>& matrix, Line planes) {
  for (size_t point = 1; point + 1 < planes.size(); point += 2) {
    const Line pair = {planes[point], planes[point + 1]};
    planes[point] = apply(builder, MapKind::Add, pair);
    planes[point + 1] = apply(builder, MapKind::Sub, pair);
  }
  Line line;
  for (size_t power = 0; power < matrix.front().size(); ++power) {
    Row weights(planes.size());
    weights.front() = matrix.front()[power];
    weights.back() = matrix.back()[power];
    for (size_t point = 1; point + 1 < planes.size(); point += 2)
      weights[point + (power % 2)] = matrix[point][power];
    line.push_back(weighted_sum(builder, weights, planes));
  }
  return line;
}

/// Transforms the columns of a rectangle of `width`, and then the rows.
Line along_both(const Line& values, size_t width,
                llvm::function_ref<Line(size_t dim, const Line&)> transform) {
  std::vector<Line> columns(width);
  for (const auto [i, value] : llvm::enumerate(values)) columns[i % width].push_back(value);
  for (Line& column : columns) column = transform(0, column);
  Line result;
  for (size_t row = 0; row < columns.front().size(); ++row)
    result.append(
        transform(1, llvm::map_to_vector(columns, [&](const Line& column) { return column[row]; })));
  return result;
}

}  // namespace

WinogradTransforms::WinogradTransforms(std::array<int64_t, 2> tile, std::array<int64_t, 2> taps) {
  for (const size_t dim : {0, 1}) {
    auto& [input, filter, output] = matrices_[dim];
    if (tile[dim] == 1) {
      input = filter = output = {{1}};
      continue;
    }
    const int64_t side = tile[dim] + taps[dim] - 1;
    const Row points = points_for(side);
    for (const double point : points) {
      Row others = points;
      std::erase(others, point);
      double scale = 1;
      for (const double other : others) scale /= point - other;
      input.push_back(with_roots(others, side));
      filter.push_back(powers(point, taps[dim], scale));
      output.push_back(powers(point, tile[dim]));
    }
    input.push_back(with_roots(points, side));
    filter.push_back(at_infinity(taps[dim]));
    output.push_back(at_infinity(tile[dim]));
  }
}

Line WinogradTransforms::to_planes(OpBuilder& builder, Of tensor, const Rectangle& values) const {
  return along_both(values, side(tensor, 1), [&](size_t dim, const Line& line) {
    return evaluate(builder, matrix(tensor, dim), line);
  });
}

Line WinogradTransforms::from_planes(OpBuilder& builder, Of tensor, const Rectangle& planes) const {
  return along_both(planes, side(Of::Input, 1), [&](size_t dim, const Line& line) {
    return combine(builder, matrix(tensor, dim), line);
  });
}

}  // namespace braze::passes
