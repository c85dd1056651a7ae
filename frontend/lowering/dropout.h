#pragma once

#include "frontend/record/record.h"

namespace braze::internal {

inline constexpr int64_t kDropoutBlockThreads = 256;

inline ir::Size dropout_threads(const Draw& draw, ir::Size elements) {
  return smaller(draw.most_threads, ir::round_up(elements, kDropoutBlockThreads));
}

/// LibTorch has just drawn `mask` for `input` on a GPU that runs `resident_threads` at once, in such blocks.
/// Completes `draw` if Braze would have drawn the same.
void find_dropout_scheme(const at::Tensor& input, double probability, RandomState state,
                         const at::Tensor& mask, int64_t resident_threads, Draw& draw);

}  // namespace braze::internal
