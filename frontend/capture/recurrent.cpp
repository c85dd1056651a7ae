#include "frontend/capture/recurrent.h"

#include <ATen/autocast_mode.h>

#include "frontend/capture/describe.h"
#include "frontend/capture/dispatch.h"
#include "frontend/capture/lstm_layer.h"
#include "frontend/capture/recorder.h"

namespace braze::internal {
namespace {

// Steps share their kernels, but each goes through the passes.
constexpr int64_t kMaxCells = 2048;

struct Lstm {
  static constexpr size_t kArguments = 9;

  explicit Lstm(Arguments arguments)
      : input(arguments[0].toTensor()),
        state(arguments[1].toTensorVector()),
        weights(arguments[2].toTensorVector()),
        weights_of_layer(arguments[3].toBool() ? 4 : 2),
        layers(arguments[4].toInt()),
        dropout(arguments[5].toDouble()),
        trains(arguments[6].toBool()),
        directions(arguments[7].toBool() ? 2 : 1),
        is_batch_first(arguments[8].toBool()) {}

  /// LibTorch raises the errors, and runs projections.
  bool has_ordinary_shapes() const {
    if (input.dim() != 3 || state.size() != 2 || state[0].dim() != 3 || layers < 1) return false;
    const int64_t width = state[0].size(2);
    const ir::Dims of_state = {layers * directions, input.size(is_batch_first ? 0 : 1), width};
    if (state[0].sizes() != of_state || state[1].sizes() != of_state ||
        std::ssize(weights) != layers * directions * weights_of_layer)
      return false;
    for (int64_t i = 0; i < std::ssize(weights); ++i) {
      const int64_t features = i < directions * weights_of_layer ? input.size(2) : directions * width;
      ir::Dims shape = {4 * width};
      if (i % weights_of_layer < 2) shape.push_back(i % weights_of_layer == 0 ? features : width);
      if (weights[i].sizes() != shape) return false;
    }
    return layers * directions * input.size(is_batch_first ? 1 : 0) <= kMaxCells;
  }

  std::array<at::Tensor, 3> run() const {
    at::Tensor sequence = is_batch_first ? input.transpose(0, 1) : input;
    std::vector<at::Tensor> last_states;
    std::vector<at::Tensor> last_cells;
    for (int64_t layer = 0; layer < layers; ++layer) {
      std::vector<at::Tensor> outputs;
      for (int64_t i = layer * directions; i < (layer + 1) * directions; ++i) {
        const auto [output, last_state, cells] = lstm_layer(
            sequence, state[0][i], state[1][i],
            at::TensorList(weights).slice(i * weights_of_layer, weights_of_layer), i % directions == 1);
        outputs.push_back(output);
        last_states.push_back(last_state);
        last_cells.push_back(cells);
      }
      sequence = directions == 1 ? outputs.front() : at::cat(outputs, 2);
      if (dropout != 0 && trains && layer + 1 < layers)
        sequence = at::dropout(sequence, dropout, /*train=*/true);
    }
    // The backward pass needs the outputs, which the caller may go on to change.
    if (directions == 1 && sequence.requires_grad()) sequence = sequence.clone();
    return {is_batch_first ? sequence.transpose(0, 1) : sequence, at::stack(last_states),
            at::stack(last_cells)};
  }

  at::Tensor input;
  std::vector<at::Tensor> state;
  std::vector<at::Tensor> weights;
  int64_t weights_of_layer;
  int64_t layers;
  double dropout;
  bool trains;
  int64_t directions;
  bool is_batch_first;
};

void intercept_lstm(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  if (!run_lstm_by_layers(*stack))
    op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
}

}  // namespace

bool run_lstm_by_layers(torch::jit::Stack& stack) {
  // Under autocast, oneDNN's layer chooses the types.
  if (!is_recorder_on() || at::autocast::is_autocast_enabled(c10::kCPU)) return false;
  const Arguments arguments = torch::jit::last(stack, Lstm::kArguments);
  const Lstm lstm(arguments);
  const c10::ScalarType dtype = lstm.input.scalar_type();
  bool suits = dtype == c10::kFloat || dtype == c10::kDouble;
  for_each_tensor(arguments, [&](const at::Tensor& tensor, size_t) {
    suits = suits && is_plain_on_cpu(tensor) && tensor.scalar_type() == dtype && tensor.numel() > 0 &&
            !tensor._fw_grad(0).defined();
  });
  if (!suits || !lstm.has_ordinary_shapes()) return false;
  const Recorder* recorder = Recorder::current();
  if (recorder != nullptr && recorder->duties().defers &&
      !recorder->records()->unrolls(lstm.input.size(lstm.is_batch_first ? 1 : 0)))
    return false;
  const auto [outputs, states, cells] = lstm.run();
  torch::jit::drop(stack, Lstm::kArguments);
  torch::jit::push(stack, outputs, states, cells);
  return true;
}

void register_recurrent_layers() {
  register_lstm_layer();
  static const auto* const kRegistration =
      new c10::RegistrationHandleRAII(c10::Dispatcher::singleton().registerImpl(
          {"aten::lstm", "input"}, c10::DispatchKey::AutogradCPU,
          c10::KernelFunction::makeFromBoxedFunction<&intercept_lstm>(), std::nullopt, nullptr, "braze"));
  (void)kRegistration;
}

}  // namespace braze::internal
