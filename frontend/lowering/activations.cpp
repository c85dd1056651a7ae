#include <numbers>

#include "frontend/lowering/op.h"

namespace braze::internal {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

constexpr double kGeluScale = sqrt2 * inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

Value argument(Op& op, size_t position) { return op.value(position, op.result_element()); }
Value number(Op& op, size_t position) { return op.unrounded(position, op.result_element()); }

Value sigmoid(Value x) { return 1 / (1 + exp(-x)); }

bool is_tanh_form(const Op& op, size_t position) { return op.constant(position).toStringRef() == "tanh"; }

Value gelu_tanh(Value x) { return tanh(kGeluScale * fma(kGeluCubic, x * x * x, x)); }

Value gelu(Op& op) {
  const Value x = argument(op, 0);
  return x * 0.5 * (1 + (is_tanh_form(op, 1) ? gelu_tanh(x) : erf(x * (1 / sqrt2))));
}

Value gelu_backward(Op& op) {
  const Value x = argument(op, 1);
  if (!is_tanh_form(op, 2)) {
    const Value density = exp(x * x * -0.5) * (inv_sqrtpi / sqrt2);
    return argument(op, 0) * (0.5 * (1 + erf(x * (1 / sqrt2))) + x * density);
  }
  const Value t = gelu_tanh(x);
  return argument(op, 0) *
         (0.5 * (1 + t) + 0.5 * x * (1 - t * t) * (kGeluScale * fma(3 * kGeluCubic, x * x, 1)));
}

Value silu_backward(Op& op) {
  const Value x = argument(op, 1);
  const Value s = sigmoid(x);
  return argument(op, 0) * s * (1 + x * (1 - s));
}

Value log_sigmoid(Op& op) {
  const Value x = argument(op, 0);
  const Value decay = exp(-abs(x));
  op.set(1, decay);
  return minimum(x, 0) - log1p(decay);
}

Value log_sigmoid_backward(Op& op) {
  const Value decay = argument(op, 2);
  const Value share = decay / (1 + decay);
  return where(argument(op, 1) < 0, 1 - share, share) * argument(op, 0);
}

/// Softmax is computed from the distance to the largest score, which cannot overflow.
Value softmax(Op& op, bool logarithm) {
  const Value x = argument(op, 0);
  const Shape axes = op.axes(1);
  const Value shifted = x - spread(max(x, axes), x.shape(), axes);
  const Value total = sum(exp(shifted), axes);
  return logarithm ? shifted - spread(log(total), x.shape(), axes)
                   : exp(shifted) * spread(1 / total, x.shape(), axes);
}

Value softmax_backward(Op& op, bool logarithm) {
  const Value gradient = argument(op, 0);
  const Value output = argument(op, 1);
  const Shape axes = op.axes(2);
  const Value total = spread(sum(logarithm ? gradient : gradient * output, axes), output.shape(), axes);
  return logarithm ? gradient - exp(output) * total : (gradient - total) * output;
}

// clang-format off
constexpr Rule kRules[] = {
    {"relu", [](Op& op) { const Value x = argument(op, 0); return where(x < 0, 0, x); }},
    {"threshold_backward", [](Op& op) { return where(argument(op, 1) <= number(op, 2), 0, argument(op, 0)); }},
    {"leaky_relu", [](Op& op) { const Value x = argument(op, 0); return where(x > 0, x, x * number(op, 1)); }},
    {"leaky_relu_backward",
     [](Op& op) {
       require(!op.flag(3), "the sign of its slope must be checked");
       return where(argument(op, 1) > 0, argument(op, 0), argument(op, 0) * number(op, 2));
     }},
    {"hardtanh", [](Op& op) { return minimum(argument(op, 2), maximum(argument(op, 1), argument(op, 0))); }},
    {"hardtanh_backward",
     [](Op& op) {
       const Value x = argument(op, 1);
       return where((x <= number(op, 2)) | (x >= number(op, 3)), 0, argument(op, 0));
     }},
    {"sigmoid", [](Op& op) { return sigmoid(argument(op, 0)); }},
    {"sigmoid_backward", [](Op& op) { const Value y = argument(op, 1); return argument(op, 0) * (1 - y) * y; }},
    {"tanh_backward", [](Op& op) { const Value y = argument(op, 1); return argument(op, 0) * fma(-y, y, 1); }},
    {"silu", [](Op& op) { const Value x = argument(op, 0); return x / (1 + exp(-x)); }},
    {"silu_backward", silu_backward},
    {"log_sigmoid_forward", log_sigmoid},
    {"log_sigmoid_backward", log_sigmoid_backward},
    {"gelu", gelu},
    {"gelu_backward", gelu_backward},
    {"_softmax", [](Op& op) { return softmax(op, false); }},
    {"_log_softmax", [](Op& op) { return softmax(op, true); }},
    {"_softmax_backward_data", [](Op& op) { return softmax_backward(op, false); }},
    {"_log_softmax_backward_data", [](Op& op) { return softmax_backward(op, true); }},
};
// clang-format on

}  // namespace

Rules activation_rules() { return kRules; }

}  // namespace braze::internal
