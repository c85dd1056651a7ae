#pragma once

#include <braze/internal/flat.h>
#include <braze/options.h>

#include "frontend/replay/training.h"

namespace braze::internal {

struct Update;

/// Adds the object's attributes, and those of the modules in it.
BRAZE_EXPORT void add_script_object(const c10::ivalue::Object& object, Flat& guards);

/// The modules and optimizers that a C++ function was said to use.
class Watchlist {
 public:
  explicit Watchlist(std::vector<Watched> watched) : watched_(std::move(watched)) {}

  /// Adds training flags, hyperparameters, and all parameters, buffers and optimizer state.
  void add_to(Flat& guards) const;
  /// `before` has the numbers that add_to() gave before the call.
  Training training(std::span<const HostNumber> before) const;
  /// Takes the numbers as a replay leaves them.
  void store(std::span<const HostNumber> finals) const;
  /// From now on, if they have changed since this was last called, rates and momenta are no part of the key.
  /// Returns false if that cannot be why keys keep changing.
  bool free_changed_settings() const;
  /// Null unless a watched optimizer that counts its steps has stepped the parameter.
  int64_t* step_count_of(const at::Tensor& parameter) const;

 private:
  void for_each_update(c10::function_ref<void(const Update&)> visit) const;

  std::vector<Watched> watched_;
  mutable std::atomic<size_t> last_settings_ = 0;  ///< A hash.
  mutable std::atomic<bool> are_settings_free_ = false;
};

}  // namespace braze::internal
