#include "tests/cuda/emulator/device.h"

#include <iostream>

namespace braze::emulator {

Device& Device::instance() {
  static auto* const device = new Device();
  return *device;
}

CUresult Device::refuse(CUresult status, const std::string& why) {
  std::cerr << "Emulated GPU: " << why << '\n';
  return status;
}

void Device::fault(const std::string& why) {
  if (!has_fault) refuse(CUDA_ERROR_ILLEGAL_ADDRESS, why);
  has_fault = true;
}

bool Device::holds(const void* first, size_t bytes) const {
  auto after = allocations.upper_bound(static_cast<const std::byte*>(first));
  if (after == allocations.begin()) return bytes == 0;
  const std::vector<std::byte>& memory = std::prev(after)->second;
  return bytes == 0 || static_cast<const std::byte*>(first) + bytes <= memory.data() + memory.size();
}

CUresult Device::enqueue(CUstream stream, Work work) {
  const auto found = streams.find(stream);
  if (found == streams.end())
    return refuse(CUDA_ERROR_INVALID_HANDLE, "work goes to no stream of the program's own");
  (found->second.is_capturing ? found->second.captured : found->second.queued).push_back(std::move(work));
  return CUDA_SUCCESS;
}

CUresult Device::forbid_in_capture(const char* call) {
  for (auto& [handle, stream] : streams) {
    if (!stream.is_capturing) continue;
    stream.capture_failed = true;
    return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, call + std::string(" comes during a capture"));
  }
  return CUDA_SUCCESS;
}

CUresult Device::enter(const char* call, bool needs_context) {
  ++counts[call];
  if (failing_call == call) return CUDA_ERROR_UNKNOWN;
  if (needs_context && current_contexts == 0)
    return refuse(CUDA_ERROR_INVALID_CONTEXT, call + std::string(" has no context"));
  return CUDA_SUCCESS;
}

}  // namespace braze::emulator

// For the tests.
#pragma GCC visibility push(default)
extern "C" {

int64_t emulator_count(const char* name) { return braze::emulator::Device::instance().counts[name]; }

/// Also forgets any fault.
void emulator_configure(int architecture, bool runs_backward, const char* failing_call) {
  braze::emulator::Device& device = braze::emulator::Device::instance();
  device.architecture = architecture;
  device.runs_backward = runs_backward;
  device.failing_call = failing_call;
  device.has_fault = false;
}
}
#pragma GCC visibility pop
