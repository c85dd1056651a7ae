// Interpolation, padding and adaptive pooling treat one dim after the other: each output is a weighted sum of
// a few inputs. An index beyond the edge is clamped to it.
#include "frontend/lowering/indexing.h"
#include "frontend/lowering/pooling.h"

namespace braze::internal {
namespace {

constexpr int64_t kChannelsWorthMoving = 8;

/// How each position along one dim of the output is made from the input. The values are [outputs, taps].
struct Taps {
  Value index;
  Value weight;  ///< Without one, there is one tap, which is copied.
  Value counts;  ///< If there is one, the taps for which it is false are left out.
};

using TapMaker = std::function<std::optional<Taps>(int64_t dim, Size inputs, Size outputs)>;

Value along(Value per_tap, const Shape& loops, int64_t dim) {
  return view(per_tap, loops, ir::dims_map(Dims{dim, dim + 1}));
}

Value weighted(Value terms, const Taps& taps, int64_t dim) {
  const Shape loops = terms.shape();
  if (taps.weight) terms = terms * along(taps.weight, loops, dim);
  return taps.counts ? where(along(taps.counts, loops, dim), terms, 0) : terms;
}

/// Resamples the last `dims` dims of the first argument; or, as the gradient, spreads it back over the input.
Value resample(Op& op, int64_t dims, bool is_gradient, const TapMaker& make_taps) {
  Value x = op.value(0);
  const int64_t first = x.rank() - dims;
  const Shape inputs = is_gradient ? op.result().sizes : op.shape(0);
  const Shape outputs = is_gradient ? op.shape(0) : op.result().sizes;
  // With the channels last, a processor moves whole vectors, and in the layout of its convolutions.
  const bool moves_channels =
      !op.is_on_gpu() && first > 0 && inputs[first - 1].hint() >= kChannelsWorthMoving;
  Dims order = ir::sequence(x.rank());
  if (moves_channels) ir::move_inward(order, first - 1);
  if (moves_channels) x = permuted(x, order);
  for (int64_t number = dims - 1; number >= 0; --number) {
    const std::optional<Taps> taps = make_taps(number, inputs[first + number], outputs[first + number]);
    if (!taps) continue;
    const int64_t dim = first + number - (moves_channels ? 1 : 0);
    Shape shape = x.shape();
    shape[dim] = inputs[first + number];
    const ir::Indexing indexing = selecting(shape, dim, taps->index);
    if (is_gradient) {
      const Value shares = weighted(spread(x, indexing.loops, Dims{dim + 1}), *taps, dim);
      x = scatter(op.graph().constant(x.element(), 0, shape), shares, indexing, /*adds=*/true);
    } else if (taps->weight) {
      x = sum(weighted(gather(x, indexing), *taps, dim), Dims{dim + 1});
    } else {
      shape[dim] = outputs[first + number];
      x = with_unit_dims(gather(x, indexing), shape);
    }
  }
  return moves_channels ? view(x, op.result().sizes, ir::dims_map(order)) : x;
}

Value output_numbers(Op& op, Size outputs, Size taps = 1) {
  return op.graph().iota(Element::I64, Shape{outputs, taps}, Index::dim(0));
}
Value tap_numbers(Op& op, Size outputs, Size taps) {
  return op.graph().iota(Element::I64, Shape{outputs, taps}, Index::dim(1));
}

Element real_element(Op& op) {
  require(is_float(op.result_element()), "it is not generated for this type");
  return computed_as(op.result_element());
}

// Interpolation. The arguments are: a tensor, the output size, the input size if this is a gradient,
// align_corners unless it takes the nearest, and a scale for each dim.

int64_t interpolated_dims(const Op& op) { return std::ssize(op.shape(0)) - 2; }

/// Nothing if it changes with the sizes.
std::optional<double> step_of(const Op& op, size_t scale, Size inputs, Size outputs) {
  if (op.has(scale) && op.real(scale) > 0) return 1 / op.real(scale);
  const int64_t now_in = inputs.current();
  const int64_t now_out = outputs.current();
  if (inputs * now_out != outputs * now_in) return std::nullopt;
  return static_cast<double>(now_in) / static_cast<double>(now_out);
}

ir::Operand ratio(Op& op, Size inputs, Size outputs) {
  if (are_constant(inputs, outputs))
    return static_cast<double>(inputs.pinned()) / static_cast<double>(outputs.pinned());
  return cast(op.graph().number(Element::F64, inputs) / outputs, real_element(op));
}

template <typename Real>
int64_t nearest_index(double step, double shift, int64_t output, int64_t inputs) {
  const auto source =
      static_cast<float>(static_cast<Real>(step) * (static_cast<Real>(output) + static_cast<Real>(shift)));
  return std::min(static_cast<int64_t>(std::floor(source)), inputs - 1);
}

/// A GPU's gradient goes the other way: each input collects the outputs from its own first on. That is found
/// in float32, with or without a fused multiply-add.
bool gpu_collects(int64_t input, int64_t output, float scale, float shift) {
  const auto starts_by = [&](int64_t from, bool fused) {
    const auto place = static_cast<float>(from);
    const volatile float product = place * scale;
    return std::ceil(fused ? std::fma(place, scale, -shift) : product - shift) <= static_cast<double>(output);
  };
  return std::ranges::all_of(std::array{false, true}, [&](bool fused) {
    return starts_by(input, fused) && !starts_by(input + 1, fused);
  });
}

/// Eager has kernels that work in float32, in float64, and by shortcuts for equal and double sizes.
bool do_kernels_agree(const Op& op, size_t given, int64_t inputs, int64_t outputs, bool is_gradient,
                      double shift) {
  const double step = step_of(op, given, inputs, outputs).value_or(1);
  const float scale = op.has(given) && op.real(given) > 0
                          ? static_cast<float>(op.real(given))
                          : static_cast<float>(outputs) / static_cast<float>(inputs);
  const bool has_shortcut = outputs == inputs || outputs == 2 * inputs;
  return std::ranges::all_of(ir::sequence(outputs), [&](int64_t output) {
    const int64_t index = nearest_index<float>(step, shift, output, inputs);
    return index == nearest_index<double>(step, shift, output, inputs) &&
           (!has_shortcut || index == output * inputs / outputs) &&
           (!is_gradient || !op.is_on_gpu() || gpu_collects(index, output, scale, static_cast<float>(shift)));
  });
}

/// Whether no kernel rounds, whatever the sizes.
bool is_exact(double step, Size inputs, Size outputs) {
  constexpr int64_t kExactInFloat32 = 1 << 22;
  return std::ranges::any_of(std::array{1, 2, 4, 8, 16, 32},
                             [&](int times) { return step * times == 1 && outputs == times * inputs; }) &&
         outputs < kExactInFloat32;
}

/// Where each pixel is just repeated, views do without indices. Null elsewhere.
Value repeat_pixels(Op& op, bool is_gradient) {
  const Shape& inputs = is_gradient ? op.result().sizes : op.shape(0);
  const Shape& outputs = is_gradient ? op.shape(0) : op.result().sizes;
  Shape loops = {inputs[0], inputs[1]};
  Dims repeats;
  for (int64_t dim = 2; dim < std::ssize(inputs); ++dim) {
    const double step = step_of(op, dim + (is_gradient ? 1 : 0), inputs[dim], outputs[dim]).value_or(0);
    if (!is_exact(step, inputs[dim], outputs[dim])) return {};
    loops.insert(loops.end(), {inputs[dim], std::lround(1 / step)});
    repeats.push_back(std::ssize(loops) - 1);
  }
  return is_gradient ? sum(reshape(op.value(0), loops), repeats)
                     : reshape(spread(op.value(0), loops, repeats), outputs);
}

Value nearest(Op& op, bool is_gradient, double shift) {
  if (const Value repeated = repeat_pixels(op, is_gradient)) return repeated;
  return resample(
      op, interpolated_dims(op), is_gradient,
      [&](int64_t dim, Size inputs, Size outputs) -> std::optional<Taps> {
        const size_t given = (is_gradient ? 3 : 2) + dim;
        const double step = step_of(op, given, inputs, outputs).value_or(0);
        require(are_constant(inputs, outputs)
                    ? do_kernels_agree(op, given, inputs.pinned(), outputs.pinned(), is_gradient, shift)
                    : is_exact(step, inputs, outputs),
                "eager's choice of pixels depends on its kernel");
        if (inputs == outputs) return std::nullopt;
        return Taps{.index =
                        cast((cast(output_numbers(op, outputs), Element::F32) + shift) * step, Element::I64)};
      });
}

/// Keys' kernel, with a = -0.75.
Value cubic_weight(Value distance) {
  constexpr double kA = -0.75;
  const Value near = ((kA + 2) * distance - (kA + 3)) * distance * distance + 1;
  return where(distance <= 1, near, ((kA * distance - 5 * kA) * distance + 8 * kA) * distance - 4 * kA);
}

Value interpolate(Op& op, bool is_gradient, bool is_cubic) {
  const size_t align_corners = is_gradient ? 3 : 2;
  const Element element = real_element(op);
  return resample(
      op, interpolated_dims(op), is_gradient,
      [&](int64_t dim, Size inputs, Size outputs) -> std::optional<Taps> {
        const std::optional<double> step = step_of(op, align_corners + 1 + dim, inputs, outputs);
        if (inputs == outputs) {
          require(step == 1 || op.flag(align_corners), "eager's use of its scale depends on its kernel");
          return std::nullopt;
        }
        require(!step || op.flag(align_corners) || inputs < outputs || inputs > outputs,
                "its sizes are equal by chance");
        const int64_t taps = is_cubic ? 4 : 2;
        const Value output = cast(output_numbers(op, outputs, taps), element);
        Value source = op.flag(align_corners)
                           ? output * (outputs == 1 ? 0.0 : ratio(op, inputs - 1, outputs - 1))
                           : (output + 0.5) * (step ? *step : ratio(op, inputs, outputs)) - 0.5;
        if (!is_cubic) source = maximum(source, 0);
        const Value before = minimum(ir::map("floor", {source}), inputs - 1);
        const Value offset = cast(tap_numbers(op, outputs, taps), element) - (is_cubic ? 1 : 0);
        const Value distance = abs(minimum(source - before, 1) - offset);
        Taps result{cast(before + offset, Element::I64), is_cubic ? cubic_weight(distance) : 1 - distance};
        // A call whose sizes happen to be equal copies, so no infinity spreads to its neighbours.
        if (!is_surely_below(inputs, outputs) && !is_surely_below(outputs, inputs))
          result.counts = unequal(op.graph().number(Element::I64, inputs), outputs) | equal(distance, 0);
        return result;
      });
}

// Padding and pooling

Value pad(Op& op, bool is_gradient, bool reflects) {
  const Dims padding = op.constant(is_gradient ? 2 : 1).toIntVector();
  const int64_t dims = std::ssize(padding) / 2;
  return resample(op, dims, is_gradient, [&](int64_t dim, Size inputs, Size outputs) -> std::optional<Taps> {
    // The list starts with the last dim.
    const int64_t before = padding[2 * (dims - 1 - dim)];
    if (before == 0 && inputs == outputs) return std::nullopt;
    const Value source = output_numbers(op, outputs) - static_cast<double>(before);
    const Size last = inputs - 1;
    return Taps{.index = reflects ? last - abs(last - abs(source)) : source};
  });
}

Value adaptive_average(Op& op, int64_t dims, bool is_gradient) {
  const Element element = real_element(op);
  if (const Value pooled = even_adaptive_average(op, dims, is_gradient)) return pooled;
  return resample(op, dims, is_gradient, [&](int64_t, Size inputs, Size outputs) -> std::optional<Taps> {
    if (inputs == outputs) return std::nullopt;
    const Size taps = ir::ceil_div(inputs, outputs) + (inputs % outputs == 0 ? 0 : 1);
    const auto scaled = [&](Size offset) {
      return op.graph().iota(Element::I64, Shape{outputs, taps},
                             floor_div(Index::dim(0) * inputs + offset, outputs));
    };
    const Value start = scaled(0);
    const Value length = scaled(inputs + outputs - 1) - start;
    const Value tap = tap_numbers(op, outputs, taps);
    return Taps{start + tap, 1 / cast(length, element), tap < length};
  });
}

// clang-format off
constexpr Rule kRules[] = {
    {"upsample_nearest1d upsample_nearest2d upsample_nearest3d", [](Op& op) { return nearest(op, false, 0); }, /*needs_constants=*/true},
    {"upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward",
     [](Op& op) { return nearest(op, true, 0); }, /*needs_constants=*/true},
    {"_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
     [](Op& op) { return nearest(op, false, 0.5); }, /*needs_constants=*/true},
    {"_upsample_nearest_exact1d_backward _upsample_nearest_exact2d_backward _upsample_nearest_exact3d_backward",
     [](Op& op) { return nearest(op, true, 0.5); }, /*needs_constants=*/true},
    {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d",
     [](Op& op) { return interpolate(op, false, false); }, /*needs_constants=*/true},
    {"upsample_linear1d_backward upsample_bilinear2d_backward upsample_trilinear3d_backward",
     [](Op& op) { return interpolate(op, true, false); }, /*needs_constants=*/true},
    {"upsample_bicubic2d", [](Op& op) { return interpolate(op, false, true); }, /*needs_constants=*/true},
    {"upsample_bicubic2d_backward", [](Op& op) { return interpolate(op, true, true); }, /*needs_constants=*/true},

    {"reflection_pad1d reflection_pad2d reflection_pad3d", [](Op& op) { return pad(op, false, true); }},
    {"reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward", [](Op& op) { return pad(op, true, true); }},
    {"replication_pad1d replication_pad2d replication_pad3d", [](Op& op) { return pad(op, false, false); }},
    {"replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward", [](Op& op) { return pad(op, true, false); }},

    {"_adaptive_avg_pool2d", [](Op& op) { return adaptive_average(op, 2, false); }},
    {"_adaptive_avg_pool2d_backward", [](Op& op) { return adaptive_average(op, 2, true); }},
    {"_adaptive_avg_pool3d", [](Op& op) { return adaptive_average(op, 3, false); }},
    {"_adaptive_avg_pool3d_backward", [](Op& op) { return adaptive_average(op, 3, true); }},
};
// clang-format on

}  // namespace

Rules resampling_rules() { return kRules; }

}  // namespace braze::internal
