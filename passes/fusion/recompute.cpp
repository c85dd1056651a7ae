#include "passes/fusion/groups.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

constexpr int kMaxRecomputedDepth = 2;
constexpr size_t kMaxChainMaps = 40;

/// Generated or broadcast, so that loading it costs next to nothing.
bool is_light(Value value) {
  if (llvm::isa<ConstantOp, IotaOp>(value.getDefiningOp()) || is_uniform(value)) return true;
  return size_of(behind_views(value)).hint() < size_of(value).hint();
}

/// A shared map is recomputed if its users can load its one large operand instead, which is stored anyway.
Recomputed find_cheap_maps(mlir::Block& block) {
  llvm::DenseMap<Operation*, int> depths;
  for (MapOp map : block.getOps<MapOp>()) {
    if (llvm::any_of(map->getUsers(), needs_memory)) continue;
    if (is_uniform(map)) {
      depths[map] = 0;
      continue;
    }
    // Its users load half as much as they would of its result.
    if (widens(map.getKind()) && !map->hasOneUse()) {
      depths[map] = 0;
      continue;
    }
    if (map->hasOneUse() || !is_cheap(map.getKind()) || llvm::any_of(map->getUsers(), llvm::IsaPred<WriteOp>))
      continue;
    const auto large = llvm::filter_to_vector(map.getInputs(), [](Value input) { return !is_light(input); });
    if (large.size() > 1) continue;
    int depth = 1;
    if (!large.empty()) {
      Operation* producer = large.front().getDefiningOp();
      depth += depths.lookup(producer);
      const bool stored_anyway = llvm::isa<ReadOp, ViewOp>(producer) || !producer->hasOneUse();
      if (!stored_anyway || depth > kMaxRecomputedDepth) continue;
    }
    depths[map] = depth;
  }
  return {llvm::from_range, llvm::make_first_range(depths)};
}

/// The maps that lead to a value from the large values that are stored anyway.
struct Chain {
  llvm::SmallVector<Operation*> maps;
  llvm::SmallSetVector<Value, 2> loads;
};

int64_t bytes_for_each(Value value) { return bytes_of(element_of(value)); }

/// Adds each shared map whose chain loads no more than the map itself would.
void add_chains(mlir::Block& block, Recomputed& recomputed) {
  llvm::DenseMap<Operation*, Chain> chains;
  for (MapOp map : block.getOps<MapOp>()) {
    const bool is_stored = llvm::any_of(
        map->getUsers(), [](Operation* user) { return needs_memory(user) || llvm::isa<WriteOp>(user); });
    if (is_stored || map.getKind() == MapKind::Philox || map.getKind() >= MapKind::Sin) continue;
    Chain chain{.maps = {map}};
    for (const Value input : map.getInputs()) {
      if (is_light(input)) continue;
      if (const auto before = chains.find(input.getDefiningOp()); before != chains.end()) {
        chain.maps.append(before->second.maps);
        chain.loads.insert_range(before->second.loads);
      } else {
        chain.loads.insert(input);
      }
    }
    if (chain.maps.size() > kMaxChainMaps) continue;
    if (!map->hasOneUse() && !recomputed.contains(map)) {
      if (llvm::sum_of(llvm::map_range(chain.loads, bytes_for_each)) > bytes_for_each(map)) continue;
      recomputed.insert_range(chain.maps);
    }
    chains[map] = std::move(chain);
  }
}

/// A streamed sum decodes its weight itself, even if another one does the same: these maps span all its
/// loops.
void add_factors(Value value, Recomputed& recomputed) {
  auto map = value.getDefiningOp<MapOp>();
  if (!map || llvm::any_of(map->getUsers(), needs_memory) || !is_cheap(map.getKind())) return;
  recomputed.insert(map);
  for (const Value input : map.getInputs()) add_factors(input, recomputed);
}

}  // namespace

Recomputed find_recomputed(mlir::Block& block, const Target& target) {
  Recomputed recomputed = find_cheap_maps(block);
  if (target.is_gpu) add_chains(block, recomputed);
  for (ReduceOp reduce : block.getOps<ReduceOp>()) {
    if (reduce.getStream()) add_factors(reduce.getInput(), recomputed);
  }
  return recomputed;
}

}  // namespace braze::passes
