#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ir/size.h"

// Integer functions of a position in a loop nest. They serve as coordinates, addresses and bounds checks.
namespace braze::ir {

using Shape = std::vector<Size>;
using Sizes = std::span<const Size>;
/// The numbers of some dims, or other integers that never depend on symbols.
using Dims = std::vector<int64_t>;

Size product(Sizes values);
int64_t product(Ints values);
/// 0, 1, ..., count - 1.
Dims sequence(int64_t count);
/// values[p] for each p of `positions`.
Shape select(Sizes values, Ints positions);

inline Shape to_shape(Ints values) { return {values.begin(), values.end()}; }
bool are_constant(Sizes sizes);
/// See the methods of Size.
Dims current(Sizes sizes);
Dims hints(Sizes sizes);
Dims pinned(Sizes sizes);

/// Moves `dim`, if the order has it, to the innermost place.
void move_inward(Dims& order, int64_t dim);

/// The strides of a gapless array whose dims lie in `order`, outermost first.
Shape dense_strides(Sizes shape, Ints order);
Shape dense_strides(Sizes shape);

/// Both ends are included.
struct Interval {
  Size low;
  Size high;

  /// In some call, as far as can be proved.
  bool overlaps(const Interval& other) const {
    return !is_surely_below(other.high, low) && !is_surely_below(high, other.low);
  }
  /// In every call.
  bool contains(const Interval& other) const {
    return is_surely_at_most(low, other.low) && is_surely_at_most(other.high, high);
  }
};

/// offset + the sum of steps[d] * position[d]. Steps that are not listed are zero.
struct Linear {
  Size offset;
  Shape steps;

  Size step(int64_t dim) const { return dim < std::ssize(steps) ? steps[dim] : 0; }
  Interval range(Sizes shape) const;
};

/// scale * floor(numerator / divisor)
struct Quotient {
  Linear numerator;
  Size divisor = 1;
  Size scale = 1;
};

struct Index {
  Linear linear;
  std::vector<Quotient> quotients;

  Index(int64_t constant = 0) : linear{constant, {}} {}  // NOLINT(google-explicit-constructor)
  Index(Size offset) : linear{offset, {}} {}             // NOLINT(google-explicit-constructor)
  explicit Index(Linear form) : linear(std::move(form)) {}
  static Index dim(int64_t dim);

  bool is_linear() const { return quotients.empty(); }
  bool depends_on(int64_t dim) const { return linear.step(dim) != 0 || divides(dim); }
  /// Whether `dim` appears in a quotient, so that a step along it moves the index unevenly.
  bool divides(int64_t dim) const;
  /// Exact for a linear index; otherwise it may be too wide.
  Interval range(Sizes shape) const;
};

Index operator+(Index a, const Index& b);
Index operator*(Index a, Size factor);
inline Index operator-(Index a, const Index& b) { return std::move(a) + (b * -1); }
/// `a` must be linear, unless the divisor is 1.
Index floor_div(const Index& a, Size divisor);
inline Index modulo(const Index& a, Size divisor) { return a - (floor_div(a, divisor) * divisor); }

/// Whether both are linear and agree at every position of `shape`.
bool same_over(Sizes shape, const Index& a, const Index& b);

/// Whether two parts of a buffer take turns without meeting, as the columns of a matrix do.
bool are_interleaved(Sizes shape, const Linear& placement, Sizes other_shape, const Linear& other);

/// The dims that a placement moves along, outermost first. Null unless each steps over all that the inner
/// ones reach, which shows that no two positions share an element.
std::optional<Dims> nested_dims(Sizes shape, const Linear& placement);

/// One index for each dim of a source.
using IndexMap = std::vector<Index>;

IndexMap identity_map(int64_t rank);
/// Selects the given dims of the position.
IndexMap dims_map(Ints dims);
bool is_linear(const IndexMap& map);

/// `index` with each dim d replaced by map[d]. Null if that would nest quotients.
std::optional<Index> substitute(const Index& index, const IndexMap& map);
std::optional<IndexMap> substitute(const IndexMap& indices, const IndexMap& map);

/// Appends the linear parts of `index`.
void list_forms(const Index& index, std::vector<Linear>& forms);

/// Joins two dims of one kind wherever every form walks them as one. The inner dim takes the joint size and
/// the outer gets size 1, so the forms hold as they are.
Shape coalesce(Shape sizes, Ints kinds, std::span<const Linear> forms);

}  // namespace braze::ir
