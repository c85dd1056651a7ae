#include "frontend/execution/gpu/loaded_program.h"

#include "frontend/execution/gpu/devices.h"
#include "frontend/execution/gpu/driver.h"
#include "frontend/support/gpu.h"

namespace braze::internal {
namespace {

using runtime::cuda::Executor;

/// Those that wait to be unloaded. The device's lock guards them.
std::vector<std::unique_ptr<Executor>>& retired_on(c10::Device gpu) {
  static auto* const retired = new std::array<std::vector<std::unique_ptr<Executor>>, kMaxGpus>();
  return retired->at(gpu.index());
}

}  // namespace

LoadedProgram::LoadedProgram(const runtime::cuda::Program& program, c10::Device gpu, ir::Dims alignments)
    : gpu_(gpu),
      alignments_(std::move(alignments)),
      executor_(std::make_unique<Executor>(program, device_for(gpu))) {}

LoadedProgram::~LoadedProgram() {
  try {
    const auto lock = device_for(gpu_).lock();
    retired_on(gpu_).push_back(std::move(executor_));
    // Its kernels may still be queued, but a wait would spoil a capture. The lock keeps out Braze's own.
    if (is_capturing(current_stream(gpu_))) return;
    synchronize(gpu_);
    const auto context = device_for(gpu_).enter();
    retired_on(gpu_).clear();
  } catch (const std::exception& error) {
    // The driver has shut down or the context has failed, and everything goes with it.
    VLOG(1) << error.what();
  }
}

}  // namespace braze::internal
