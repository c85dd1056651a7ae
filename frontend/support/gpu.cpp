#include "frontend/support/gpu.h"

#include <c10/core/Event.h>

#include "frontend/support/interpreter.h"

namespace braze::internal {
namespace {

const c10::impl::DeviceGuardImplInterface& cuda() { return *c10::impl::getDeviceGuardImpl(c10::kCUDA); }

}  // namespace

c10::Device current_gpu() { return cuda().getDevice(); }

c10::Stream current_stream(c10::Device gpu) { return cuda().getStream(gpu); }

void order(c10::Stream first, c10::Stream second) {
  c10::Event event(c10::kCUDA);
  event.record(first);
  event.block(second);
}

void synchronize(c10::Device gpu) { cuda().synchronizeDevice(gpu.index()); }

at::Generator generator_of(c10::Device device) { return at::globalContext().defaultGenerator(device); }

std::unique_lock<std::recursive_mutex> lock_generators() {
  static auto* const mutex = new std::recursive_mutex();
  return lock_without_interpreter(*mutex);
}

RandomState random_state_of(c10::Device gpu) {
  const auto not_rewound = lock_generators();
  at::Generator generator = generator_of(gpu);
  const std::scoped_lock lock(generator.mutex());
  return {generator.current_seed(), generator.get_offset()};
}

RandomState take_random_state(c10::Device gpu, uint64_t increment) {
  const auto not_rewound = lock_generators();
  at::Generator generator = generator_of(gpu);
  const std::scoped_lock lock(generator.mutex());
  const RandomState state{generator.current_seed(), generator.get_offset()};
  generator.set_offset(state.offset + increment);
  return state;
}

RewoundGenerator::RewoundGenerator(c10::Device gpu, RandomState state)
    : generator_(generator_of(gpu)), other_(state) {
  exchange();
}

RewoundGenerator::~RewoundGenerator() {
  try {
    exchange();
  } catch (const std::exception& error) {
    // The GPU itself has failed, which its next use reports.
    LOG(WARNING) << error.what();
  }
}

void RewoundGenerator::exchange() {
  const std::scoped_lock lock(generator_.mutex());
  const RandomState state = std::exchange(other_, {generator_.current_seed(), generator_.get_offset()});
  // A new seed also makes cuDNN's recurrent layers draw a new state.
  if (state.seed != other_.seed) generator_.set_current_seed(state.seed);
  generator_.set_offset(state.offset);
}

}  // namespace braze::internal
