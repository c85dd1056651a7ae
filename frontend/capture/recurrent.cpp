#include "frontend/capture/recurrent.h"

#include <ATen/autocast_mode.h>

#include "frontend/capture/describe.h"
#include "frontend/capture/packing.h"
#include "frontend/capture/recurrent_layer.h"

namespace braze::internal {
namespace {

using at::Tensor;

constexpr size_t kArgumentCount = 9;

struct Network {
  /// A packed sequence has its batch sizes second, and no `batch_first` at the end.
  Network(scan::Cell kind, bool is_packed, Arguments arguments)
      : cell(kind), input(arguments[0].toTensor()), is_batch_first(!is_packed && arguments.back().toBool()) {
    const Arguments rest = arguments.slice(is_packed ? 2 : 1);
    state = rest[0].isTensor() ? std::vector{rest[0].toTensor()} : rest[0].toTensorVector();
    weights = rest[1].toTensorVector();
    weights_of_layer = rest[2].toBool() ? 4 : 2;
    layers = rest[3].toInt();
    dropout = rest[5].toBool() ? rest[4].toDouble() : 0;
    directions = rest[6].toBool() ? 2 : 1;
  }

  /// LibTorch raises the errors, and runs projections.
  bool has_ordinary_shapes(bool is_packed) const {
    if (input.dim() != (is_packed ? 2 : 3) || state.size() != (cell == scan::Cell::Lstm ? 2 : 1) ||
        state[0].dim() != 3 || layers < 1)
      return false;
    const int64_t width = state[0].size(2);
    const int64_t batch = is_packed ? state[0].size(1) : input.size(is_batch_first ? 0 : 1);
    const ir::Dims of_state = {layers * directions, batch, width};
    if (state.front().sizes() != of_state || state.back().sizes() != of_state ||
        std::ssize(weights) != layers * directions * weights_of_layer)
      return false;
    for (int64_t i = 0; i < std::ssize(weights); ++i) {
      const int64_t features = i < directions * weights_of_layer ? input.size(-1) : directions * width;
      ir::Dims shape = {scan::gate_count(cell) * width};
      if (i % weights_of_layer < 2) shape.push_back(i % weights_of_layer == 0 ? features : width);
      if (weights[i].sizes() != shape) return false;
    }
    return true;
  }

  torch::jit::Stack run(const Tensor& batch_sizes) const {
    const Tensor by_step = is_batch_first ? input.transpose(0, 1) : input;
    Tensor sequence = by_step.flatten(0, -2);
    std::vector<Tensor> last_states;
    std::vector<Tensor> last_cells;
    for (int64_t layer = 0; layer < layers; ++layer) {
      std::vector<Tensor> outputs;
      for (int64_t i = layer * directions; i < (layer + 1) * directions; ++i) {
        const auto [output, last_state, cells] = RecurrentLayer{cell, i % directions == 1, batch_sizes}.run(
            sequence, state[0][i], state.size() > 1 ? state[1][i] : Tensor(),
            at::TensorList(weights).slice(i * weights_of_layer, weights_of_layer));
        outputs.push_back(output);
        last_states.push_back(last_state);
        last_cells.push_back(cells);
      }
      sequence = directions == 1 ? outputs.front() : at::cat(outputs, 1);
      if (dropout != 0 && layer + 1 < layers) sequence = at::dropout(sequence, dropout, /*train=*/true);
    }
    // Eager's result is no view, and so may be detached in place.
    if (by_step.dim() == 3) sequence = at::_unsafe_view(sequence, {by_step.size(0), by_step.size(1), -1});
    torch::jit::Stack results = {is_batch_first ? sequence.transpose_(0, 1) : sequence,
                                 at::stack(last_states)};
    if (state.size() > 1) results.emplace_back(at::stack(last_cells));
    return results;
  }

  scan::Cell cell;
  Tensor input;
  bool is_batch_first;
  std::vector<Tensor> state;
  std::vector<Tensor> weights;
  int64_t weights_of_layer;
  int64_t layers;
  double dropout;
  int64_t directions;
};

}  // namespace

bool run_by_layers(scan::Cell cell, bool is_packed, torch::jit::Stack& stack) {
  // Under autocast, LibTorch's kernels choose the types.
  if (at::autocast::is_autocast_enabled(c10::kCPU)) return false;
  const Arguments arguments = torch::jit::last(stack, kArgumentCount);
  const Network network(cell, is_packed, arguments);
  const c10::ScalarType dtype = network.input.scalar_type();
  bool suits = dtype == c10::kFloat || dtype == c10::kDouble;
  for_each_tensor(arguments, [&](const Tensor& tensor, size_t position) {
    suits =
        suits && suits_substitutes(tensor) && (tensor.scalar_type() == dtype || (is_packed && position == 1));
  });
  if (!suits || !network.has_ordinary_shapes(is_packed)) return false;
  Tensor batch_sizes;
  if (is_packed) {
    const ir::Dims sizes = read_counts(arguments[1].toTensor());
    if (!scan::are_batch_sizes(sizes, network.state[0].size(1), network.input.size(0))) return false;
    // The caller may change its own before the backward pass.
    batch_sizes = host_tensor(sizes);
  }
  const torch::jit::Stack results = network.run(batch_sizes);
  torch::jit::drop(stack, kArgumentCount);
  stack.insert(stack.end(), results.begin(), results.end());
  return true;
}

}  // namespace braze::internal
