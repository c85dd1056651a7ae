#pragma once

#include "ir/ops.h"

// Marks let a check find the results of ATen's ops among what a program stores. A pass that replaces a marked
// op may drop its mark; none may give the op another value.
namespace braze::ir {

inline constexpr llvm::StringLiteral kMarkAttribute = "braze.mark";

struct Mark {
  int64_t name = 0;
  Shape shape;  ///< Of the marked value, before any band has cut it.
  Linear view;  ///< Where the elements of what was written lie in that value, if it is laid out densely.
};

void set_mark(mlir::Operation* op, const Mark& mark);
std::optional<Mark> mark_of(mlir::Operation* op);

/// For an op that gives the same value.
inline void pass_mark(mlir::Operation* from, mlir::Operation* to) {
  if (const mlir::Attribute mark = from->getAttr(kMarkAttribute)) to->setAttr(kMarkAttribute, mark);
}

}  // namespace braze::ir
