#pragma once

#include "frontend/capture/records.h"
#include "frontend/replay/autograd_part.h"
#include "frontend/replay/observation.h"

namespace braze::internal {

/// Observes a trial of the backward pass that is still to come for one result of a call, and gives the
/// observation its history. Returns why it cannot, if so.
std::string observe_history(Observation& call, size_t result, const at::Tensor& tensor,
                            std::span<const at::Tensor> inputs, const AutogradPart& part,
                            const std::shared_ptr<Records>& records);

/// What stands for a cell of the call among the inputs of its backward pass.
at::Tensor saved_tensor(const Cell& cell, c10::Storage storage, std::span<const at::Tensor> inputs);

}  // namespace braze::internal
