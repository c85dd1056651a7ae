#include "frontend/lowering/activations.h"

#include <numbers>

namespace braze::internal {

Value relu(Value x) { return where(x < 0, 0, x); }

Value sigmoid(Value x) { return 1 / (1 + exp(-x)); }

Value exact_gelu(Value x) { return x * 0.5 * (1 + erf(x * (1 / std::numbers::sqrt2))); }

/// From the distance to the largest score, which cannot overflow.
Value softmax(Value x, const Dims& axes) {
  const Value weights = exp(x - spread(max(x, axes), x.shape(), axes));
  return weights * spread(1 / sum(weights, axes), x.shape(), axes);
}

namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

constexpr double kGeluScale = sqrt2 * inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

Value number(Op& op, size_t position) { return op.unrounded(position, op.result_element()); }

/// A GPU's kernels let a NaN pass the tests of some gradients, which it fails on the CPU.
Value or_nan_on_gpu(const Op& op, Value passes, Value x) {
  return op.is_on_gpu() ? passes | is_nan(x) : passes;
}

Value threshold_of(Op& op, size_t position) {
  return op.is_on_gpu() ? op.as_result(position) : number(op, position);
}

bool is_tanh_form(const Op& op, size_t position) { return op.constant(position).toStringRef() == "tanh"; }

Value gelu_tanh(Value x) { return tanh(kGeluScale * fma(kGeluCubic, x * x * x, x)); }

Value gelu(Op& op) {
  return is_tanh_form(op, 1) ? approximate_gelu(op.as_result(0)) : exact_gelu(op.as_result(0));
}

Value gelu_backward(Op& op) {
  const Value x = op.as_result(1);
  if (!is_tanh_form(op, 2)) {
    const Value density = exp(x * x * -0.5) * (inv_sqrtpi / sqrt2);
    return op.as_result(0) * (0.5 * (1 + erf(x * (1 / sqrt2))) + x * density);
  }
  const Value t = gelu_tanh(x);
  return op.as_result(0) *
         (0.5 * (1 + t) + 0.5 * x * (1 - t * t) * (kGeluScale * fma(3 * kGeluCubic, x * x, 1)));
}

Value silu_backward(Op& op) {
  const Value x = op.as_result(1);
  const Value s = sigmoid(x);
  return op.as_result(0) * s * (1 + x * (1 - s));
}

Value log_sigmoid(Op& op) {
  const Value x = op.as_result(0);
  const Value decay = exp(-abs(x));
  op.set(1, decay);
  return minimum(x, 0) - log1p(decay);
}

Value log_sigmoid_backward(Op& op) {
  // On a GPU, the forward pass saves nothing.
  const Value decay = op.is_on_gpu() ? exp(-abs(op.as_result(1))) : op.as_result(2);
  const Value share = decay / (1 + decay);
  return where(op.as_result(1) < 0, 1 - share, share) * op.as_result(0);
}

Value log_softmax(Op& op) {
  const Value x = op.as_result(0);
  const Dims axes = op.axes(1);
  const Value shifted = x - spread(max(x, axes), x.shape(), axes);
  return shifted - spread(log(sum(exp(shifted), axes)), x.shape(), axes);
}

Value softmax_backward(Op& op, bool logarithm) {
  // On a GPU, both may be wider than the result.
  const Value gradient = number(op, 0);
  const Value output = number(op, 1);
  const Dims axes = op.axes(2);
  const Value total = spread(sum(logarithm ? gradient : gradient * output, axes), output.shape(), axes);
  return logarithm ? gradient - exp(output) * total : (gradient - total) * output;
}

Value exponential_unit(Value x, Value alpha, Value scale, Value input_scale) {
  return where(x <= 0, ir::map("expm1", {x * input_scale}) * (alpha * scale), x * scale);
}

Value elu_backward(Op& op) {
  const Value x = op.as_result(5);
  const Value floor = number(op, 1) * number(op, 2);
  const Value slope = op.flag(4) ? x + floor : floor * exp(x * number(op, 3));
  return op.as_result(0) * where(or_nan_on_gpu(op, x > 0, x), number(op, 2), number(op, 3) * slope);
}

Value softplus(Op& op) {
  const Value x = op.as_result(0);
  const Value scaled = x * number(op, 1);
  return where(scaled > number(op, 2), x, log1p(exp(scaled)) / number(op, 1));
}

Value softplus_backward(Op& op) {
  const Value scaled = op.as_result(1) * number(op, 2);
  const Value growth = exp(scaled);
  return where(scaled > number(op, 3), op.as_result(0), op.as_result(0) * growth / (growth + 1));
}

Value mish_backward(Op& op) {
  const Value x = op.as_result(1);
  const Value t = tanh(log1p(exp(x)));
  return op.as_result(0) * (t + x * sigmoid(x) * (1 - t * t));
}

Value ramp(Value x) { return minimum(maximum(x + 3, 0), 6); }

Value hardswish_backward(Op& op) {
  const Value x = op.as_result(1);
  return where(x <= -3, 0, where(x < 3, op.as_result(0) * (x / 3 + 0.5), op.as_result(0)));
}

Value softshrink(Op& op) {
  const Value x = op.as_result(0);
  const Value bound = number(op, 1);
  return where(x > bound, x - bound, where(x < -bound, x + bound, x * 0));
}

std::pair<Value, Value> halves(Op& op, size_t position) {
  const int64_t dim = op.dim(position + 1, position);
  const Size half = op.shape(position)[dim] / 2;
  return {narrowed(op.value(position), dim, 0, half), narrowed(op.value(position), dim, half, half)};
}

Value glu_backward(Op& op) {
  const auto [a, b] = halves(op, 1);
  const Value gate = sigmoid(b);
  return concatenated({gate * op.value(0), (1 - gate) * gate * op.value(0) * a}, op.dim(2, 1));
}

Value prelu_backward(Op& op) {
  const Value x = op.value(1);
  op.set(1, where(x > 0, 0, x * op.value(0)));
  return where(x > 0, op.value(0), op.value(2) * op.value(0));
}

// At NaN, some of eager's gradients differ between its vector loop and its scalar one. These follow the
// first.
// clang-format off
constexpr Rule kRules[] = {
    {"threshold", [](Op& op) { const Value x = op.as_result(0); return where(x <= threshold_of(op, 1), op.as_result(2), x); }},
    {"elu", [](Op& op) { return exponential_unit(op.as_result(0), number(op, 1), number(op, 2), number(op, 3)); }},
    {"celu",
     [](Op& op) {
       const Value alpha = number(op, 1);
       return exponential_unit(op.as_result(0), alpha, op.graph().constant(alpha.element(), 1), 1 / alpha);
     }, /*needs_constants=*/true},
    {"elu_backward", elu_backward, /*needs_constants=*/true},
    {"softplus", softplus},
    {"softplus_backward", softplus_backward},
    {"mish", [](Op& op) { const Value x = op.as_result(0); return x * tanh(log1p(exp(x))); }},
    {"mish_backward", mish_backward},
    {"hardsigmoid", [](Op& op) { return ramp(op.as_result(0)) / 6; }},
    {"hardsigmoid_backward", [](Op& op) { return where(abs(op.as_result(1)) < 3, op.as_result(0) * (1.0F / 6), 0); }},
    {"hardswish", [](Op& op) { const Value x = op.as_result(0); return x * ramp(x) / 6; }},
    {"hardswish_backward", hardswish_backward},
    {"hardshrink", [](Op& op) { return where(abs(op.as_result(0)) <= op.as_result(1), 0, op.as_result(0)); }},
    {"softshrink", softshrink, /*needs_constants=*/true},
    {"hardshrink_backward softshrink_backward",
     [](Op& op) {
       const Value x = op.as_result(1);
       return where(or_nan_on_gpu(op, abs(x) > op.as_result(2), x), op.as_result(0), 0);
     }},
    {"glu", [](Op& op) { const auto [a, b] = halves(op, 0); return a * sigmoid(b); }},
    {"glu_backward", glu_backward},
    {"_prelu_kernel", [](Op& op) { const Value x = op.value(0); return where(x > 0, x, x * op.value(1)); }},
    {"_prelu_kernel_backward", prelu_backward},
    {"native_dropout_backward", [](Op& op) { return op.as_result(0) * op.as_result(1) * number(op, 2); }},
    {"relu", [](Op& op) { return relu(op.as_result(0)); }},
    {"threshold_backward", [](Op& op) { return where(op.as_result(1) <= threshold_of(op, 2), 0, op.as_result(0)); }},
    {"leaky_relu", [](Op& op) { const Value x = op.as_result(0); return where(x > 0, x, x * number(op, 1)); }},
    {"leaky_relu_backward",
     [](Op& op) {
       require(!op.flag(3), "the sign of its slope must be checked");
       return where(op.as_result(1) > 0, op.as_result(0), op.as_result(0) * number(op, 2));
     }},
    {"hardtanh", [](Op& op) { return minimum(op.as_result(2), maximum(op.as_result(1), op.as_result(0))); }},
    {"hardtanh_backward",
     [](Op& op) {
       const Value x = op.as_result(1);
       return where(or_nan_on_gpu(op, (x > number(op, 2)) & (x < number(op, 3)), x), op.as_result(0), 0);
     }},
    {"sigmoid", [](Op& op) { return sigmoid(op.as_result(0)); }},
    {"sigmoid_backward", [](Op& op) { const Value y = op.as_result(1); return op.as_result(0) * (1 - y) * y; }},
    {"tanh_backward", [](Op& op) { const Value y = op.as_result(1); return op.as_result(0) * fma(-y, y, 1); }},
    {"silu", [](Op& op) { const Value x = op.as_result(0); return x / (1 + exp(-x)); }},
    {"silu_backward", silu_backward},
    {"log_sigmoid_forward", log_sigmoid},
    {"log_sigmoid_backward", log_sigmoid_backward},
    {"gelu", gelu},
    {"gelu_backward", gelu_backward},
    {"_softmax", [](Op& op) { return softmax(op.as_result(0), op.axes(1)); }},
    {"_log_softmax", log_softmax},
    {"_softmax_backward_data", [](Op& op) { return softmax_backward(op, false); }},
    {"_log_softmax_backward_data", [](Op& op) { return softmax_backward(op, true); }},
};
// clang-format on

}  // namespace

Value approximate_gelu(Value x) { return x * 0.5 * (1 + gelu_tanh(x)); }

Rules activation_rules() { return kRules; }

}  // namespace braze::internal
