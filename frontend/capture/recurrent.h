#pragma once

namespace braze::internal {

/// Makes a short LSTM reach the recorder as the ops of its cells. LibTorch would otherwise call oneDNN's
/// layer, whose backward pass needs a workspace that only oneDNN can fill.
void register_recurrent_layers();

}  // namespace braze::internal
