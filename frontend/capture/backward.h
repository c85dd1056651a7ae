#pragma once

#include <torch/csrc/autograd/function.h>

#include "frontend/capture/records.h"

namespace braze::internal {

/// Has the autograd nodes behind `result`, from sequence number `first_node` on, run under a recorder for
/// `records` when a backward pass reaches them.
void capture_backward(const at::Tensor& result, uint64_t first_node, const std::shared_ptr<Records>& records);

/// Whether the node has any hook of its own but the one that this adds.
bool has_foreign_hooks(const torch::autograd::Node& node);

}  // namespace braze::internal
