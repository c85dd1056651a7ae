#pragma once

#include <mutex>

#include "runtime/library/engine.h"

namespace braze::runtime {

/// Checks the types and shapes of a call's inputs, but not their data.
Choice choose_checked(const Interface& interface, std::span<const braze_tensor> inputs);

/// A library's program with a state of its own. It checks each call, and has them take turns. Errors are
/// std::exceptions.
class Model {
 public:
  Model(const Contents& contents, ImageReader program, const std::byte* const* blocks, int threads);

  void run(std::span<const braze_tensor> inputs, std::span<const braze_tensor> outputs);
  void read(const braze_tensor& tensor);
  void write(const braze_tensor& tensor);

 private:
  const StateTensor& find(const braze_tensor& tensor) const;

  const Interface& interface_;
  std::mutex mutex_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace braze::runtime
