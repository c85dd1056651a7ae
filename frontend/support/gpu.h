#pragma once

#include <mutex>

#include <ATen/core/Generator.h>
#include <c10/core/Stream.h>

// What LibTorch keeps for a GPU, reached without linking its CUDA part.
namespace braze::internal {

inline constexpr size_t kMaxGpus = 128;

using Gpus = c10::SmallVector<c10::Device, 2>;

c10::Device current_gpu();
c10::Stream current_stream(c10::Device gpu);
/// Has `second` wait for all that `first` holds now.
void order(c10::Stream first, c10::Stream second);
void synchronize(c10::Device gpu);

/// The default one.
at::Generator generator_of(c10::Device device);

/// Of a GPU's default generator.
struct RandomState {
  uint64_t seed = 0;
  uint64_t offset = 0;
};

/// Keeps Braze's other threads from the GPUs' generators.
std::unique_lock<std::recursive_mutex> lock_generators();

RandomState random_state_of(c10::Device gpu);
/// Moves the generator on as an op would, and returns its state from before.
RandomState take_random_state(c10::Device gpu, uint64_t increment);

/// While it lives, the generator is back where a deferred op found it.
class RewoundGenerator {
 public:
  RewoundGenerator(c10::Device gpu, RandomState state);
  RewoundGenerator(const RewoundGenerator&) = delete;
  RewoundGenerator& operator=(const RewoundGenerator&) = delete;
  ~RewoundGenerator();

 private:
  void exchange();

  std::unique_lock<std::recursive_mutex> lock_ = lock_generators();
  at::Generator generator_;
  RandomState other_;
};

}  // namespace braze::internal
