#include "frontend/execution/gpu/attention.h"

#include <dlfcn.h>
#include <filesystem>

#include "frontend/execution/libtorch_ops.h"

namespace braze::internal {
namespace {

namespace cuda = runtime::cuda;

CaptureOps load_capture() {
  Dl_info own{};
  if (dladdr(reinterpret_cast<const void*>(&load_capture), &own) == 0) return nullptr;
  const std::filesystem::path file =
      std::filesystem::path(own.dli_fname).replace_filename("libbraze-capture.so");
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  return library != nullptr ? reinterpret_cast<CaptureOps>(dlsym(library, kCaptureOpsSymbol)) : nullptr;
}

CaptureOps capture_ops() {
  static const CaptureOps kFunction = load_capture();
  return kFunction;
}

}  // namespace

bool can_capture_attention() { return capture_ops() != nullptr; }

cuda::Owned<CUgraph> AttentionGraphs::capture(const RecordedOp& op, const CallSite& site,
                                              const Lowering& lowering, cuda::Addresses operands,
                                              CUstream stream) {
  const auto memory_of = [&](int32_t slot) {
    const SlotBuffer& buffer = lowering.slots[slot];
    const CUdeviceptr start = operands[std::ranges::find(site.slots, slot) - site.slots.begin()];
    return SlotMemory{borrow(cuda::to_pointer(start), buffer.bytes(), op.device), -buffer.first()};
  };
  const auto run_ops = [&](RandomStatePlaces places) {
    RecordedOp captured = op;
    if (const std::optional<Draw> draw = std::exchange(captured.draw, std::nullopt)) {
      for (const auto& [place, number] :
           {std::pair(places.seed, draw->seed_number), {places.offset, draw->offset_number()}})
        cuda::driver().cuMemcpyDtoDAsync(place, operands.back() + (number * sizeof(Number)), sizeof(Number),
                                         stream);
    }
    run_op(captured, memory_of, {});
  };
  cuda::Owned<CUgraph> graph;
  const auto alone = lock_generators();
  capture_ops()({op.device, stream, pool_, run_ops}, graph);
  // Before its capture, LibTorch may queue a first value for those places.
  cuda::driver().cuStreamSynchronize(stream);
  return graph;
}

void AttentionGraphs::enter(c10::Stream stream) {
  const std::optional<c10::Stream> last = std::exchange(last_stream_, stream);
  if (pool_ != c10::MempoolId_t() && last && last != stream) order(*last, stream);
}

}  // namespace braze::internal
