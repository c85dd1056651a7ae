#pragma once

#include <deque>

#include "ir/ops.h"

namespace braze::codegen {

/// Finds which steps of a program may overlap in time, from the memory that they use.
class Hazards {
 public:
  /// Takes the next step, which starts with this kernel or call. Returns how many of the steps right before
  /// it need not have finished when it starts.
  int64_t add_step(mlir::Operation* first, bool uses_workspace);

 private:
  struct Use {
    int64_t space;  ///< The number of an argument, or else the arena or the workspace.
    ir::Interval bytes;
    bool writes;
  };
  using Uses = llvm::SmallVector<Use>;

  static bool conflict(const Uses& a, const Uses& b);

  std::deque<Uses> recent_;  ///< The latest comes first.
};

}  // namespace braze::codegen
