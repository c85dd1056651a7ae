// The ops of frontend/capture/lstm_layer.cpp. Only the product with the state goes step by step; the products
// with the input, and the gradients of the weights, are one contraction each.
#include "frontend/lowering/activations.h"
#include "frontend/lowering/matmul.h"

namespace braze::internal {
namespace {

constexpr int64_t kGates = 4;

/// The part of a tensor at one position of its first dim.
TensorRef part_of(TensorRef tensor, int64_t position) {
  tensor.placement.offset += position * tensor.placement.steps.front();
  tensor.placement.steps.erase(tensor.placement.steps.begin());
  tensor.sizes.erase(tensor.sizes.begin());
  return tensor;
}

/// Views `x` over the loops, each of its dims moving with the one that is listed for it.
Value over(const Shape& loops, Value x, const Dims& dims) { return view(x, loops, ir::dims_map(dims)); }

Value forward(Op& op) {
  const Shape& input = op.shape(0);
  const int64_t steps = fixed(input[0]);
  const int64_t width = fixed(op.shape(1)[1]);
  const Shape loops = {steps, input[1], kGates * width, input[2]};
  Value projected = contract(over(loops, op.value(0), {0, 1, 3}), over(loops, op.value(3), {2, 3}),
                             {.result_rank = 3, .rhs_channel = 2, .lhs_channel = 1});
  if (op.has(5)) projected = projected + op.value(5);
  const Value state_weight = transposed(op.value(4));
  Value state = op.value(1);
  Value cells = op.value(2);
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t t = op.flag(6) ? steps - 1 - i : i;
    const Value sums = matmul(state, state_weight) +
                       view(projected, Shape{input[1], kGates * width}, {t, Index::dim(0), Index::dim(1)});
    std::array<Value, kGates> gate;
    for (int64_t g = 0; g < kGates; ++g) {
      const Value sum = narrowed(sums, 1, g * width, width);
      gate.at(g) = g == 2 ? tanh(sum) : sigmoid(sum);
      op.write(gate.at(g), part_of(part_of(op.result(4), t), g));
    }
    cells = fma(gate[1], cells, gate[0] * gate[2]);
    state = gate[3] * tanh(cells);
    op.write(cells, part_of(op.result(3), t));
    op.write(state, part_of(op.result(0), t));
  }
  op.set(1, state);
  op.set(2, cells);
  return {};
}

class Backward {
 public:
  explicit Backward(Op& op)
      : op_(op),
        steps_(fixed(op.shape(3)[0])),
        batch_(op.shape(3)[1]),
        width_(op.shape(4)[1]),
        reverse_(op.flag(11)),
        of_sums_(op.graph().temporary(
            {.element = op.result_element(), .size = steps_ * kGates * batch_ * width_})) {}

  void build() {
    Value of_state = op_.value(1);
    Value of_cells = op_.value(2);
    const Value state_weight = by_gate(op_.value(7));
    for (int64_t i = steps_ - 1; i >= 0; --i) {
      of_cells = step(i, of_state + op_.read(part_of(argument(0), time(i))), of_cells);
      of_state = with_unit_dims(through(state_weight, sums(time(i), 1)), Shape{batch_, width_});
    }
    op_.set(0, through(by_gate(op_.value(6)), sums(0, steps_)));
    op_.set(1, of_state);
    op_.set(2, of_cells);
    set_by_gate(3, against(op_.value(3), sums(0, steps_)));
    Value of_state_weight = against(with_unit_dims(op_.value(4), Shape{1, batch_, width_}), sums(time(0), 1));
    if (steps_ > 1) {
      const Value earlier_states = narrowed(op_.value(8), 0, reverse_ ? 1 : 0, steps_ - 1);
      of_state_weight = against(earlier_states, sums(reverse_ ? 0 : 1, steps_ - 1)) + of_state_weight;
    }
    set_by_gate(4, of_state_weight);
    set_by_gate(5, sum(sums(0, steps_), Dims{0, 2}));
  }

 private:
  TensorRef argument(size_t position) const { return op_.tensors(position).front(); }
  int64_t time(int64_t step) const { return reverse_ ? steps_ - 1 - step : step; }

  /// The gradients of the gates' sums, as [steps, gate, batch, width].
  Value sums(int64_t first, int64_t count) const {
    const Shape shape = {count, kGates, batch_, width_};
    return op_.graph().read(of_sums_, shape, {first * kGates * batch_ * width_, ir::dense_strides(shape)});
  }

  /// Stores the step's part of those, and returns the gradient of the cells before it.
  Value step(int64_t i, Value of_state, Value of_cells) {
    const auto gate = [&](int64_t g) { return op_.read(part_of(part_of(argument(10), time(i)), g)); };
    const auto store = [&](int64_t g, Value of_gate) {
      const Value slope = g == 2 ? 1 - gate(g) * gate(g) : (1 - gate(g)) * gate(g);
      op_.graph().write(of_gate * slope, of_sums_, {((time(i) * kGates) + g) * batch_ * width_, {width_, 1}});
    };
    const Value squashed = tanh(op_.read(part_of(argument(9), time(i))));
    of_cells = fma(of_state * gate(3), 1 - squashed * squashed, of_cells);
    store(0, of_cells * gate(2));
    store(1, of_cells * op_.read(i > 0 ? part_of(argument(9), time(i - 1)) : argument(5)));
    store(2, of_cells * gate(0));
    store(3, of_state * squashed);
    return of_cells * gate(1);
  }

  Value by_gate(Value weight) const {
    return view(weight, Shape{kGates, width_, weight.shape()[1]},
                {Index::dim(0) * width_ + Index::dim(1), Index::dim(2)});
  }
  void set_by_gate(size_t number, Value value) {
    TensorRef target = op_.result(number);
    target.sizes = value.shape();
    target.placement.steps.insert(target.placement.steps.begin(), width_ * target.placement.step(0));
    op_.write(value, target);
  }

  /// The gradient of what a weight was applied to.
  Value through(Value weight, Value gradient) const {
    const Shape loops = {gradient.shape()[0], batch_, weight.shape()[2], kGates, width_};
    return contract(over(loops, gradient, {0, 3, 1, 4}), over(loops, weight, {3, 4, 2}),
                    {.result_rank = 3, .rhs_channel = 2, .lhs_channel = 1});
  }

  /// The gradient of a weight that was applied to `x`.
  Value against(Value x, Value gradient) const {
    const Shape loops = {kGates, width_, x.shape()[2], x.shape()[0], batch_};
    return contract(over(loops, gradient, {3, 0, 4, 1}), over(loops, x, {3, 4, 2}),
                    {.result_rank = 3, .rhs_channel = 2, .lhs_channel = 1});
  }

  Op& op_;
  int64_t steps_;
  Size batch_;
  Size width_;
  bool reverse_;
  ir::Buffer of_sums_;
};

constexpr Rule kRules[] = {
    {"_lstm_layer", forward},
    {"_lstm_layer_backward", [](Op& op) { return Backward(op).build(), Value(); }},
};

}  // namespace

Rules recurrent_rules() { return kRules; }

}  // namespace braze::internal
