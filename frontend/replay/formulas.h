#pragma once

#include "frontend/record/record.h"
#include "frontend/replay/tape.h"

// Nothing tells which of a record's numbers a sink has become. Calls in which the sinks differ show it.
namespace braze::internal {

/// A scalar that an op takes, or a tensor of one element that the host has filled.
struct NumberUse {
  /// Undefined if the host code has not computed it.
  c10::ScalarType type = c10::kDouble;
  bool is_tensor = false;
  size_t reads_before = 0;
};

/// The values of one call.
struct Sample {
  std::vector<double> steps;
  std::vector<Number> uses;  ///< A tensor's bytes come first in its number.
};

std::vector<double> values_of(const Tape& tape);

/// The value as that use holds it.
Number number_for(const NumberUse& use, double value);

/// How the numbers of any call on a tape's path follow from its steps.
struct Formulas {
  struct Binding {
    size_t use = 0;
    Tape::Id step = 0;
  };
  /// A step must have the value that it has on the tape, or else equal the other.
  struct Check {
    Tape::Id step = 0;
    std::optional<Tape::Id> other;
  };

  std::vector<Binding> bindings;
  /// Beside the tape's own pins: for the sinks that the samples cannot tell from a constant, or from each
  /// other.
  std::vector<Check> checks;
  /// A use that differs between the samples, and that no sink explains.
  std::optional<size_t> unexplained;
  /// Whether a sink differs between them, and no use does.
  bool has_lost_sink = false;

  bool fit() const { return !unexplained && !has_lost_sink; }
};

/// The samples are from calls on the path of the tape. `tolerance` is relative.
Formulas find_formulas(const Tape& tape, std::span<const NumberUse> uses, std::span<const Sample> samples,
                       double tolerance = 0);

}  // namespace braze::internal
