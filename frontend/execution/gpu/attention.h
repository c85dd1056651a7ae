#pragma once

#include "frontend/execution/gpu/capture.h"
#include "frontend/lowering/lower.h"
#include "runtime/cuda/action.h"

namespace braze::internal {

/// Whether this build can put LibTorch's fused attention into a CUDA graph.
bool can_capture_attention();

/// The fused attention of one program, as graphs.
class AttentionGraphs {
 public:
  /// The operands are the site's slots, those of the host as their copies on the GPU, and then the numbers if
  /// the op draws.
  runtime::cuda::Owned<CUgraph> capture(const RecordedOp& op, const CallSite& site, const Lowering& lowering,
                                        runtime::cuda::Addresses operands, CUstream stream);
  /// They share memory, so a run on another stream than the last waits for that.
  void enter(c10::Stream stream);

 private:
  c10::MempoolId_t pool_;
  std::optional<c10::Stream> last_stream_;
};

}  // namespace braze::internal
