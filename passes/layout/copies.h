#pragma once

#include "ir/access.h"

// Copies of a contraction's operands, in layouts that suit its tiles. Each function returns the operand,
// which spans the whole loop nest, as a view of the copy.
namespace braze::passes {

// Kernels skip padding by testing each tap once for a tile of images. Below these sizes the test costs
// more than it saves, and the padding is stored instead.
inline constexpr int64_t kFewImages = 4;
inline constexpr int64_t kFewChannels = 8;

/// How to store the source of an operand's view.
struct Arrangement {
  ir::Dims order;
  ir::Shape shape;   ///< With any padding.
  ir::Shape before;  ///< The padding at the start of each dim.

  /// Any order serves for a key.
  bool operator<(const Arrangement& other) const;
};

/// Copies made so far, by source and layout: a forward pass and its gradients share them.
using Copies = std::map<std::pair<void*, Arrangement>, mlir::Value>;

/// The source dims that the loops in `inner` move along go innermost, in that order. With `pads`, the zeros
/// that the view reaches are stored too.
Arrangement arrange(ir::ViewOp operand, ir::Ints inner, bool pads);
/// Returns the stored source.
mlir::Value store_arranged(mlir::OpBuilder& builder, mlir::Value source, const Arrangement& arrangement);
/// The same, unless there is a copy already that differs at most in having more padding.
const Copies::value_type& share_arranged(mlir::OpBuilder& builder, Copies& copies, mlir::Value source,
                                         const Arrangement& arrangement);
mlir::Value view_arranged(mlir::OpBuilder& builder, ir::ViewOp operand, mlir::Value copy,
                          const Arrangement& arrangement);

/// A view of a strided operand that does not mention its symbolic loops, so that a copy of it can be
/// prepared.
mlir::Value view_past_loops(mlir::OpBuilder& builder, mlir::Value operand, const ir::Shape& shape,
                            const ir::IndexMap& map);

/// Cuts `column_dim` into panels of `columns`, each holding its terms in the order in which they are summed.
/// The dims before `first_term`, such as a batch, lie outside the panels.
mlir::Value pack(mlir::OpBuilder& builder, mlir::Location location, mlir::Value operand, int64_t column_dim,
                 int64_t columns, int64_t first_term);

/// Asks for the buffer that a value is read from to be kept from call to call.
void mark_prepared(mlir::Value copy);

}  // namespace braze::passes
