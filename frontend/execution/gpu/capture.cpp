#include "frontend/execution/gpu/capture.h"

#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>

namespace braze::internal {
namespace {

RandomStatePlaces places_in_capture(at::Generator& generator) {
  const std::scoped_lock lock(generator.mutex());
  const at::PhiloxCudaState state = generator.get<at::CUDAGeneratorImpl>()->philox_cuda_state(0);
  TORCH_CHECK(state.captured_ && state.offset_intragraph_ == 0, "the generator is not captured as expected");
  return {reinterpret_cast<CUdeviceptr>(state.seed_.ptr), reinterpret_cast<CUdeviceptr>(state.offset_.ptr)};
}

void give_up(at::cuda::CUDAGraph& graph, const CaptureRequest& request) {
  try {
    graph.capture_end();
  } catch (const std::exception&) {
    // Some releases then leave the allocator in the pool. Others have closed it, and complain.
    try {
      c10::cuda::CUDACachingAllocator::endAllocateToPool(request.gpu.index(), request.pool);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    }
  }
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void braze_capture_ops(const CaptureRequest& request,
                                                                 std::shared_ptr<CUgraph_st>& result) {
  const c10::cuda::CUDAStreamGuard on_stream(
      c10::cuda::getStreamFromExternal(request.stream, request.gpu.index()));
  // A capture that fails leaves its generator's state unusable, so it gets a copy.
  at::Generator generator = at::cuda::detail::getDefaultCUDAGenerator(request.gpu.index());
  const auto exchange = [&](const at::Generator& state) {
    const std::scoped_lock lock(generator.mutex());
    at::Generator old = generator.graphsafe_get_state();
    generator.graphsafe_set_state(state);
    return old;
  };
  const auto restore = c10::make_scope_exit([&, own = exchange(generator.clone())] { exchange(own); });

  if (request.pool == c10::MempoolId_t()) request.pool = at::cuda::graph_pool_handle();
  const auto graph = std::make_shared<at::cuda::CUDAGraph>(/*keep_graph=*/true);
  graph->capture_begin(request.pool, cudaStreamCaptureModeRelaxed);
  try {
    request.run_ops(places_in_capture(generator));
  } catch (...) {
    give_up(*graph, request);
    throw;
  }
  graph->capture_end();
  result = {graph, graph->raw_cuda_graph()};
}

}  // namespace braze::internal
