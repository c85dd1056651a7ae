#include "runtime/sizes.h"

#include <algorithm>

namespace braze::runtime {

std::vector<int64_t> evaluate(std::span<const Formula> formulas, std::span<const int64_t> symbols) {
  std::vector<int64_t> values;
  values.reserve(formulas.size());
  for (const auto [kind, first, second] : formulas) {
    if (kind == Formula::Kind::Constant || kind == Formula::Kind::Symbol) {
      values.push_back(kind == Formula::Kind::Constant ? first : symbols[first]);
    } else {
      values.push_back(apply(kind, values[first], values[second]));
    }
  }
  return values;
}

Program with_sizes(const Program& program, std::span<const int64_t> symbols) {
  const std::vector<int64_t> values = evaluate(program.formulas, symbols);
  const auto fill = [&](int64_t& number) { number = values[number]; };
  Program sized{program.argument_count, program.temporary_offsets, values[program.arena_bytes],
                values[program.bytes_per_thread], program.steps};
  sized.symbols.assign(symbols.begin(), symbols.end());
  std::ranges::for_each(sized.temporary_offsets, fill);
  for (Step& step : sized.steps) {
    if (step.is_call()) continue;
    fill(step.tasks);
    fill(step.parallel);
    std::ranges::for_each(step.starts, fill);
    std::ranges::for_each(step.band_loops, fill);
    for (BandKernel& member : step.band) {
      fill(member.tasks);
      std::ranges::for_each(member.shifts, fill);
    }
  }
  return sized;
}

}  // namespace braze::runtime
