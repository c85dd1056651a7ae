#pragma once

#include "frontend/execution/executable.h"
#include "frontend/patterns/pattern.h"
#include "frontend/support/background.h"

namespace braze::internal {

/// A graph to compile, and then what came of that.
struct Order {
  std::shared_ptr<Node> end;
  Liveness liveness;
  Record record;
  ir::Dims hints;  ///< The symbols that it is tuned for.
  size_t symbol_count = 0;
  int64_t weight = 0;
  std::shared_ptr<const Pattern> pattern;
  std::vector<SlotMemory> roles;  ///< Without their storages, for a compile that outlasts the call.
  std::shared_ptr<Job> job;

  std::shared_ptr<Executable> executable;
  std::string failure;
  double seconds = 0;

  void build(const CompileRequest& request);
};

}  // namespace braze::internal
