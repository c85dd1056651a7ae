#include "passes/digits.h"

namespace braze::passes {

using namespace ir;

std::optional<IndexMap> locate(Sizes shape, const Linear& wanted, WriteOp write) {
  return locate(shape, wanted, shape_of(write.getValue()), placement_of(write));
}

std::optional<IndexMap> locate(Sizes shape, const Linear& wanted, Sizes written_shape,
                               const Linear& written) {
  const std::optional<Dims> dims = nested_dims(written_shape, written);
  if (!dims || !is_surely_at_most(written.offset, wanted.offset)) return std::nullopt;

  IndexMap map(written_shape.size());
  const auto add_digits = [&](Size distance, const Index& unit) {
    for (const int64_t dim : *dims) map[dim] = map[dim] + unit * take_steps(distance, written.step(dim));
    return distance == 0;
  };
  if (!add_digits(wanted.offset - written.offset, 1)) return std::nullopt;
  for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
    if (shape[dim] != 1 && !add_digits(wanted.step(dim), Index::dim(dim))) return std::nullopt;
  }
  for (const auto [index, size] : llvm::zip(map, written_shape)) {
    if (!Interval{0, size - 1}.contains(index.range(shape))) return std::nullopt;
  }
  return map;
}

}  // namespace braze::passes
