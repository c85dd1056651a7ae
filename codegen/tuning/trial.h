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

  /// Forgets earlier times, and runs the two in turns.
  static void race(Trial& a, Trial& b, runtime::Arena& arena);
  double seconds() const;
  double seconds_of(size_t site) const;

 private:
  void run(runtime::Arena& arena);

  Choices choices_;
  const Rehearsal& rehearsal_;
  runtime::Program program_;
  std::vector<std::optional<size_t>> sites_;  ///< Of each step.
  runtime::Arena prepared_;
  std::vector<void*> arguments_;
  std::vector<double> best_seconds_;  ///< Noise only ever adds time.
};

}  // namespace braze::codegen
