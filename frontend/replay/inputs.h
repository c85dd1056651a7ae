#pragma once

#include <braze/internal/flat.h>

#include "frontend/support/gpu.h"

namespace braze::internal {

/// All that a call is known to depend on. Calls with equal keys differ only in the tensors' addresses and
/// values.
struct Inputs {
  /// Adds the thread's modes, and each tensor's metadata, overlap and gradient.
  Inputs(Flat guards, const Gpus& gpus);
  Inputs() = default;

  /// Whether the guards have given the same key, tensors and numbers for both.
  bool is_same_call_as(const Inputs& other) const;

  std::vector<int64_t> key;
  /// Those of the guards, then their gradients.
  std::vector<at::Tensor> tensors;
  std::vector<HostNumber> numbers;
  size_t guards_key_size = 0;
  /// How much of the key and the tensors comes before the gradients, which a call may change.
  size_t fixed_key_size = 0;
  size_t fixed_count = 0;
  /// For each gradient, the tensor that has it.
  std::vector<size_t> owners;
};

/// Unlike Tensor::grad(), this does not warn about a tensor that is no leaf.
const at::Tensor& gradient_of(const at::Tensor& tensor);

bool has_hooked_accumulator(const at::Tensor& tensor);

/// Appends all that ops and autograd can tell about a tensor, except where it lies.
void add_metadata(const at::Tensor& tensor, std::vector<int64_t>& key);

}  // namespace braze::internal
