#pragma once

#include <map>
#include <span>

#include "ir/index.h"

namespace mlir {
class Operation;
}

namespace braze::codegen {

/// Where a marked value lies at the end of a step. See ir/marks.h.
struct Probe {
  size_t step = 0;
  int64_t argument = -1;  ///< Negative for the arena.
  ir::Size start;         ///< Of its buffer, in bytes.
  ir::Linear placement;
  int64_t name = 0;
  ir::Shape shape;
  ir::Linear view;
};

struct Probes {
  std::vector<Probe> values;
  std::map<int64_t, size_t> last_writers;  ///< The step for each argument.
};

/// For a function that has been through all passes. `sources` has the kernel or call behind each step.
Probes find_probes(std::span<mlir::Operation* const> sources);

}  // namespace braze::codegen
