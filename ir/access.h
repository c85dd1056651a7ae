#pragma once

#include "ir/ops.h"

namespace braze::ir {

/// Where a value lies in memory.
struct Place {
  mlir::Value buffer;
  Linear placement;
};

/// Holds where 0 <= index < limit and `multiple` divides the index.
struct Guard {
  Index index;
  Size limit;
  int64_t multiple = 1;
};

/// Where each element of a value lies, once its views are looked through.
struct Access {
  mlir::Value source;  ///< The first value behind the views.
  Index address;       ///< In elements from the start of the source's buffer.
  std::vector<Guard> guards;
  mlir::TypedAttr fill;  ///< Stands in where a guard fails.

  bool is_strided() const { return address.is_linear() && guards.empty(); }
  bool depends_on(int64_t dim) const { return address.depends_on(dim) || is_irregular_along(dim); }
  /// Whether a step along `dim` can do anything but add a constant to the address.
  bool is_irregular_along(int64_t dim) const;
  Size stride(int64_t dim) const { return address.linear.step(dim); }
  /// Whether a vector of neighbours along `dim` takes one plain load or one broadcast.
  bool is_streamed_along(int64_t dim) const {
    return !is_irregular_along(dim) && (stride(dim) == 0 || stride(dim) == 1);
  }
  void list_forms(std::vector<Linear>& forms) const;
};

/// Whether a view only rearranges: its map is linear and it has no padding.
bool is_strided(ViewOp view);
mlir::Value behind_views(mlir::Value value);

/// The layout that a value has, or will have if it is stored. `value` is not a view.
Linear placement_of(mlir::Value value);
Linear placement_of(WriteOp write);
/// With a step for every loop of its kernel, even those that a reduction drops.
Linear placement_in_loops(WriteOp write);

/// From the first element of its buffer that an op touches to the last.
inline Interval extent_of(ReadOp read) { return placement_of(read).range(shape_of(read)); }
inline Interval extent_of(WriteOp write) { return placement_of(write).range(shape_of(write.getValue())); }

/// Whether the caller of the program can see the buffer afterwards.
bool is_kept(mlir::Value buffer);

/// Whether a short computation gives every element from constants and single numbers in memory.
bool is_uniform(mlir::Value value);

/// Whether the value is a steady argument, a prepared buffer, or a short computation on steady arguments.
bool is_steady(mlir::Value value);

/// The bounds checks that a view needs.
std::vector<Guard> guards_of(ViewOp view);

/// Views that are not strided may not be stacked on each other; `can_resolve` tells.
bool can_resolve(mlir::Value value);
Access access_of(mlir::Value value);

/// How many different elements a value has once its views are looked through, at the hints.
int64_t elements_reached(mlir::Value value);

/// The dims from the largest stride to the smallest. Those that do not move the address come first.
Dims order_by_stride(const Index& address, Sizes shape);

/// Stores `value` in a new temporary buffer with its dims in `order`, and reads it back.
ReadOp materialize(mlir::OpBuilder& builder, mlir::Value value, Ints order);

}  // namespace braze::ir
