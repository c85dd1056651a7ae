#pragma once

#include "frontend/export/examples.h"
#include "frontend/export/trace.h"

namespace braze::internal {

/// A subject that has been traced twice and rewound. Throws unless both calls did the same.
struct Capture {
  explicit Capture(const Subject& original);

  /// Whether the slot is one storage in both calls, rather than one that each makes.
  bool is_captured(size_t slot) const { return first.storage_in(slot) == trace.storage_in(slot); }

  /// Whether the slot is a tensor that the host fills with a number from the tape.
  bool is_filled(size_t slot) const;

  Examples examples;
  Subject subject;
  std::vector<at::Tensor> inputs;  ///< Dense copies of the examples.
  Sandbox sandbox;
  Holdings holdings;
  StorageSet lasting;
  StorageSet counts;
  Trace first;
  Trace trace;
  /// Its checks include the pins of the tape.
  Formulas formulas;
  /// The counts outside tensors that a call advances.
  std::vector<const OptimizedParameter*> counted;

 private:
  void run(int number, Trace& into);
  void find_formulas();
  void require_same_calls() const;
  void require_same_path_now();
};

}  // namespace braze::internal
