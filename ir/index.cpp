#include "ir/index.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace braze::ir {

int64_t product(Ints values) {
  return std::accumulate(values.begin(), values.end(), int64_t{1}, std::multiplies<>());
}

Shape sequence(int64_t count) {
  Shape values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

Shape select(Ints values, Ints positions) {
  Shape selected;
  for (const int64_t position : positions) selected.push_back(values[position]);
  return selected;
}

void move_inward(Shape& order, int64_t dim) {
  if (std::erase(order, dim) != 0) order.push_back(dim);
}

Shape dense_strides(Ints shape, Ints order) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride *= shape[order[i]];
  }
  return strides;
}

Shape dense_strides(Ints shape) { return dense_strides(shape, sequence(std::ssize(shape))); }

Interval Linear::range(Ints shape) const {
  Interval range{offset, offset};
  for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
    const int64_t reach = step(dim) * (shape[dim] - 1);
    (reach < 0 ? range.low : range.high) += reach;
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

Interval Index::range(Ints shape) const {
  Interval range = linear.range(shape);
  for (const Quotient& quotient : quotients) {
    const Interval numerator = quotient.numerator.range(shape);
    const int64_t first = quotient.scale * floor_div(numerator.low, quotient.divisor);
    const int64_t last = quotient.scale * floor_div(numerator.high, quotient.divisor);
    range.low += std::min(first, last);
    range.high += std::max(first, last);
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

Index operator*(Index a, int64_t factor) {
  if (factor == 0) return {};
  a.linear.offset *= factor;
  for (int64_t& step : a.linear.steps) step *= factor;
  for (Quotient& quotient : a.quotients) quotient.scale *= factor;
  return a;
}

Index floor_div(const Index& a, int64_t divisor) {
  if (divisor == 1) return a;
  Index result;
  if (std::ranges::all_of(a.linear.steps, [&](int64_t step) { return step % divisor == 0; })) {
    result.linear.offset = floor_div(a.linear.offset, divisor);
    for (const int64_t step : a.linear.steps) result.linear.steps.push_back(step / divisor);
  } else {
    result.quotients.push_back({a.linear, divisor, 1});
  }
  return result;
}

bool same_over(Ints shape, const Index& a, const Index& b) {
  const Index difference = a - b;
  const Interval range = difference.range(shape);
  return difference.is_linear() && range.low == 0 && range.high == 0;
}

std::optional<Shape> nested_dims(Ints shape, const Linear& placement) {
  Shape dims = sequence(std::ssize(shape));
  std::erase_if(dims, [&](int64_t dim) { return shape[dim] == 1; });
  std::ranges::sort(dims, {}, [&](int64_t dim) { return placement.step(dim); });
  int64_t inner_reach = 0;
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
    return outer != inner && sizes[outer] > 1 && sizes[inner] > 1 && kinds[outer] == kinds[inner] &&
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
