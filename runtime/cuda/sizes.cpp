#include "runtime/cuda/sizes.h"

#include <algorithm>

#include "runtime/sizes.h"

namespace braze::runtime::cuda {

Program with_sizes(const Program& program, std::span<const int64_t> symbols) {
  const std::vector<int64_t> values = evaluate(program.formulas, symbols);
  const auto fill = [&](int64_t& number) { number = values[number]; };
  Program sized{.launches_graph = program.launches_graph,
                .arena_bytes = values[program.arena_bytes],
                .steps = program.steps};
  for (Step& step : sized.steps) {
    if (step.calls_library()) std::ranges::for_each(step.settings, fill);
    for (std::vector<Launch>& way : step.ways) {
      for (Launch& launch : way) fill(launch.blocks);
    }
    for (Operand& operand : step.operands) {
      fill(operand.offset);
      fill(operand.bytes);
    }
  }
  return sized;
}

}  // namespace braze::runtime::cuda
