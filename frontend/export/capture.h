#pragma once

#include "frontend/export/examples.h"
#include "frontend/export/optimizer_numbers.h"

namespace braze::internal {

/// A subject that has been traced twice and rewound. Throws unless both calls did the same.
struct Capture {
  explicit Capture(const Subject& original);

  /// Whether the slot is one storage in both calls, rather than one that each makes.
  bool is_captured(size_t slot) const { return first.storage_in(slot) == trace.storage_in(slot); }

  Examples examples;
  Subject subject;
  std::vector<at::Tensor> inputs;  ///< Dense copies of the examples.
  Sandbox sandbox;
  Holdings holdings;
  StorageSet lasting;
  StorageSet counts;
  Trace first;
  Trace trace;
  std::map<size_t, DerivedNumber> derived_numbers;
  /// The counts outside tensors that a call advances.
  std::vector<const OptimizedParameter*> counted;

 private:
  void run(int number, Trace& into);
  void require_same_calls() const;
};

}  // namespace braze::internal
