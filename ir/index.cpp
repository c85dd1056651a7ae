#include "ir/index.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace braze::ir {

namespace {

Dims each(Sizes sizes, int64_t (Size::*value)() const) {
  Dims values;
  values.reserve(sizes.size());
  for (const Size size : sizes) values.push_back((size.*value)());
  return values;
}

/// Widens the range by all that lies between the two multiples of `factor`.
void add_multiples(Interval& range, Size factor, const Interval& counts) {
  const Size first = factor * counts.low;
  const Size last = factor * counts.high;
  const bool rises = is_never_negative(factor);
  range.low += rises ? first : smaller(first, last);
  range.high += rises ? last : larger(first, last);
}

}  // namespace

Size product(Sizes values) {
  return std::accumulate(values.begin(), values.end(), Size(1), std::multiplies<>());
}

int64_t product(Ints values) {
  return std::accumulate(values.begin(), values.end(), int64_t{1}, std::multiplies<>());
}

Dims sequence(int64_t count) {
  Dims values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

Shape select(Sizes values, Ints positions) {
  Shape selected;
  for (const int64_t position : positions) selected.push_back(values[position]);
  return selected;
}

bool are_constant(Sizes sizes) { return std::ranges::all_of(sizes, &Size::is_constant); }
Dims current(Sizes sizes) { return each(sizes, &Size::current); }
Dims hints(Sizes sizes) { return each(sizes, &Size::hint); }
Dims pinned(Sizes sizes) { return each(sizes, &Size::pinned); }

void move_inward(Dims& order, int64_t dim) {
  if (std::erase(order, dim) != 0) order.push_back(dim);
}

Shape dense_strides(Sizes shape, Ints order) {
  Shape strides(shape.size());
  Size stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride *= shape[order[i]];
  }
  return strides;
}

Shape dense_strides(Sizes shape) { return dense_strides(shape, sequence(std::ssize(shape))); }

Interval Linear::range(Sizes shape) const {
  Interval range{offset, offset};
  for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
    if (step(dim) != 0) add_multiples(range, step(dim), {0, shape[dim] - 1});
  }
  return range;
}

Index Index::dim(int64_t dim) {
  Linear form{0, Shape(dim + 1)};
  form.steps[dim] = 1;
  return Index(std::move(form));
}

bool Index::divides(int64_t dim) const {
  return std::ranges::any_of(quotients, [&](const Quotient& q) { return q.numerator.step(dim) != 0; });
}

Interval Index::range(Sizes shape) const {
  Interval range = linear.range(shape);
  for (const Quotient& quotient : quotients) {
    const Interval numerator = quotient.numerator.range(shape);
    add_multiples(range, quotient.scale,
                  {numerator.low / quotient.divisor, numerator.high / quotient.divisor});
  }
  return range;
}

Index operator+(Index a, const Index& b) {
  a.linear.offset += b.linear.offset;
  a.linear.steps.resize(std::max(a.linear.steps.size(), b.linear.steps.size()));
  for (size_t dim = 0; dim < b.linear.steps.size(); ++dim) a.linear.steps[dim] += b.linear.steps[dim];
  a.quotients.insert(a.quotients.end(), b.quotients.begin(), b.quotients.end());
  return a;
}

Index operator*(Index a, Size factor) {
  if (factor == 0) return {};
  a.linear.offset *= factor;
  for (Size& step : a.linear.steps) step *= factor;
  for (Quotient& quotient : a.quotients) quotient.scale *= factor;
  return a;
}

Index floor_div(const Index& a, Size divisor) {
  if (divisor == 1) return a;
  Index result;
  if (std::ranges::all_of(a.linear.steps, [&](Size step) { return step % divisor == 0; })) {
    result.linear.offset = floor_div(a.linear.offset, divisor);
    for (const Size step : a.linear.steps) result.linear.steps.push_back(step / divisor);
  } else {
    result.quotients.push_back({a.linear, divisor, 1});
  }
  return result;
}

bool same_over(Sizes shape, const Index& a, const Index& b) {
  const Index difference = a - b;
  const Interval range = difference.range(shape);
  return difference.is_linear() && range.low == 0 && range.high == 0;
}

bool are_interleaved(Sizes shape, const Linear& placement, Sizes other_shape, const Linear& other) {
  const Size gap = other.offset - placement.offset;
  if (gap == 0 || !gap.is_constant()) return false;
  return std::ranges::any_of(placement.steps, [&](Size period) {
    if (!period.is_constant() || period.pinned() <= 1) return false;
    const auto within_period = [&](Size offset, Shape steps, Sizes sizes) {
      for (Size& step : steps) step = step % period == 0 ? 0 : step;
      return Linear{offset - (floor_div(offset, period) * period), std::move(steps)}.range(sizes);
    };
    const Interval own = within_period(0, placement.steps, shape);
    const Interval others = within_period(gap, other.steps, other_shape);
    const Interval whole{0, period - 1};
    return whole.contains(own) && whole.contains(others) && !own.overlaps(others);
  });
}

std::optional<Dims> nested_dims(Sizes shape, const Linear& placement) {
  Dims dims = sequence(std::ssize(shape));
  std::erase_if(dims, [&](int64_t dim) { return shape[dim] == 1; });
  std::ranges::sort(dims, {}, [&](int64_t dim) { return placement.step(dim).hint(); });
  Size inner_reach;
  for (const int64_t dim : dims) {
    if (placement.step(dim) <= inner_reach) return std::nullopt;
    inner_reach += placement.step(dim) * (shape[dim] - 1);
  }
  std::ranges::reverse(dims);
  return dims;
}

IndexMap identity_map(int64_t rank) { return dims_map(sequence(rank)); }

IndexMap dims_map(Ints dims) {
  IndexMap map;
  for (const int64_t dim : dims) map.push_back(Index::dim(dim));
  return map;
}

bool is_linear(const IndexMap& map) { return std::ranges::all_of(map, &Index::is_linear); }

std::optional<Index> substitute(const Index& index, const IndexMap& map) {
  const auto apply = [&](const Linear& form) {
    Index sum(form.offset);
    for (int64_t dim = 0; dim < std::ssize(map); ++dim) sum = std::move(sum) + map[dim] * form.step(dim);
    return sum;
  };
  Index result = apply(index.linear);
  for (const Quotient& quotient : index.quotients) {
    const Index numerator = apply(quotient.numerator);
    if (!numerator.is_linear()) return std::nullopt;
    result = std::move(result) + floor_div(numerator, quotient.divisor) * quotient.scale;
  }
  return result;
}

std::optional<IndexMap> substitute(const IndexMap& indices, const IndexMap& map) {
  IndexMap result;
  for (const Index& index : indices) {
    std::optional<Index> substituted = substitute(index, map);
    if (!substituted) return std::nullopt;
    result.push_back(std::move(*substituted));
  }
  return result;
}

void list_forms(const Index& index, std::vector<Linear>& forms) {
  forms.push_back(index.linear);
  for (const Quotient& quotient : index.quotients) forms.push_back(quotient.numerator);
}

Shape coalesce(Shape sizes, Ints kinds, std::span<const Linear> forms) {
  const auto joins = [&](int64_t outer, int64_t inner) {
    return outer != inner && sizes[outer] != 1 && sizes[inner] != 1 && kinds[outer] == kinds[inner] &&
           std::ranges::all_of(
               forms, [&](const Linear& f) { return f.step(outer) == f.step(inner) * sizes[inner]; });
  };
  for (bool changed = true; changed;) {
    changed = false;
    for (int64_t outer = 0; outer < std::ssize(sizes); ++outer) {
      for (int64_t inner = 0; inner < std::ssize(sizes); ++inner) {
        if (!joins(outer, inner)) continue;
        sizes[inner] *= std::exchange(sizes[outer], 1);
        changed = true;
      }
    }
  }
  return sizes;
}

}  // namespace braze::ir
