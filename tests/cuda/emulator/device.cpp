#include "tests/cuda/emulator/device.h"

#include <algorithm>
#include <atomic>
#include <dlfcn.h>
#include <iostream>

namespace braze::emulator {

uintptr_t next_number() {
  // PyTorch takes a stream's handle for an aligned address.
  static std::atomic<uintptr_t> next = 1 << 20;
  return next += 256;
}

Device::Device() {
  for (int gpu = 0; gpu < kGpus; ++gpu)
    default_streams_.at(gpu) = std::make_shared<Stream>(Stream{.gpu = gpu});
}

Device& Device::instance() {
  static auto* const device = new Device();
  return *device;
}

std::unique_lock<std::recursive_mutex> Device::lock() {
  std::unique_lock held(mutex, std::try_to_lock);
  if (held) return held;
  const auto has_gil = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "PyGILState_Check"));
  void* thread = has_gil != nullptr && has_gil() != 0
                     ? reinterpret_cast<void* (*)()>(dlsym(RTLD_DEFAULT, "PyEval_SaveThread"))()
                     : nullptr;
  held.lock();
  if (thread != nullptr)
    reinterpret_cast<void (*)(void*)>(dlsym(RTLD_DEFAULT, "PyEval_RestoreThread"))(thread);
  return held;
}

std::vector<int>& Device::contexts() {
  // Never destroyed, since static objects make calls after the thread's own are gone.
  thread_local auto* const stack = new std::vector<int>();
  return *stack;
}

CUresult Device::refuse(CUresult status, const std::string& why) {
  std::cerr << "Emulated GPU: " << why << '\n';
  return status;
}

void Device::fault(const std::string& why, CUresult status) {
  if (failure == CUDA_SUCCESS) failure = refuse(status, why);
}

CUresult Device::enter(const char* call, bool needs_context) {
  ++counts[call];
  if (failing_call == call) return CUDA_ERROR_UNKNOWN;
  if (needs_context && contexts().empty())
    return refuse(CUDA_ERROR_INVALID_CONTEXT, call + std::string(" has no context"));
  return CUDA_SUCCESS;
}

}  // namespace braze::emulator

// For the tests.
using braze::emulator::Device;
#pragma GCC visibility push(default)
extern "C" {

int64_t emulator_count(const char* name) {
  LOCK();
  return Device::instance().counts[name];
}

/// Also turns all switches off, and forgets any fault.
void emulator_configure(int architecture, bool runs_backward, const char* failing_call) {
  LOCK();
  Device& device = Device::instance();
  // What was queued dry, or behind a failed assertion, must not be computed after all.
  if (device.failure == CUDA_ERROR_ASSERT || device.is_on("dry"))
    for (int gpu = 0; gpu < braze::emulator::kGpus; ++gpu) device.synchronize_gpu(gpu);
  device.architecture = architecture;
  device.runs_backward = runs_backward;
  device.failing_call = failing_call;
  device.switches.clear();
  device.failure = CUDA_SUCCESS;
}

void emulator_turn_on(const char* name) {
  LOCK();
  Device::instance().switches.emplace(name);
}

int emulator_captured_draw(uint64_t* state) {
  LOCK();
  const auto& draw = Device::instance().captured_draw;
  if (draw) std::ranges::copy(*draw, state);
  return draw ? 1 : 0;
}

int emulator_is_on(const char* name) {
  LOCK();
  return Device::instance().is_on(name) ? 1 : 0;
}
}
#pragma GCC visibility pop
