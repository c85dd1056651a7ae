#pragma once

#include "runtime/program.h"

namespace braze::internal {

/// A part of a program's preparation that shares no prepared buffer with the rest: one weight, as a rule.
struct Pack {
  struct Buffer {
    int32_t argument = 0;
    int64_t offset = 0;
  };

  std::vector<int32_t> sources;  ///< The arguments that it is made of.
  std::vector<Buffer> buffers;
  int64_t bytes = 0;
  /// Packs with equal recipes make the same bytes of the same sources, as long as their programs live.
  std::vector<int64_t> recipe;
};

std::vector<Pack> packs_of(const runtime::Program& program);

}  // namespace braze::internal
