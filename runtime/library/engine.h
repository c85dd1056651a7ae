#pragma once

#include <functional>
#include <span>

#include "runtime/library/choice.h"
#include "runtime/library/image.h"

namespace braze::runtime {

/// Holds a model's blocks and runs its program, on the processor or on a GPU. Its caller has checked all
/// arguments.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual void run(std::span<const braze_tensor> inputs, std::span<const braze_tensor> outputs,
                   const Choice& choice) = 0;
  /// These show the block in the host's memory.
  virtual void read(int64_t block, const std::function<void(const std::byte*)>& use) = 0;
  virtual void write(int64_t block, const std::function<void(std::byte*)>& change) = 0;
};

/// A library is linked with one definition of this. The interface and the blocks outlive the engine.
std::unique_ptr<Engine> make_engine(const Interface& interface, ImageReader program,
                                    const std::byte* const* blocks, int threads);

}  // namespace braze::runtime
