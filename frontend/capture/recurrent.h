#pragma once

#include <ATen/core/stack.h>

namespace braze::internal {

/// Has `aten::lstm` try run_lstm_by_layers() before autograd sees it.
void register_recurrent_layers();

/// Runs `aten::lstm` as ops that have a decomposition, one for each layer and direction. Returns false,
/// having done nothing, if the recorder is off or the case is better left to LibTorch.
bool run_lstm_by_layers(torch::jit::Stack& stack);

}  // namespace braze::internal
