#pragma once

#include <ATen/core/Tensor.h>

#include "frontend/record/scan.h"

namespace braze::internal {

/// Defines the ops of frontend/record/scan.h. oneDNN has a pair for LSTMs too, but passes a workspace between
/// them that only it can fill.
void register_scans();

/// One direction of one layer.
struct RecurrentLayer {
  struct Results {
    at::Tensor outputs;
    at::Tensor state;
    at::Tensor cells;
  };

  scan::Cell cell = scan::Cell::Lstm;
  bool reverse = false;
  at::Tensor batch_sizes;  ///< Undefined unless the sequence is packed.

  /// `input` has the rows of one step after another. `weights` holds those of the input and of the state, and
  /// may go on with their biases.
  Results run(const at::Tensor& input, const at::Tensor& state, const at::Tensor& cells,
              at::TensorList weights) const;
};

}  // namespace braze::internal
