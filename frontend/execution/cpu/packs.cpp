#include "frontend/execution/cpu/packs.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

namespace braze::internal {
namespace {

int32_t first_prepared(const runtime::Program& program) {
  return program.argument_count - static_cast<int32_t>(program.prepared_offsets.size());
}

/// The steps of each pack, in their order.
std::map<int32_t, std::vector<const runtime::Step*>> group_steps(const runtime::Program& program) {
  // Each prepared buffer is named by one of those that it is joined with.
  std::vector<int32_t> group(program.argument_count);
  std::iota(group.begin(), group.end(), 0);
  const auto group_of = [&](const runtime::Step& step) { return group[std::ranges::max(step.operands)]; };
  for (const runtime::Step& step : program.preparation) {
    const int32_t joined = group_of(step);
    for (const int32_t operand : step.operands) {
      const int32_t earlier = group[operand];
      if (operand >= first_prepared(program)) std::ranges::replace(group, earlier, joined);
    }
  }
  std::map<int32_t, std::vector<const runtime::Step*>> groups;
  for (const runtime::Step& step : program.preparation) groups[group_of(step)].push_back(&step);
  return groups;
}

}  // namespace

std::vector<Pack> packs_of(const runtime::Program& program) {
  std::set<int64_t> bounds(program.prepared_offsets.begin(), program.prepared_offsets.end());
  bounds.insert(program.prepared_bytes);

  std::vector<Pack> packs;
  for (const auto& [group, steps] : group_steps(program)) {
    Pack& pack = packs.emplace_back();
    // An operand's name in the recipe is its place among the sources, if negative, or else its offset.
    std::map<int32_t, int64_t> names;
    const auto add = [&](int32_t operand) {
      if (operand < first_prepared(program)) {
        pack.sources.push_back(operand);
        return -static_cast<int64_t>(pack.sources.size());
      }
      const int64_t start = program.prepared_offsets[operand - first_prepared(program)];
      pack.buffers.push_back({operand, pack.bytes});
      pack.bytes += *bounds.upper_bound(start) - start;
      return pack.buffers.back().offset;
    };
    for (const runtime::Step* step : steps) {
      // Equal kernels are loaded once in a process, so their addresses name them.
      pack.recipe.insert(pack.recipe.end(), {reinterpret_cast<int64_t>(step->kernel), step->tasks});
      for (size_t i = 0; i < step->operands.size(); ++i) {
        const int32_t operand = step->operands[i];
        if (!names.contains(operand)) names[operand] = add(operand);
        pack.recipe.insert(pack.recipe.end(), {names[operand], step->starts.empty() ? 0 : step->starts[i]});
      }
    }
    pack.recipe.push_back(pack.bytes);
  }
  return packs;
}

}  // namespace braze::internal
