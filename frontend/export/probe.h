#pragma once

#include "frontend/export/subject.h"

// Host code computes an optimizer's numbers from its rate, its momentum and its step count. A library has to
// do so itself. The tapes of two traces with different settings and counts show how.
namespace braze::internal {

/// The settings for one of the two traces. No two groups or parameters get the same in both.
struct Probe {
  Probe(int number, const Holdings& holdings);

  /// Gives them to the optimizers.
  void apply(const Subject& subject, const Holdings& holdings) const;
  /// Before the step, for the parameters in the order of their groups.
  int64_t count(int64_t parameter) const;

  int number;
  std::vector<double> learning_rates;
  std::vector<double> momenta;
};

/// Whether an optimizer keeps numbers in tensors beside its counts, which only a step makes differ.
bool keeps_other_numbers(const Holdings& holdings);

}  // namespace braze::internal
