#pragma once

#include "frontend/function.h"

namespace braze::internal {

/// Has the autograd nodes behind `result`, from sequence number `first_node` on, run under a session of
/// `function` when a backward pass reaches them.
void capture_backward(const at::Tensor& result, uint64_t first_node,
                      const std::shared_ptr<Function>& function);

}  // namespace braze::internal
