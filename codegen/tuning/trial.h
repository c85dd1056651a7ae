#pragma once

#include "codegen/assemble.h"
#include "codegen/compile.h"
#include "codegen/tuning/sites.h"

namespace braze::codegen {

/// The whole program under one set of choices. Kernels are timed in it, where caches are as full as in use.
class Trial {
 public:
  Trial(mlir::func::FuncOp function, Choices choices, const Machine& machine, const Rehearsal& rehearsal);

  const Choices& choices() const { return choices_; }

  /// The sites that share a band with this one, whose times cannot be told from its own.
  std::set<size_t> company_of(size_t site) const;
  /// The seconds of each site, and then those of the whole program.
  std::vector<double> run(runtime::Arena& arena) const;

 private:
  Choices choices_;
  const Rehearsal& rehearsal_;
  runtime::Program program_;
  std::vector<std::set<size_t>> sites_;  ///< Of each step.
  runtime::Arena prepared_;
  std::vector<void*> arguments_;
};

/// Two trials, run in turns so that they meet the same noise.
class Race {
 public:
  /// `length` multiplies the usual number of turns.
  Race(const Trial& challenger, const Trial& holder, runtime::Arena& arena, int length = 1);

  /// The challenger's median speedup at a site, or for the whole program at the number after the last site.
  /// It is 1 unless one of them won three turns in four.
  double speedup(size_t site) const;

 private:
  std::vector<std::vector<double>> ratios_;  ///< By site, in increasing order.
};

}  // namespace braze::codegen
