// Pooling is a reduction of a view that has two more dims, for the taps of a window.
#include "frontend/lowering/op.h"

namespace braze::internal {
namespace {

constexpr size_t kPlaneDims = 2;

Shape plane_of(const Shape& shape) { return {shape.end() - kPlaneDims, shape.end()}; }

struct Windows {
  Shape input;
  Shape output;
  Shape size;
  Shape stride;
  Shape padding = {0, 0};
  Shape dilation = {1, 1};

  int64_t rank() const { return std::ssize(input); }
  int64_t plane_dim(size_t d) const { return rank() - static_cast<int64_t>(kPlaneDims - d); }
  Index pixel(size_t d) const { return Index::dim(plane_dim(d)); }
  Index tap(size_t d) const { return Index::dim(rank() + static_cast<int64_t>(d)); }
  Shape tap_axes() const { return {rank(), rank() + 1}; }
  Index start(size_t d) const { return pixel(d) * stride[d] - padding[d]; }
  Index covered(size_t d) const { return start(d) + tap(d) * dilation[d]; }

  static Shape with_taps(Shape shape, const Shape& taps) {
    shape.insert(shape.end(), taps.begin(), taps.end());
    return shape;
  }

  template <typename Coordinate>
  IndexMap plane_map(const Coordinate& coordinate) const {
    IndexMap map = ir::identity_map(rank());
    for (size_t d = 0; d < kPlaneDims; ++d) map[plane_dim(d)] = coordinate(d);
    return map;
  }

  /// For each output pixel, the input under its window.
  Value gather(Value x, double fill) const {
    return padded_view(x, with_taps(output, size), plane_map([&](size_t d) { return covered(d); }), fill);
  }

  /// For each input pixel, the sum of `shares` over the windows that cover it.
  Value scatter(Value shares) const {
    Shape gaps(rank(), 1);
    std::ranges::copy(stride, gaps.end() - kPlaneDims);
    const IndexMap map = plane_map([&](size_t d) { return pixel(d) + padding[d] - tap(d); });
    return sum(padded_view(shares, with_taps(input, size), map, 0, gaps), tap_axes());
  }

  /// The number of a pixel within its plane, which is what max pooling reports.
  Value numbered(ir::Graph& graph, const Shape& shape, const Index& row, const Index& column) const {
    require(ir::product(plane_of(input)) < std::numeric_limits<int32_t>::max(), "its planes are too large");
    return graph.iota(Element::I32, shape, row * input.back() + column);
  }
};

/// From `first` on, the arguments are: size, stride, padding.
Windows windows_of(const Op& op, size_t first, Shape input, Shape output) {
  const size_t stride = op.constant(first + 1).toListRef().empty() ? first : first + 1;
  return {std::move(input), std::move(output), op.integers(first, kPlaneDims),
          op.integers(stride, kPlaneDims), op.integers(first + 2, kPlaneDims)};
}

Value max_pool(Op& op) {
  Windows windows = windows_of(op, 1, op.shape(0), op.result().sizes);
  windows.dilation = op.integers(4, kPlaneDims);
  const Value input = op.value(0);
  require(is_float(input.element()), "it is not generated for this type");
  const Value x = windows.gather(input, -HUGE_VAL);
  const Shape shape = x.shape();
  const Value largest = max(x, windows.tap_axes());

  // Eager reports the last NaN, or else the first of the largest values. NaNs get negative keys.
  Value is_candidate = equal(x, spread(largest, shape, windows.tap_axes()));
  for (size_t d = 0; d < kPlaneDims; ++d) {
    const Value coordinate = op.graph().iota(Element::I32, shape, windows.covered(d));
    is_candidate =
        is_candidate & (coordinate >= 0) & (coordinate < static_cast<double>(plane_of(windows.input)[d]));
  }
  const Value number = windows.numbered(op.graph(), shape, windows.covered(0), windows.covered(1));
  const Value keys =
      where(is_nan(x), -1 - number, where(is_candidate, number, std::numeric_limits<int32_t>::max()));
  const Value key = min(keys, windows.tap_axes());
  op.set(1, where(key < 0, -1 - key, key));
  return largest;
}

/// Each input pixel asks the windows that may cover it whether they chose it.
Value max_pool_backward(Op& op) {
  Windows windows = windows_of(op, 2, op.shape(1), op.shape(0));
  windows.dilation = op.integers(5, kPlaneDims);
  Shape candidates;
  for (size_t d = 0; d < kPlaneDims; ++d) {
    candidates.push_back(ir::ceil_div(((windows.size[d] - 1) * windows.dilation[d]) + 1, windows.stride[d]));
  }
  const Shape shape = Windows::with_taps(windows.input, candidates);
  const IndexMap window = windows.plane_map([&](size_t d) {
    return floor_div(windows.pixel(d) + windows.padding[d], windows.stride[d]) - windows.tap(d);
  });
  const Value choices = padded_view(op.value(7, Element::I32), shape, window, -1);
  const Value chosen =
      equal(choices, windows.numbered(op.graph(), shape, windows.pixel(0), windows.pixel(1)));
  return sum(where(chosen, padded_view(op.value(0), shape, window, 0), 0), windows.tap_axes());
}

/// What each window's sum is divided by. The arguments from `first` on: count_include_pad, divisor_override.
Value divisors(Op& op, size_t first, const Windows& windows, Element element) {
  if (op.has(first + 1)) return op.value(first + 1, element);
  Value count = op.graph().constant(Element::I32, 1);
  for (size_t d = 0; d < kPlaneDims; ++d) {
    const auto margin = static_cast<double>(op.flag(first) ? windows.padding[d] : 0);
    const Value start = op.graph().iota(Element::I32, windows.output, windows.start(d));
    const Value end = minimum(start + static_cast<double>(windows.size[d]),
                              static_cast<double>(plane_of(windows.input)[d]) + margin);
    count = count * (end - maximum(start, -margin));
  }
  return cast(count, element);
}

Value average_pool(Op& op) {
  const Windows windows = windows_of(op, 1, op.shape(0), op.result().sizes);
  return sum(windows.gather(op.value(0), 0), windows.tap_axes()) /
         divisors(op, 5, windows, op.result_element());
}

Value average_pool_backward(Op& op) {
  const Windows windows = windows_of(op, 2, op.shape(1), op.shape(0));
  return windows.scatter(op.value(0) / divisors(op, 6, windows, op.result_element()));
}

Windows adaptive_windows(const Shape& input, const Shape& output) {
  Shape size;
  for (size_t d = 0; d < kPlaneDims; ++d) {
    const int64_t count = plane_of(output)[d];
    require(count > 0 && plane_of(input)[d] % count == 0, "its windows differ in size");
    size.push_back(plane_of(input)[d] / count);
  }
  return {input, output, size, size};
}

Value adaptive_average_pool(Op& op) {
  const Windows windows = adaptive_windows(op.shape(0), op.result().sizes);
  return sum(windows.gather(op.value(0), 0), windows.tap_axes()) /
         static_cast<double>(ir::product(windows.size));
}

Value adaptive_average_pool_backward(Op& op) {
  const Windows windows = adaptive_windows(op.shape(1), op.shape(0));
  const IndexMap window =
      windows.plane_map([&](size_t d) { return floor_div(windows.pixel(d), windows.size[d]); });
  return view(op.value(0) / static_cast<double>(ir::product(windows.size)), windows.input, window);
}

constexpr Rule kRules[] = {
    {"max_pool2d_with_indices", max_pool},
    {"max_pool2d_with_indices_backward", max_pool_backward},
    {"avg_pool2d", average_pool},
    {"avg_pool2d_backward", average_pool_backward},
    {"_adaptive_avg_pool2d", adaptive_average_pool},
    {"_adaptive_avg_pool2d_backward", adaptive_average_pool_backward},
};

}  // namespace

Rules pooling_rules() { return kRules; }

}  // namespace braze::internal
