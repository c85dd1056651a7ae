// The kernels here serve while a call is recorded; frontend/lowering/recurrent.cpp has the compiled forms.
// They are differentiable, which gives second derivatives.
#include "frontend/capture/lstm_layer.h"

#include <torch/library.h>

namespace braze::internal {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using Five = std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor>;
using Six = std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor>;

/// Gives the outputs, the last output, the last cells, all cells, and the gates as [steps, 4, batch, width].
Five forward_by_steps(const Tensor& input, const Tensor& first_state, const Tensor& first_cells,
                      const Tensor& input_weight, const Tensor& state_weight,
                      const std::optional<Tensor>& bias, bool reverse) {
  const int64_t steps = input.size(0);
  const Tensor projected = at::linear(input, input_weight, bias);
  std::vector<Tensor> outputs(steps);
  std::vector<Tensor> all_cells(steps);
  std::vector<Tensor> gates(steps);
  Tensor state = first_state;
  Tensor cells = first_cells;
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t t = reverse ? steps - 1 - i : i;
    const std::vector<Tensor> sums = at::addmm(projected[t], state, state_weight.t()).chunk(4, 1);
    const Tensor gate = gates[t] =
        at::stack({sums[0].sigmoid(), sums[1].sigmoid(), sums[2].tanh(), sums[3].sigmoid()});
    cells = all_cells[t] = gate[1] * cells + gate[0] * gate[2];
    state = outputs[t] = gate[3] * cells.tanh();
  }
  return {at::stack(outputs), state.contiguous(), cells.contiguous(), at::stack(all_cells), at::stack(gates)};
}

/// Gives the gradients of the forward op's six tensors.
Six backward_by_steps(const Tensor& of_outputs, const Tensor& of_last_state, const Tensor& of_last_cells,
                      const Tensor& input, const Tensor& first_state, const Tensor& first_cells,
                      const Tensor& input_weight, const Tensor& state_weight, const Tensor& outputs,
                      const Tensor& all_cells, const Tensor& gates, bool reverse) {
  const int64_t steps = input.size(0);
  std::vector<Tensor> of_sums(steps);
  std::vector<Tensor> states(steps);
  Tensor of_state = of_last_state;
  Tensor of_cells = of_last_cells;
  for (int64_t i = steps - 1; i >= 0; --i) {
    const int64_t t = reverse ? steps - 1 - i : i;
    const int64_t before = reverse ? t + 1 : t - 1;
    const std::vector<Tensor> gate = gates[t].unbind();
    const Tensor squashed = all_cells[t].tanh();
    of_state = of_state + of_outputs[t];
    of_cells = of_cells + at::tanh_backward(of_state * gate[3], squashed);
    of_sums[t] = at::cat(
        {at::sigmoid_backward(of_cells * gate[2], gate[0]),
         at::sigmoid_backward(of_cells * (i > 0 ? all_cells[before] : first_cells), gate[1]),
         at::tanh_backward(of_cells * gate[0], gate[2]), at::sigmoid_backward(of_state * squashed, gate[3])},
        1);
    states[t] = i > 0 ? outputs[before] : first_state;
    of_state = of_sums[t].mm(state_weight);
    of_cells = of_cells * gate[1];
  }
  const Tensor rows = at::cat(of_sums);
  return {rows.mm(input_weight).view(input.sizes()),
          of_state,
          of_cells.contiguous(),
          rows.t().mm(input.flatten(0, 1)),
          rows.t().mm(at::cat(states)),
          rows.sum(0)};
}

template <auto Kernel, typename... Arguments>
auto dispatch(const char* name, const Arguments&... arguments) {
  static const auto op = c10::Dispatcher::singleton()
                             .findSchemaOrThrow(name, "")
                             .typed<std::remove_pointer_t<decltype(Kernel)>>();
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return op.call(arguments...);
}

struct LstmLayer : torch::autograd::Function<LstmLayer> {
  static variable_list forward(AutogradContext* context, const Tensor& input, const Tensor& state,
                               const Tensor& cells, const Tensor& input_weight, const Tensor& state_weight,
                               const std::optional<Tensor>& bias, bool reverse) {
    const auto [outputs, last_state, last_cells, all_cells, gates] = dispatch<forward_by_steps>(
        "braze::_lstm_layer", input, state, cells, input_weight, state_weight, bias, reverse);
    context->save_for_backward({input, state, cells, input_weight, state_weight, bias.value_or(Tensor()),
                                outputs, all_cells, gates});
    context->saved_data["reverse"] = reverse;
    return {outputs, last_state, last_cells};
  }

  static variable_list backward(AutogradContext* context, const variable_list& of) {
    const variable_list saved = context->get_saved_variables();
    const bool reverse = context->saved_data["reverse"].toBool();
    const std::optional<Tensor> bias = saved[5].defined() ? std::optional(saved[5]) : std::nullopt;
    Six gradients;
    if (c10::GradMode::is_enabled()) {
      const auto [outputs, last_state, last_cells, all_cells, gates] =
          forward_by_steps(saved[0], saved[1], saved[2], saved[3], saved[4], bias, reverse);
      gradients = backward_by_steps(of[0], of[1], of[2], saved[0], saved[1], saved[2], saved[3], saved[4],
                                    outputs, all_cells, gates, reverse);
    } else {
      gradients =
          dispatch<backward_by_steps>("braze::_lstm_layer_backward", of[0], of[1], of[2], saved[0], saved[1],
                                      saved[2], saved[3], saved[4], saved[6], saved[7], saved[8], reverse);
    }
    const auto& [input, state, cells, input_weight, state_weight, of_bias] = gradients;
    return {input, state, cells, input_weight, state_weight, bias ? of_bias : Tensor(), Tensor()};
  }
};

/// Passes on the sum of two biases, and gives each a gradient of its own, as eager does.
Tensor joint_bias(const Tensor& a, const Tensor& b) { return a * 1 + b; }

}  // namespace

void register_lstm_layer() {
  static auto* const library =
      new torch::Library(torch::Library::FRAGMENT, "braze", std::nullopt, __FILE__, __LINE__);
  library->def("_lstm_layer", torch::dispatch(c10::DispatchKey::CPU, &forward_by_steps));
  library->def("_lstm_layer_backward", torch::dispatch(c10::DispatchKey::CPU, &backward_by_steps));
}

std::array<Tensor, 3> lstm_layer(const Tensor& input, const Tensor& state, const Tensor& cells,
                                 at::TensorList weights, bool reverse) {
  const std::optional<Tensor> bias =
      weights.size() > 2 ? std::optional(joint_bias(weights[2], weights[3])) : std::nullopt;
  const variable_list results = LstmLayer::apply(input, state, cells, weights[0], weights[1], bias, reverse);
  return {results[0], results[1], results[2]};
}

}  // namespace braze::internal
