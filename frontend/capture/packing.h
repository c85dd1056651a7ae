#pragma once

#include <ATen/core/stack.h>

#include "ir/index.h"

// LibTorch packs and pads sequences by a copy for each length that occurs. These substitutes move all rows by
// one op, so that calls with other lengths have the same ops.
namespace braze::internal {

bool pack_by_positions(torch::jit::Stack& stack);
bool pad_by_positions(torch::jit::Stack& stack);

/// Empty tensors and forward-mode derivatives are LibTorch's cases.
bool suits_substitutes(const at::Tensor& tensor);

/// The values of a sequence's lengths or batch sizes. Empty if the case is LibTorch's.
ir::Dims read_counts(const at::Tensor& counts);

/// It has its values at once.
at::Tensor host_tensor(const ir::Dims& values);

}  // namespace braze::internal
