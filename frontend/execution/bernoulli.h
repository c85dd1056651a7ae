#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace braze::internal {

/// Runs the op if it is the `bernoulli_` of a dropout on the CPU, with LibTorch's very numbers but a block at
/// a time. Otherwise returns false.
bool try_to_draw_mask(const c10::OperatorHandle& op, torch::jit::Stack& stack);

}  // namespace braze::internal
