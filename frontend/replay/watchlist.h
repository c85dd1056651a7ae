#pragma once

#include <braze/internal/replay.h>

namespace braze::internal {

/// The modules and optimizers that a C++ function was said to use.
class Watchlist {
 public:
  explicit Watchlist(std::vector<Watched> watched) : watched_(std::move(watched)) {}

  /// Adds training flags, hyperparameters, and all parameters, buffers and optimizer state.
  void add_to(Flat& guards) const;
  Training training() const;
  /// Null unless a watched Adam or AdamW has stepped the parameter.
  int64_t* step_count_of(const at::Tensor& parameter) const;

 private:
  std::vector<Watched> watched_;
};

}  // namespace braze::internal
