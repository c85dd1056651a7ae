#pragma once

#include <ATen/core/Tensor.h>

namespace braze::internal {

/// Defines the ops `braze::_lstm_layer` and `braze::_lstm_layer_backward`. oneDNN has such a pair too, but
/// passes a workspace between them that only it can fill.
void register_lstm_layer();

/// One direction of one layer, over an input of [steps, batch, features]. `weights` holds those of the input
/// and of the state, and may go on with their biases. Returns the outputs, the last of them, and the last
/// cells.
std::array<at::Tensor, 3> lstm_layer(const at::Tensor& input, const at::Tensor& state,
                                     const at::Tensor& cells, at::TensorList weights, bool reverse);

}  // namespace braze::internal
