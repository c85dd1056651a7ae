#pragma once

#include "ir/ops.h"

// Winograd's algorithm. Transformed, a tile of the input and a filter are multiplied element by element, and
// a third transform gives a tile of the output. With the last two transposed, it gives the filter's gradient.
namespace braze::passes {

class WinogradTransforms {
 public:
  /// A rectangle of values, row by row.
  using Rectangle = llvm::SmallVector<mlir::Value>;
  enum class Of : uint8_t { Input, Filter, Output };

  /// Along each dim, a tile of the output and the taps add up to 5, 7 or 9. A tile of 1 is not transformed.
  WinogradTransforms(std::array<int64_t, 2> tile, std::array<int64_t, 2> taps);

  /// The side of the rectangle that is transformed.
  int64_t side(Of tensor, size_t dim) const { return std::ssize(matrix(tensor, dim).front()); }
  int64_t planes() const { return side(Of::Input, 0) * side(Of::Input, 1); }

  Rectangle to_planes(mlir::OpBuilder& builder, Of tensor, const Rectangle& values) const;
  Rectangle from_planes(mlir::OpBuilder& builder, Of tensor, const Rectangle& planes) const;

 private:
  /// It has a row for each point: zero, then pairs of opposite ones, then infinity.
  using Matrix = std::vector<std::vector<double>>;
  const Matrix& matrix(Of tensor, size_t dim) const { return matrices_[dim][static_cast<size_t>(tensor)]; }

  std::array<std::array<Matrix, 3>, 2> matrices_;
};

}  // namespace braze::passes
