#pragma once

#include <braze/internal/flat.h>
#include <braze/options.h>

#include "frontend/replay/training.h"

namespace braze::internal {

/// Adds the object's attributes, and those of the modules in it.
BRAZE_EXPORT void add_script_object(const c10::ivalue::Object& object, Flat& guards);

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
