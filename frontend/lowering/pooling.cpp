// Pooling is a reduction of a view that has more dims, for the taps of a window.
#include "frontend/lowering/pooling.h"

#include "frontend/lowering/indexing.h"

namespace braze::internal {
namespace {

struct Windows {
  Shape input;
  Shape output;
  Shape size;
  Shape stride;
  Dims padding = Dims(size.size(), 0);
  Dims dilation = Dims(size.size(), 1);

  size_t dims() const { return size.size(); }
  int64_t rank() const { return std::ssize(input); }
  int64_t plane_dim(size_t d) const { return rank() - static_cast<int64_t>(dims() - d); }
  Size extent(size_t d) const { return input[plane_dim(d)]; }
  Index pixel(size_t d) const { return Index::dim(plane_dim(d)); }
  Index tap(size_t d) const { return Index::dim(rank() + static_cast<int64_t>(d)); }
  Index start(size_t d) const { return pixel(d) * stride[d] - padding[d]; }
  Index covered(size_t d) const { return start(d) + tap(d) * dilation[d]; }

  Dims tap_axes() const {
    Dims axes = ir::sequence(std::ssize(size));
    for (int64_t& axis : axes) axis += rank();
    return axes;
  }

  static Shape with_taps(Shape shape, const Shape& taps) {
    shape.insert(shape.end(), taps.begin(), taps.end());
    return shape;
  }

  template <typename Coordinate>
  IndexMap plane_map(const Coordinate& coordinate) const {
    IndexMap map = ir::identity_map(rank());
    for (size_t d = 0; d < dims(); ++d) map[plane_dim(d)] = coordinate(d);
    return map;
  }

  /// For each output pixel, the input under its window.
  Value gather(Value x, double fill) const {
    return padded_view(x, with_taps(output, size), plane_map([&](size_t d) { return covered(d); }), fill);
  }

  /// For each input pixel, the sum of `shares` over the windows that cover it.
  Value scatter(Value shares) const {
    Dims gaps(rank(), 1);
    std::ranges::copy(ir::pinned(stride), gaps.end() - std::ssize(stride));
    const IndexMap map = plane_map([&](size_t d) { return pixel(d) + padding[d] - tap(d); });
    return sum(padded_view(shares, with_taps(input, size), map, 0, gaps), tap_axes());
  }

  /// The number of a pixel within its plane, which is what max pooling reports.
  template <typename Coordinate>
  Value numbered(ir::Graph& graph, const Shape& shape, const Coordinate& coordinate) const {
    require(ir::product(ir::Sizes(input).last(dims())) < std::numeric_limits<int32_t>::max(),
            "its planes are too large");
    Index number;
    for (size_t d = 0; d < dims(); ++d) number = number * extent(d) + coordinate(d);
    return graph.iota(Element::I32, shape, number);
  }
};

/// From `first` on, the arguments are: size, stride, padding.
Windows windows_of(const Op& op, size_t dims, size_t first, Shape input, Shape output) {
  const size_t stride = op.constant(first + 1).toListRef().empty() ? first : first + 1;
  return {std::move(input), std::move(output), ir::to_shape(op.integers(first, dims)),
          ir::to_shape(op.integers(stride, dims)), op.integers(first + 2, dims)};
}

std::optional<Windows> even_windows(size_t dims, const Shape& input, const Shape& output) {
  Shape size;
  for (size_t dim = input.size() - dims; dim < input.size(); ++dim) {
    if (output[dim] == 0 || input[dim] % output[dim] != 0) return std::nullopt;
    size.push_back(input[dim] / output[dim]);
  }
  return Windows{input, output, size, size};
}

/// Eager reports the last NaN, or else the first of the largest values.
Value largest_with_position(Op& op, Value x, Value is_inside, Value number, const Dims& axes) {
  require(is_float(x.element()), "it is not generated for this type");
  const Value largest = max(x, axes);
  const Value is_candidate = equal(x, spread(largest, x.shape(), axes)) & is_inside;
  const Value keys =
      where(is_nan(x), -1 - number, where(is_candidate, number, std::numeric_limits<int32_t>::max()));
  const Value key = min(keys, axes);
  op.set(1, where(key < 0, -1 - key, key));
  return largest;
}

template <size_t Rank>
Value max_pool(Op& op) {
  Windows windows = windows_of(op, Rank, 1, op.shape(0), op.result().sizes);
  windows.dilation = op.integers(4, Rank);
  require(is_float(op.result_element()), "it is not generated for this type");
  const Value x = windows.gather(op.value(0), -HUGE_VAL);
  Value is_inside;
  for (size_t d = 0; d < Rank; ++d) {
    const Value coordinate = op.graph().iota(Element::I32, x.shape(), windows.covered(d));
    const Value fits = (coordinate >= 0) & (coordinate < windows.extent(d));
    is_inside = is_inside ? is_inside & fits : fits;
  }
  const Value number = windows.numbered(op.graph(), x.shape(), [&](size_t d) { return windows.covered(d); });
  return largest_with_position(op, x, is_inside, number, windows.tap_axes());
}

/// Each input pixel asks the windows that may cover it whether they chose it.
template <size_t Rank>
Value max_pool_backward(Op& op) {
  Windows windows = windows_of(op, Rank, 2, op.shape(1), op.shape(0));
  windows.dilation = op.integers(5, Rank);
  Shape candidates;
  for (size_t d = 0; d < Rank; ++d) {
    candidates.push_back(ir::ceil_div(((windows.size[d] - 1) * windows.dilation[d]) + 1, windows.stride[d]));
  }
  const Shape shape = Windows::with_taps(windows.input, candidates);
  const IndexMap window = windows.plane_map([&](size_t d) {
    return floor_div(windows.pixel(d) + windows.padding[d], windows.stride[d]) - windows.tap(d);
  });
  const Value choices = padded_view(op.value(7, Element::I32), shape, window, -1);
  const Value chosen =
      equal(choices, windows.numbered(op.graph(), shape, [&](size_t d) { return windows.pixel(d); }));
  return sum(where(chosen, padded_view(op.value(0), shape, window, 0), 0), windows.tap_axes());
}

/// All windows get the largest size, and each leaves out the taps past its own end.
template <size_t Rank>
Value adaptive_max_pool(Op& op) {
  Windows windows{op.shape(0), op.result().sizes, Shape(Rank)};
  require(is_float(op.result_element()), "it is not generated for this type");
  const auto bound = [&](size_t d, bool is_end) {
    const Size count = windows.output[windows.plane_dim(d)];
    return floor_div(windows.pixel(d) * windows.extent(d) + (is_end ? windows.extent(d) + count - 1 : 0),
                     count);
  };
  const auto covered = [&](size_t d) { return bound(d, false) + windows.tap(d); };
  for (size_t d = 0; d < Rank; ++d) {
    const Size count = windows.output[windows.plane_dim(d)];
    windows.size[d] = ir::ceil_div(windows.extent(d), count) + (windows.extent(d) % count == 0 ? 0 : 1);
  }
  const Shape shape = Windows::with_taps(windows.output, windows.size);
  Value is_inside = op.graph().constant(Element::Bool, 1, shape);
  for (size_t d = 0; d < Rank; ++d)
    is_inside = is_inside & (op.graph().iota(Element::I32, shape, covered(d) - bound(d, true)) < 0);
  const Value x =
      where(is_inside, padded_view(op.value(0), shape, windows.plane_map(covered), -HUGE_VAL), -HUGE_VAL);
  return largest_with_position(op, x, is_inside, windows.numbered(op.graph(), shape, covered),
                               windows.tap_axes());
}

template <size_t Rank>
Value adaptive_max_pool_backward(Op& op) {
  const auto as_planes = [](const Shape& shape) {
    const Size plane = ir::product(ir::Sizes(shape).last(Rank));
    return Shape{ir::product(shape) / plane, plane};
  };
  const Value gradient = op.value(0);
  const Shape outputs = as_planes(gradient.shape());
  const Value zeros = op.graph().constant(gradient.element(), 0, as_planes(op.shape(1)));
  return reshape(
      scatter(zeros, reshape(gradient, outputs), pointing(1, reshape(op.value(2), outputs)), /*adds=*/true),
      op.shape(1));
}

/// What each window's sum is divided by. The arguments from `first` on: count_include_pad, divisor_override.
Value divisors(Op& op, size_t first, const Windows& windows) {
  const Element element = computed_as(op.result_element());
  if (op.has(first + 1)) return op.value(first + 1, element);
  Value count = op.graph().constant(Element::I32, 1);
  for (size_t d = 0; d < windows.dims(); ++d) {
    const Size margin = op.flag(first) ? windows.padding[d] : 0;
    const Value start = op.graph().iota(Element::I32, windows.output, windows.start(d));
    const Value end = minimum(start + windows.size[d], windows.extent(d) + margin);
    count = count * (end - maximum(start, -margin));
  }
  return cast(count, element);
}

template <size_t Rank>
Value average_pool(Op& op) {
  const Windows windows = windows_of(op, Rank, 1, op.shape(0), op.result().sizes);
  return sum(windows.gather(op.value(0), 0), windows.tap_axes()) / divisors(op, 5, windows);
}

template <size_t Rank>
Value average_pool_backward(Op& op) {
  const Windows windows = windows_of(op, Rank, 2, op.shape(1), op.shape(0));
  return windows.scatter(op.value(0) / divisors(op, 6, windows));
}

constexpr Rule kRules[] = {
    {"max_pool2d_with_indices", max_pool<2>},
    {"max_pool3d_with_indices", max_pool<3>},
    {"max_pool2d_with_indices_backward", max_pool_backward<2>},
    {"max_pool3d_with_indices_backward", max_pool_backward<3>},
    {"adaptive_max_pool2d", adaptive_max_pool<2>},
    {"adaptive_max_pool3d", adaptive_max_pool<3>},
    {"adaptive_max_pool2d_backward", adaptive_max_pool_backward<2>},
    {"adaptive_max_pool3d_backward", adaptive_max_pool_backward<3>},
    {"avg_pool2d", average_pool<2>},
    {"avg_pool3d", average_pool<3>},
    {"avg_pool2d_backward", average_pool_backward<2>},
    {"avg_pool3d_backward", average_pool_backward<3>},
};

}  // namespace

Value even_adaptive_average(Op& op, int64_t dims, bool is_gradient) {
  const Shape& given = op.shape(0);
  const Shape& wanted = op.result().sizes;
  const std::optional<Windows> windows =
      even_windows(dims, is_gradient ? wanted : given, is_gradient ? given : wanted);
  if (!windows) return {};
  const Size count = ir::product(windows->size);
  if (!is_gradient) return sum(windows->gather(op.value(0), 0), windows->tap_axes()) / count;
  const IndexMap window =
      windows->plane_map([&](size_t d) { return floor_div(windows->pixel(d), windows->size[d]); });
  return view(op.value(0) / count, windows->input, window);
}

Rules pooling_rules() { return kRules; }

}  // namespace braze::internal
