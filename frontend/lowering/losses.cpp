#include <ATen/core/Reduction.h>

#include "frontend/lowering/reductions.h"

namespace braze::internal {
namespace {

// The limits that LibTorch's binary cross-entropy uses.
constexpr double kLowestLog = -100;
constexpr float kSmallestVariance = 1e-12F;

Value reduce_loss(Value losses, int64_t reduction) {
  if (reduction == at::Reduction::None) return losses;
  const Dims axes = ir::sequence(losses.rank());
  return reduction == at::Reduction::Mean ? mean(losses, axes) : sum(losses, axes);
}

Size mean_divisor(const Op& op, size_t input, size_t reduction) {
  return op.integer(reduction) == at::Reduction::Mean ? ir::product(op.shape(input)) : 1;
}

/// Divided in float64, as eager does.
Value over_divisor(Op& op, double number, Size divisor) {
  const Element element = computed_as(op.result_element());
  if (divisor.is_constant())
    return op.graph().constant(element, number / static_cast<double>(divisor.pinned()));
  return cast(number / op.graph().number(Element::F64, divisor), element);
}

Value mse(Op& op) {
  const Value difference = op.as_result(0) - op.as_result(1);
  return reduce_loss(difference * difference, op.integer(2));
}

void require_wide_on_gpu(const Op& op) {
  require(!op.is_on_gpu() || op.result_element() != Element::F16,
          "a GPU rounds its small constants to float16");
}

Value mse_backward(Op& op) {
  require_wide_on_gpu(op);
  return over_divisor(op, 2, mean_divisor(op, 1, 3)) * (op.as_result(1) - op.as_result(2)) * op.as_result(0);
}

Value is_probability(Value x) { return (x >= 0) & (x <= 1); }

Value binary_cross_entropy(Op& op) {
  require(op.shape(0) == op.shape(1), "its input and target differ in shape");
  const Value x = op.as_result(0);
  const Value target = op.as_result(1);
  op.check(~(is_probability(x) & is_probability(target)), [](bool valid) {
    TORCH_CHECK(valid, "all elements of input should be between 0 and 1, as should those of target");
  });
  const Value losses = (target - 1) * maximum(log1p(-x), kLowestLog) - target * maximum(log(x), kLowestLog);
  return reduce_loss(losses * op.value_or(2, x.element(), 1), op.integer(3));
}

Value binary_cross_entropy_backward(Op& op) {
  require_wide_on_gpu(op);
  require(op.shape(1) == op.shape(2), "its input and target differ in shape");
  const Value x = op.as_result(1);
  const Value gradient = op.as_result(0) * (x - op.as_result(2)) / maximum((1 - x) * x, kSmallestVariance);
  return gradient * op.value_or(3, x.element(), 1) / mean_divisor(op, 1, 4);
}

/// The labels of a negative log-likelihood, against scores of shape [samples, classes, ...] or [classes].
struct Labels {
  Dims classes;   ///< That axis of the scores.
  Value chosen;   ///< For each score: whether it is its sample's class, and that is not ignored.
  Value weights;  ///< For each sample: the weight of its class, or zero if that is ignored.

  /// The scores, labels and weights are consecutive arguments, and the ignored label comes two later.
  Labels(Op& op, size_t scores) : classes{op.shape(scores).size() == 1 ? 0 : 1} {
    const Shape& shape = op.shape(scores);
    Shape samples = shape;
    samples.erase(samples.begin() + classes[0]);
    const Value labels = with_unit_dims(op.value(scores + 1, Element::I64), samples);
    const Value counted = unequal(labels, op.value(scores + 4));
    if (!op.indices_checked()) {
      op.check(counted & ((labels < 0) | (labels >= shape[classes[0]])),
               [](bool valid) { TORCH_CHECK_INDEX(valid, "Target is out of bounds."); });
    }
    const Value label_or_none = spread(where(counted, labels, -1), shape, classes);
    chosen = equal(op.graph().iota(Element::I64, shape, Index::dim(classes[0])), label_or_none);
    weights =
        op.has(scores + 2)
            ? sum(where(chosen, view(op.as_result(scores + 2), shape, ir::dims_map(classes)), 0), classes)
            : cast(counted, op.result_element());
  }
};

Value nll(Op& op) {
  require(!op.is_on_gpu() || op.shape(0).size() > 1, "a GPU has rules of its own for a single sample");
  const Labels labels(op, 0);
  const Value losses = sum(where(labels.chosen, -op.as_result(0), 0), labels.classes) * labels.weights;
  if (op.integer(3) == at::Reduction::None && losses.rank() > 0) {
    op.set(1, op.graph().constant(losses.element(), 0));
    return losses;
  }
  const Dims samples = ir::sequence(losses.rank());
  const Value total_weight = sum(labels.weights, samples);
  op.set(1, total_weight);
  const Value total = sum(losses, samples);
  return op.integer(3) == at::Reduction::Mean ? total / total_weight : total;
}

Value nll_backward(Op& op) {
  const Labels labels(op, 1);
  Value gradient = op.as_result(0);
  if (op.integer(4) == at::Reduction::Mean) gradient = gradient / op.as_result(6);
  if (ir::product(gradient.shape()) == 1) gradient = with_unit_dims(gradient, {});
  return where(labels.chosen, spread(-gradient * labels.weights, op.shape(1), labels.classes), 0);
}

/// Quadratic up to a bound, and linear beyond. Huber's loss is the smooth L1 loss times that bound.
Value smooth_l1(Op& op, bool is_huber) {
  const Value distance = abs(op.as_result(0) - op.as_result(1));
  const double bound = op.real(3);
  const Value losses = where(distance < bound, 0.5 * distance * distance / bound, distance - 0.5 * bound);
  return reduce_loss(is_huber ? losses * bound : losses, op.integer(2));
}

Value smooth_l1_backward(Op& op, bool is_huber) {
  const Value difference = op.as_result(1) - op.as_result(2);
  const double bound = op.real(4);
  const Value slope = where(difference <= -bound, -1, where(difference >= bound, 1, difference / bound));
  return slope * op.as_result(0) * over_divisor(op, is_huber ? bound : 1, mean_divisor(op, 1, 3));
}

Value soft_margin_backward(Op& op) {
  const Value decay = exp(-op.as_result(1) * op.as_result(2));
  return -op.as_result(2) * decay / (1 + decay) * op.as_result(0) / mean_divisor(op, 1, 3);
}

constexpr Rule kRules[] = {
    {"mse_loss", mse},
    {"mse_loss_backward", mse_backward},
    {"binary_cross_entropy", binary_cross_entropy},
    {"binary_cross_entropy_backward", binary_cross_entropy_backward},
    {"nll_loss_forward nll_loss2d_forward", nll},
    {"nll_loss_backward nll_loss2d_backward", nll_backward},
    {"smooth_l1_loss", [](Op& op) { return smooth_l1(op, false); }, /*needs_constants=*/true},
    {"huber_loss", [](Op& op) { return smooth_l1(op, true); }, /*needs_constants=*/true},
    {"smooth_l1_loss_backward", [](Op& op) { return smooth_l1_backward(op, false); },
     /*needs_constants=*/true},
    {"huber_loss_backward", [](Op& op) { return smooth_l1_backward(op, true); }, /*needs_constants=*/true},
    {"soft_margin_loss",
     [](Op& op) { return reduce_loss(log1p(exp(-op.as_result(0) * op.as_result(1))), op.integer(2)); }},
    {"soft_margin_loss_backward", soft_margin_backward},
};

}  // namespace

Rules loss_rules() { return kRules; }

}  // namespace braze::internal
