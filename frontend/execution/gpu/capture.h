#pragma once

#include <cuda.h>
#include <memory>

#include <c10/core/Device.h>
#include <c10/util/FunctionRef.h>

// Capturing LibTorch's ops takes its CUDA part, which libbraze does not link. So libbraze-capture does that.
namespace braze::internal {

/// Where a captured op that draws will read its generator's state.
struct RandomStatePlaces {
  CUdeviceptr seed = 0;
  CUdeviceptr offset = 0;
};

struct CaptureRequest {
  c10::Device gpu;
  CUstream stream;
  /// For what the ops allocate, or zeros for a new one. Graphs that share it must not run at once.
  std::pair<unsigned long long, unsigned long long>& pool;  // NOLINT(google-runtime-int): as in LibTorch
  c10::function_ref<void(RandomStatePlaces)> run_ops;
};

/// The graph owns the ops' memory.
using CaptureOps = void (*)(const CaptureRequest& request, std::shared_ptr<CUgraph_st>& graph);
inline constexpr const char* kCaptureOpsSymbol = "braze_capture_ops";

}  // namespace braze::internal
