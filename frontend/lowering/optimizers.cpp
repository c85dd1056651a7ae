// The ops that update whole lists of parameters. The _foreach_ ops need no rules: they call one op for each
// tensor.
#include "frontend/lowering/op.h"

namespace braze::internal {
namespace {

/// GradScaler's pass over the gradients.
Value unscale(Op& op) {
  const Value inverse_scale = with_unit_dims(op.value(2), {});
  Value found = with_unit_dims(op.value(1), {});
  for (const TensorRef& gradient : op.tensors(0)) {
    const Value x = op.read(gradient);
    const Value is_bad = cast(~(abs(x) < HUGE_VAL), Element::F32);
    found = where(max(is_bad, ir::sequence(x.rank())) > 0, 1, found);
    op.write(x * cast(inverse_scale, x.element()), gradient);
  }
  op.update(1, found);
  return {};
}

/// The numbers of a fused optimizer are doubles, which each parameter takes in its own type.
Value number(Op& op, size_t position) { return with_unit_dims(op.value(position, Element::F64), {}); }
Value like(Value number, const Value& model) { return cast(number, model.element()); }

/// The arguments from `first` on are GradScaler's scale and its verdict.
void require_no_scaler(const Op& op, size_t first) {
  require(!op.has(first) && !op.has(first + 1), "it unscales its gradients itself");
}

Value decayed(Value gradient, Value parameter, Value decay) {
  return where(equal(decay, 0), gradient, gradient + parameter * like(decay, parameter));
}

Value adam(Op& op, bool decouples_decay) {
  require_no_scaler(op, 13);
  const auto [rate, beta1, beta2, decay] =
      std::array{number(op, 6), number(op, 7), number(op, 8), number(op, 9)};
  const auto [parameters, gradients, means, squares, peaks, counts] =
      std::array{op.tensors(0), op.tensors(1), op.tensors(2), op.tensors(3), op.tensors(4), op.tensors(5)};
  for (size_t i = 0; i < parameters.size(); ++i) {
    Value parameter = op.read(parameters[i]);
    Value gradient = op.flag(12) ? -op.read(gradients[i]) : op.read(gradients[i]);
    if (decouples_decay) {
      parameter = parameter * like(1 - rate * decay, parameter);
    } else {
      gradient = decayed(gradient, parameter, decay);
    }
    const Value mean = op.read(means[i]) + like(1 - beta1, parameter) * (gradient - op.read(means[i]));
    Value square =
        op.read(squares[i]) * like(beta2, parameter) + like(1 - beta2, parameter) * gradient * gradient;
    op.write(mean, means[i]);
    op.write(square, squares[i]);
    if (op.flag(11)) op.write(square = maximum(op.read(peaks[i]), square), peaks[i]);
    const Value count = with_unit_dims(cast(op.read(counts[i]), Element::F64), {});
    const auto correction = [&](Value beta) { return 1 - ir::map("pow", {beta, count}); };
    const Value denominator =
        sqrt(square) / like(sqrt(correction(beta2)), parameter) + like(number(op, 10), parameter);
    op.write(parameter - like(rate / correction(beta1), parameter) * mean / denominator, parameters[i]);
  }
  return {};
}

Value sgd(Op& op) {
  require_no_scaler(op, 10);
  const auto [parameters, gradients, velocities] = std::array{op.tensors(0), op.tensors(1), op.tensors(2)};
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Value parameter = op.read(parameters[i]);
    Value change =
        decayed(op.flag(8) ? -op.read(gradients[i]) : op.read(gradients[i]), parameter, number(op, 3));
    if (!velocities.empty()) {
      const Value momentum = like(number(op, 4), parameter);
      const Value velocity =
          op.flag(9) ? change
                     : op.read(velocities[i]) * momentum + change * like(1 - number(op, 6), parameter);
      op.write(velocity, velocities[i]);
      change = op.flag(7) ? change + velocity * momentum : velocity;
    }
    op.write(parameter - change * like(number(op, 5), parameter), parameters[i]);
  }
  return {};
}

// clang-format off
constexpr Rule kRules[] = {
    {"_amp_foreach_non_finite_check_and_unscale", unscale},
    {"_fused_adam _fused_adam.tensor_lr", [](Op& op) { return adam(op, false); }},
    {"_fused_adamw _fused_adamw.tensor_lr", [](Op& op) { return adam(op, true); }},
    {"_fused_sgd _fused_sgd.tensor_lr", sgd},
};
// clang-format on

}  // namespace

Rules optimizer_rules() { return kRules; }

}  // namespace braze::internal
