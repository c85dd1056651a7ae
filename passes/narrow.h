#pragma once

#include "ir/access.h"

// How a contraction's operands are made of what lies in memory.
namespace braze::passes {

/// Values of 8 or 16 bits that have only been widened.
struct Narrow {
  enum class Format : uint8_t { BF16, I8, U8 };

  mlir::Value bits;
  Format format;

  /// `value` is no view.
  static std::optional<Narrow> behind(mlir::Value value);
  /// Other bits of this format.
  mlir::Value widen(mlir::OpBuilder& builder, mlir::Value other) const;
};

mlir::Value with_number(mlir::OpBuilder& builder, ir::MapKind kind, mlir::Value value, double number);

/// view(f(a, b)) -> f(view(a), view(b)), through the casts and scales that decode a stored weight. Whoever
/// uses the result then loads what is stored. `position` tells where in `value` each place of `loops` lies.
mlir::Value unfold(mlir::OpBuilder& builder, mlir::Value value, const ir::Shape& loops,
                   const ir::IndexMap& position);
inline mlir::Value unfold(mlir::OpBuilder& builder, mlir::Value value) {
  return unfold(builder, value, ir::shape_of(value).vec(), ir::identity_map(ir::rank_of(value)));
}

/// Whether short computations on what lies in memory give the value, so that it unfolds entirely.
bool is_decoded(mlir::Value value);

/// If the value is decoded in groups, as with a scale for each, and then reshaped: the length of a group.
std::optional<int64_t> group_length(mlir::Value value);

/// The views that an unfolded value loads.
llvm::SmallVector<mlir::Value> loads_of(mlir::Value unfolded);

}  // namespace braze::passes
