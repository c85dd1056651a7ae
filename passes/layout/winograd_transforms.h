#pragma once

#include "ir/ops.h"

// Winograd's algorithm for 3x3 filters. Transformed, a tile of the input and a filter are multiplied element
// by element, and a third transform gives a tile of the output.
namespace braze::passes {

class WinogradTransforms {
 public:
  static constexpr int64_t kTaps = 3;
  /// A square of values, row by row.
  using Square = llvm::SmallVector<mlir::Value>;

  /// Output tiles have sides of 2 or 4.
  explicit WinogradTransforms(int64_t tile);

  Square of_input(mlir::OpBuilder& builder, const Square& tile) const { return apply(builder, input_, tile); }
  Square of_filter(mlir::OpBuilder& builder, const Square& taps) const {
    return apply(builder, filter_, taps);
  }
  Square of_products(mlir::OpBuilder& builder, const Square& sums) const {
    return apply(builder, output_, sums);
  }

 private:
  using Matrix = std::vector<std::vector<double>>;
  /// matrix * square * transposed matrix
  static Square apply(mlir::OpBuilder& builder, const Matrix& matrix, const Square& square);

  Matrix input_;
  Matrix filter_;
  Matrix output_;
};

}  // namespace braze::passes
