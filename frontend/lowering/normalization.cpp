#include <cfloat>

#include "frontend/lowering/reductions.h"

namespace braze::internal {
namespace {

/// Statistics that are taken over some axes of one shape.
struct Statistics {
  Shape shape;
  Dims axes;

  Value all_over(Value statistic) const { return spread(statistic, shape, axes); }
  Size count() const { return ir::product(ir::select(shape, axes)); }

  /// The gradient with respect to x of (x - mean) * scale, where the mean and the scale come from x.
  Value gradient(Value upstream, Value deviation, Value inverse_std, Value scale) const {
    const Value slope = sum(upstream * deviation, axes) * inverse_std * inverse_std / count();
    return (upstream - all_over(mean(upstream, axes)) - deviation * all_over(slope)) * all_over(scale);
  }
};

Statistics per_channel(const Shape& shape) { return {shape, non_channel_axes(std::ssize(shape))}; }

Statistics per_row(const Shape& shape, size_t trailing_dims) {
  const Dims dims = ir::sequence(std::ssize(shape));
  return {shape, Dims(dims.end() - static_cast<int64_t>(trailing_dims), dims.end())};
}

/// The mean, and the sum of squared distances from it. A GPU takes both in one pass: it has time for doubles,
/// in which a large mean does not drown the variance.
std::pair<Value, Value> moments(const Op& op, Value x, const Statistics& channels) {
  if (!op.is_on_gpu() || x.element() != Element::F32) {
    const Value center = mean(x, channels.axes);
    return {center, squared_deviations(x, center, channels.axes)};
  }
  const Value wide = cast(x, Element::F64);
  const Value total = sum(wide, channels.axes);
  const Value squares = sum(wide * wide, channels.axes);
  const Value center = total / channels.count();
  return {cast(center, Element::F32), cast(maximum(squares - total * center, 0), Element::F32)};
}

/// The forms of batch norm all start with the input, the weight and the bias, and differ after those.
struct BatchNormForm {
  bool has_statistics = true;  ///< Whether the running mean and variance come next.
  bool has_mode = true;        ///< Whether a flag for training comes before the momentum and the epsilon.
  bool is_functional = false;  ///< Whether the new statistics are results 3 and 4, rather than updates.
};

template <BatchNormForm Form = BatchNormForm{}>
Value batch_norm(Op& op) {
  constexpr size_t kMode = Form.has_statistics ? 5 : 3;
  constexpr size_t kMomentum = Form.has_mode ? kMode + 1 : kMode;
  const auto keep = [&](size_t position, Value statistic) {
    Form.is_functional ? op.set(position, statistic) : op.update(position, statistic);
  };
  const Value x = op.value(0);
  const Element element = x.element();
  const Statistics channels = per_channel(x.shape());
  const Value weight = op.value_or(1, element, 1);
  const Value bias = op.value_or(2, element, 0);
  const Value epsilon = op.value(kMomentum + 1, element);
  if (!Form.has_mode || !op.flag(kMode)) {
    require(Form.has_statistics, "it has no statistics to use");
    const Value scale = weight / sqrt(op.value(4) + epsilon);
    // Only a GPU's kernel has these results.
    op.set(1, op.value(3));
    op.set(2, 1 / sqrt(op.value(4) + epsilon));
    if (Form.is_functional) {
      keep(3, op.value(3));
      keep(4, op.value(4));
    }
    return fma(x, channels.all_over(scale), channels.all_over(bias - op.value(3) * scale));
  }
  const auto [center, squares] = moments(op, x, channels);
  const Value variance = squares / channels.count() + epsilon;
  const Value inverse_std = where(equal(variance, 0), 0, 1 / sqrt(variance));
  op.set(1, center);
  op.set(2, inverse_std);
  const Value momentum = op.value(kMomentum, element);
  const Value inertia = cast(1 - op.value(kMomentum), element);
  if (Form.has_statistics && op.has(3)) keep(3, momentum * center + inertia * op.value(3));
  if (Form.has_statistics && op.has(4))
    keep(4, momentum * (squares / (channels.count() - 1)) + inertia * op.value(4));
  return fma(x - channels.all_over(center), channels.all_over(inverse_std * weight),
             channels.all_over(broadcast(bias, center.shape())));
}

/// `center` and `inverse_std` come from the batch if it is `training`.
Value batch_norm_gradients(Op& op, Value upstream, Value x, Value center, Value inverse_std, bool training) {
  const Statistics channels = per_channel(upstream.shape());
  const Value deviation = x - channels.all_over(center);
  const Value scale = inverse_std * op.value_or(2, upstream.element(), 1);
  op.set(1, sum(upstream * deviation, channels.axes) * inverse_std);
  op.set(2, sum(upstream, channels.axes));
  return training ? channels.gradient(upstream, deviation, inverse_std, scale)
                  : upstream * channels.all_over(scale);
}

Value batch_norm_backward(Op& op) {
  const Value upstream = op.value(0);
  const bool training = op.flag(7);
  const Value inverse_std = training ? op.value(6) : 1 / sqrt(op.value(4) + op.value(8, upstream.element()));
  return batch_norm_gradients(op, upstream, op.value(1), op.value(training ? 5 : 3), inverse_std, training);
}

/// What it calls the saved variance is the inverse of the standard deviation.
Value cudnn_batch_norm_backward(Op& op) {
  return batch_norm_gradients(op, op.value(1), op.value(0), op.value(5), op.value(6), /*training=*/true);
}

Value layer_norm(Op& op) {
  const Value x = op.value(0);
  const Statistics rows = per_row(x.shape(), op.list_length(1));
  const Value center = mean(x, rows.axes);
  const Value inverse_std =
      1 / sqrt(squared_deviations(x, center, rows.axes) / rows.count() + op.value(4, x.element()));
  op.set(1, center);
  op.set(2, inverse_std);
  const Value scaled =
      (x - rows.all_over(center)) * rows.all_over(inverse_std) * op.value_or(2, x.element(), 1);
  return op.has(3) ? scaled + op.value(3) : scaled;
}

Value layer_norm_backward(Op& op) {
  const Value upstream = op.value(0);
  const Statistics rows = per_row(upstream.shape(), op.list_length(2));
  const Dims leading = ir::sequence(upstream.rank() - std::ssize(rows.axes));
  const Shape row_shape = ir::select(rows.shape, leading);
  const Value deviation = op.value(1) - rows.all_over(with_unit_dims(op.value(3), row_shape));
  const Value inverse_std = with_unit_dims(op.value(4), row_shape);
  op.set(1, sum(upstream * deviation * rows.all_over(inverse_std), leading));
  op.set(2, sum(upstream, leading));
  return rows.gradient(upstream * op.value_or(5, upstream.element(), 1), deviation, inverse_std, inverse_std);
}

Value rms_norm(Op& op) {
  const Value x = op.value(0);
  const Statistics rows = per_row(x.shape(), op.list_length(1));
  const double usual_epsilon = x.element() == Element::F64 ? DBL_EPSILON : FLT_EPSILON;
  const Value inverse_rms = 1 / sqrt(mean(x * x, rows.axes) + op.value_or(3, x.element(), usual_epsilon));
  op.set(1, inverse_rms);
  return x * rows.all_over(inverse_rms) * op.value_or(2, x.element(), 1);
}

Value rms_norm_backward(Op& op) {
  const Value upstream = op.value(0);
  const Statistics rows = per_row(upstream.shape(), op.list_length(2));
  const Dims leading = ir::sequence(upstream.rank() - std::ssize(rows.axes));
  const Value inverse_rms = rows.all_over(with_unit_dims(op.value(3), ir::select(rows.shape, leading)));
  const Value normal = op.value(1) * inverse_rms;
  const Value weighted = upstream * op.value_or(4, upstream.element(), 1);
  op.set(1, sum(upstream * normal, leading));
  return (weighted - normal * rows.all_over(mean(weighted * normal, rows.axes))) * inverse_rms;
}

/// Sums over a group go by way of those over its channels. The images keep their dims, and so any layout.
struct Groups {
  Statistics pixels;   ///< Gives [samples, channels].
  Statistics members;  ///< From [samples, groups, channels of a group] to [samples, groups].

  /// From `first` on, the arguments are the numbers of samples, channels, pixels and groups.
  Groups(const Op& op, size_t first) : pixels{op.shape(0)} {
    const Shape& shape = pixels.shape;
    require(shape.size() >= 2 && shape[0] == op.size(first) && shape[1] == op.size(first + 1),
            "its input is not a batch of channels");
    for (int64_t dim = 2; dim < std::ssize(shape); ++dim) pixels.axes.push_back(dim);
    const int64_t groups = op.integer(first + 3);
    members = {{shape[0], groups, op.integer(first + 1) / groups}, {2}};
  }

  Shape channels() const { return {pixels.shape[0], pixels.shape[1]}; }
  Value mean_of(Value channel_sums) const {
    return sum(reshape(channel_sums, members.shape), members.axes) / (members.count() * pixels.count());
  }
  Value by_channel(Value of_groups) const { return reshape(members.all_over(of_groups), channels()); }
  Value everywhere(Value of_channels) const { return pixels.all_over(broadcast(of_channels, channels())); }
};

Value group_norm(Op& op) {
  const Groups groups(op, 3);
  const Dims& axes = groups.pixels.axes;
  const Value x = op.value(0);
  const Value center = groups.mean_of(sum(x, axes));
  const Value centers = groups.by_channel(center);
  const Value inverse_std =
      1 / sqrt(groups.mean_of(squared_deviations(x, centers, axes)) + op.value(7, x.element()));
  op.set(1, center);
  op.set(2, inverse_std);
  const Value scale = groups.by_channel(inverse_std) * op.value_or(1, x.element(), 1);
  return fma(x - groups.everywhere(centers), groups.everywhere(scale),
             groups.everywhere(op.value_or(2, x.element(), 0)));
}

Value group_norm_backward(Op& op) {
  const Groups groups(op, 5);
  const Value upstream = op.value(0);
  require(op.shape(1) == upstream.shape(), "its gradient has another shape than its input");
  const Value deviation = op.value(1) - groups.everywhere(groups.by_channel(op.value(2)));
  const Value inverse_std = op.value(3);
  const Value weight = op.value_or(4, upstream.element(), 1);
  const Value total = sum(upstream, groups.pixels.axes);
  const Value along = sum(upstream * deviation, groups.pixels.axes);
  const Value inverse_stds = groups.by_channel(inverse_std);
  op.set(1, sum(along * inverse_stds, Dims{0}));
  op.set(2, sum(total, Dims{0}));
  const Value shift = groups.by_channel(groups.mean_of(total * weight));
  const Value slope = groups.by_channel(groups.mean_of(along * weight) * inverse_std * inverse_std);
  return (upstream * groups.everywhere(weight) - groups.everywhere(shift) -
          deviation * groups.everywhere(slope)) *
         groups.everywhere(inverse_stds);
}

Statistics per_slice(const Op& op, size_t weight, size_t dim) {
  Dims axes = ir::sequence(std::ssize(op.shape(weight)));
  std::erase(axes, op.dim(dim, weight));
  return {op.shape(weight), axes};
}

Value weight_norm(Op& op) {
  const Statistics slices = per_slice(op, 0, 2);
  const Value norms = sqrt(sum(op.value(0) * op.value(0), slices.axes));
  op.set(1, norms);
  return op.value(0) * slices.all_over(with_unit_dims(op.value(1), norms.shape()) / norms);
}

Value weight_norm_backward(Op& op) {
  const Statistics slices = per_slice(op, 1, 4);
  const Value along = sum(op.value(0) * op.value(1), slices.axes);
  const Value norms = with_unit_dims(op.value(3), along.shape());
  const Value scale = with_unit_dims(op.value(2), along.shape()) / norms;
  op.set(1, along / norms);
  return op.value(0) * slices.all_over(scale) -
         op.value(1) * slices.all_over(scale * along / (norms * norms));
}

constexpr Rule kRules[] = {
    {"native_group_norm", group_norm},
    {"native_group_norm_backward", group_norm_backward},
    {"_weight_norm_interface", weight_norm},
    {"_weight_norm_interface_backward", weight_norm_backward},
    {"_fused_rms_norm", rms_norm},
    {"_fused_rms_norm_backward", rms_norm_backward},
    {"_native_batch_norm_legit", batch_norm<>},
    {"_native_batch_norm_legit.no_stats", batch_norm<BatchNormForm{.has_statistics = false}>},
    {"_native_batch_norm_legit_no_training", batch_norm<BatchNormForm{.has_mode = false}>},
    {"_native_batch_norm_legit_functional", batch_norm<BatchNormForm{.is_functional = true}>},
    {"cudnn_batch_norm", batch_norm<>},
    {"cudnn_batch_norm_backward", cudnn_batch_norm_backward},
    {"native_batch_norm", batch_norm<>},
    {"native_batch_norm_backward", batch_norm_backward},
    {"native_layer_norm", layer_norm},
    {"native_layer_norm_backward", layer_norm_backward},
};

}  // namespace

Rules normalization_rules() { return kRules; }

}  // namespace braze::internal
