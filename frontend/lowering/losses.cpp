#include <ATen/core/Reduction.h>

#include "frontend/lowering/reductions.h"

namespace braze::internal {
namespace {

// The limits that LibTorch's binary cross-entropy uses.
constexpr double kLowestLog = -100;
constexpr float kSmallestVariance = 1e-12F;

Value argument(Op& op, size_t position) { return op.value(position, op.result_element()); }

Value reduce_loss(Value losses, int64_t reduction) {
  if (reduction == at::Reduction::None) return losses;
  const Shape axes = ir::sequence(losses.rank());
  return reduction == at::Reduction::Mean ? mean(losses, axes) : sum(losses, axes);
}

double mean_divisor(const Op& op, size_t input, size_t reduction) {
  return op.integer(reduction) == at::Reduction::Mean ? static_cast<double>(ir::product(op.shape(input))) : 1;
}

Value mse(Op& op) {
  const Value difference = argument(op, 0) - argument(op, 1);
  return reduce_loss(difference * difference, op.integer(2));
}

Value mse_backward(Op& op) {
  return (2 / mean_divisor(op, 1, 3)) * (argument(op, 1) - argument(op, 2)) * argument(op, 0);
}

Value is_probability(Value x) { return (x >= 0) & (x <= 1); }

Value binary_cross_entropy(Op& op) {
  require(op.shape(0) == op.shape(1), "its input and target differ in shape");
  const Value x = argument(op, 0);
  const Value target = argument(op, 1);
  op.check(~(is_probability(x) & is_probability(target)), [](bool valid) {
    TORCH_CHECK(valid, "all elements of input should be between 0 and 1, as should those of target");
  });
  const Value losses = (target - 1) * maximum(log1p(-x), kLowestLog) - target * maximum(log(x), kLowestLog);
  return reduce_loss(losses * op.value_or(2, x.element(), 1), op.integer(3));
}

Value binary_cross_entropy_backward(Op& op) {
  require(op.shape(1) == op.shape(2), "its input and target differ in shape");
  const Value x = argument(op, 1);
  const Value gradient = argument(op, 0) * (x - argument(op, 2)) / maximum((1 - x) * x, kSmallestVariance);
  return gradient * op.value_or(3, x.element(), 1) / mean_divisor(op, 1, 4);
}

/// The labels of a negative log-likelihood, against scores of shape [samples, classes].
struct Labels {
  Value chosen;   ///< For each score: whether it is its sample's class, and that is not ignored.
  Value weights;  ///< For each sample: the weight of its class, or zero if that is ignored.

  /// The scores, labels and weights are consecutive arguments, and the ignored label comes two later.
  Labels(Op& op, size_t scores) {
    const Shape& shape = op.shape(scores);
    require(shape.size() == 2, "it has no batch dim");
    const Value labels = op.value(scores + 1);
    const Value counted = unequal(labels, op.value(scores + 4));
    if (!op.indices_checked()) {
      op.check(counted & ((labels < 0) | (labels >= static_cast<double>(shape[1]))),
               [](bool valid) { TORCH_CHECK_INDEX(valid, "Target is out of bounds."); });
    }
    const Shape classes = {1};
    const Value label_or_none = spread(where(counted, labels, -1), shape, classes);
    chosen = equal(op.graph().iota(Element::I64, shape, Index::dim(1)), label_or_none);
    weights = op.has(scores + 2) ? sum(where(chosen, argument(op, scores + 2), 0), classes)
                                 : cast(counted, op.result_element());
  }
};

Value nll(Op& op) {
  const Labels labels(op, 0);
  const Value losses = sum(where(labels.chosen, -argument(op, 0), 0), Shape{1}) * labels.weights;
  if (op.integer(3) == at::Reduction::None) {
    op.set(1, op.graph().constant(losses.element(), 0));
    return losses;
  }
  const Value total_weight = sum(labels.weights, Shape{0});
  op.set(1, total_weight);
  const Value total = sum(losses, Shape{0});
  return op.integer(3) == at::Reduction::Mean ? total / total_weight : total;
}

Value nll_backward(Op& op) {
  const Labels labels(op, 1);
  Value gradient = argument(op, 0);
  if (op.integer(4) == at::Reduction::Mean) gradient = gradient / argument(op, 6);
  return where(labels.chosen, spread(-gradient * labels.weights, op.shape(1), Shape{1}), 0);
}

constexpr Rule kRules[] = {
    {"mse_loss", mse},
    {"mse_loss_backward", mse_backward},
    {"binary_cross_entropy", binary_cross_entropy},
    {"binary_cross_entropy_backward", binary_cross_entropy_backward},
    {"nll_loss_forward", nll},
    {"nll_loss_backward", nll_backward},
};

}  // namespace

Rules loss_rules() { return kRules; }

}  // namespace braze::internal
