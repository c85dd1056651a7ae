#pragma once

#include "frontend/replay/formulas.h"

namespace braze::internal {

/// A tape with its formulas, in the order that finds a failed check soonest.
class Arithmetic {
 public:
  /// The tape must outlive it, and have a step for each of the call's reads.
  Arithmetic(const Tape& tape, Formulas formulas, size_t reads);

  /// Once so many reads are done, nothing can fail any more.
  size_t last_risk() const { return last_risk_; }

  /// Whether a call leaves other numbers in place of its inputs.
  bool changes_inputs() const { return tape_.finals != inputs_; }

  /// Its state in one call.
  class Run {
   public:
    using Bind = c10::function_ref<void(size_t use, double value)>;

    explicit Run(const Arithmetic& arithmetic) : arithmetic_(arithmetic), values_(arithmetic.constants_) {}

    // These compute all that they make known, and return false if the call has left the tape's path.
    bool start(std::span<const HostNumber> inputs);
    bool add_read(double value);

    /// Passes on the numbers that have become known since it was last called.
    void bind(Bind to);
    size_t reads() const { return reads_; }
    std::vector<HostNumber> numbers_of(std::span<const Tape::Id> steps) const;

    /// The tape's finals, had the whole call been given these inputs.
    std::vector<HostNumber> finals_for(std::span<const HostNumber> inputs);

   private:
    bool advance();

    const Arithmetic& arithmetic_;
    std::vector<double> values_;
    size_t reads_ = 0;
    size_t next_step_ = 0;
    size_t next_check_ = 0;
    size_t next_binding_ = 0;
  };

 private:
  size_t reads_before(Tape::Id step) const { return tape_.steps()[step].reads_before; }
  size_t reads_before(const Formulas::Check& check) const {
    return std::max(reads_before(check.step), reads_before(check.other.value_or(check.step)));
  }

  const Tape& tape_;
  Formulas formulas_;
  std::vector<double> constants_;  ///< By step.
  std::vector<Tape::Id> inputs_;
  std::vector<Tape::Id> reads_;
  std::vector<Tape::Id> computed_;
  size_t last_risk_ = 0;
};

}  // namespace braze::internal
