#include "frontend/execution/gpu/devices.h"

#include "frontend/execution/gpu/driver.h"
#include "frontend/support/gpu.h"

namespace braze::internal {
namespace {

constexpr int64_t kOldestArchitecture = 80;

struct Gpu {
  std::once_flag opened;
  std::unique_ptr<runtime::cuda::Device> device;
  std::string problem;
};

Gpu& open(c10::Device place) {
  static auto* const gpus = new std::array<Gpu, kMaxGpus>();
  Gpu& gpu = gpus->at(place.index());
  std::call_once(gpu.opened, [&] {
    try {
      gpu.device = std::make_unique<runtime::cuda::Device>(place.index());
      if (const int64_t found = gpu.device->architecture(); found < kOldestArchitecture)
        gpu.problem =
            c10::str("the GPU is sm_", found, ", and Braze needs sm_", kOldestArchitecture, " or later");
    } catch (const std::exception& error) {
      gpu.problem = c10::str("NVIDIA's driver cannot be used (", error.what(), ")");
    }
  });
  return gpu;
}

}  // namespace

runtime::cuda::Device& device_for(c10::Device gpu) { return *open(gpu).device; }

const char* why_unusable(c10::Device gpu) {
  const std::string& problem = open(gpu).problem;
  return problem.empty() ? nullptr : problem.c_str();
}

bool is_capturing(c10::Stream stream) {
  // The default stream cannot be captured.
  if (handle_of(stream) == nullptr) return false;
  const auto context = device_for(stream.device()).enter();
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  runtime::cuda::driver().cuStreamIsCapturing(handle_of(stream), &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

int64_t resident_threads(c10::Device gpu, int64_t block_threads) {
  const runtime::cuda::Device& device = device_for(gpu);
  return device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *
         (device.attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) / block_threads) *
         block_threads;
}

}  // namespace braze::internal
