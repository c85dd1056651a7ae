#pragma once

#include "frontend/export/trace.h"
#include "ir/builder.h"

// Host code computes an optimizer's numbers from its rate, its momentum and its step count. A library has to
// do so itself. Two traces with different settings and counts show which numbers those are, and their values
// show each one's formula.
namespace braze::internal {

/// The settings for one of the two traces.
struct Probe {
  Probe(int number, const Holdings& holdings);

  /// Gives them to the optimizers.
  void apply(const Subject& subject, const Holdings& holdings) const;

  std::vector<double> learning_rates;
  std::vector<double> momenta;
  int64_t count;  ///< Before the step.
};

/// Undefined unless Adam keeps the parameter's count in a tensor.
at::Tensor count_tensor(const ParameterGroup& group, const OptimizedParameter& parameter);

enum class Formula : uint8_t { Rate, NegatedRate, Decay, Momentum, Remainder, StepSize, Correction };

struct DerivedNumber {
  Formula formula = Formula::Rate;
  size_t group = 0;
  const OptimizedParameter* parameter = nullptr;

  bool needs_count() const { return formula >= Formula::StepSize; }
  /// All are float64. The momentum is needed only if the group cycles it. The count includes this step.
  ir::Value build(const Holdings& holdings, ir::Value rate, ir::Value momentum, ir::Value count) const;
};

/// By position, the numbers that differ between two traces of one record. Throws if no formula explains one.
std::map<size_t, DerivedNumber> explain_numbers(const Holdings& holdings, const Trace& first,
                                                const Trace& second);

}  // namespace braze::internal
