#include "codegen/cpu/tile_plan.h"

#include "ir/knobs.h"
#include "passes/tile_model.h"

namespace braze::codegen {
namespace {

using ir::ceil_div;
using ir::Knob;
using ir::knob_of;

// The part of a panel that one run reads.
constexpr int64_t kRunBytes = 64 << 10;
constexpr int64_t kDotRunBytes = 24 << 10;
// Longer runs would round visibly worse than eager's.
constexpr int64_t kMaxRunSteps = 512;
constexpr int64_t kShortestDotRun = 48;
constexpr int64_t kUnroll = 2;
constexpr int64_t kBlockRows = 192;
// Staged rows, and the sums of a group of panels, lie on the stack and should fit the second-level cache.
constexpr int64_t kStagedRows = 48;
constexpr int64_t kGroupColumns = 1024;
constexpr int64_t kPanelsWorthStaging = 4;
constexpr int64_t kStrideWorthStaging = 48;
constexpr int64_t kFewTerms = 32;
constexpr int64_t kSweptResults = 2048;
constexpr int64_t kPrefetchedElements = 32 << 10;
constexpr int64_t kPanelBytesAtOnce = 128 << 10;
constexpr int64_t kMostPanelsAtOnce = 16;
constexpr int64_t kEvenTasksPerThread = 2;

}  // namespace

TilePlan::TilePlan(const Body& body, const passes::Target& target) {
  ir::ContractOp op = body.contraction;
  width = target.vector_bytes / ir::bytes_of(ir::element_of(op));
  column_dim = op.getChannels()[0];
  is_dot = op.getDotAttr() != nullptr;
  terms = op.getTerms();
  lane_dim = is_dot ? op.getDotAttr().getInt() : column_dim;
  columns = op.getColumnsAttr().getInt();
  for (const Transfer& factor : body.factors) llvm::append_range(guards, factor.access.guards);

  ir::Dims kinds(body.domain.size(), 1);
  std::fill_n(kinds.begin(), ir::rank_of(op), 0);
  kinds[column_dim] = 2;
  sizes = body.loop_sizes(kinds);
  choose_rows(body, target);
  order_sum(body, target);
  panels = ceil_div(sizes[column_dim], columns);
  sweeps = !is_dot && is_surely_at_most(ir::product(ir::select(sizes, summed)), kFewTerms);
  // A guard is emitted once, and so cannot be on an unrolled loop.
  if (!is_dot && !sweeps && !is_guarded(summed.back())) unroll = knob_of(op, Knob::Unroll, kUnroll);
  choose_staging(body);
  if (!stages) tall_tiles = passes::count_tall_tiles(sizes[row_dim], rows);
  choose_panels_at_once(body, target);
  choose_tasks(body, target);
  choose_prefetching(body);
}

bool TilePlan::is_guarded(int64_t dim) const {
  return llvm::any_of(guards, [&](const ir::Guard& guard) { return guard.index.depends_on(dim); });
}

void TilePlan::choose_rows(const Body& body, const passes::Target& target) {
  const ir::Access& lhs = body.factors[0].access;
  const ir::Access& rhs = body.factors[1].access;
  double best = HUGE_VAL;
  for (const int64_t dim : body.dims_by_stride(sizes)) {
    if (dim == column_dim || dim >= ir::rank_of(ir::ContractOp(body.contraction))) continue;
    (rhs.depends_on(dim) ? batched : tiled).push_back(dim);
    if (rhs.depends_on(dim) || lhs.is_irregular_along(dim)) continue;
    const passes::Tiling tiling = passes::choose_rows(target, sizes[dim], vectors_for(columns));
    const double cycles = tiling.cycles / static_cast<double>(sizes[dim].hint());
    if (cycles <= best) std::tie(best, row_dim, rows) = std::tuple(cycles, dim, tiling.rows);
  }
  if (row_dim < 0) {
    row_dim = std::ssize(sizes);
    sizes.emplace_back(1);
  }
  std::erase(tiled, row_dim);
  tiled.push_back(row_dim);
  steps = sizes;
  steps[row_dim] = ceil_div(sizes[row_dim], rows);
  tiles = ir::product(ir::select(steps, tiled));
}

/// Guarded dims go outside, so that one test covers the loops within. The rest follow rhs through memory.
void TilePlan::order_sum(const Body& body, const passes::Target& target) {
  for (int64_t dim = ir::rank_of(ir::ContractOp(body.contraction)); dim < std::ssize(sizes); ++dim) {
    if (sizes[dim] != 1) summed.push_back(dim);
  }
  std::ranges::sort(summed, {}, [&](int64_t dim) {
    return std::tuple(dim == lane_dim, !is_guarded(dim), -std::abs(body.factors[1].access.stride(dim).hint()),
                      dim);
  });
  if (is_dot) steps[lane_dim] = ceil_div(sizes[lane_dim], width);
  run_steps = std::min(kMaxRunSteps,
                       (is_dot ? kDotRunBytes : kRunBytes) / (vectors_for(columns) * target.vector_bytes));
}

void TilePlan::choose_staging(const Body& body) {
  const ir::Access& lhs = body.factors[0].access;
  if (is_dot || sweeps || summed.empty() || lhs.stride(row_dim) != 1 || panels == 1) return;
  // Only then is a run sure to fit the stage.
  if (!ir::are_constant(ir::select(sizes, ir::Ints(summed).subspan(1)))) return;
  const bool pays = panels.hint() >= kPanelsWorthStaging &&
                    std::abs(lhs.stride(summed.back()).hint()) >= kStrideWorthStaging;
  stages = pays != (knob_of(body.contraction, Knob::FlipStaging) != 0);
  if (!stages) return;
  // A block then spans the row dim alone.
  batched.insert(batched.end(), tiled.begin(), std::prev(tiled.end()));
  tiled = {row_dim};
  tiles = steps[row_dim];
}

/// Beside a short sum, an epilogue that loads from far away would wait for one cache line in each row.
void TilePlan::choose_panels_at_once(const Body& body, const passes::Target& target) {
  const int64_t terms = ir::product(ir::select(steps, summed)).hint();
  const bool loads_much = llvm::any_of(body.loads, [&](const Transfer& load) {
    return is_worth_prefetching(load) && load.access.depends_on(row_dim);
  });
  if (is_dot || sweeps || !loads_much || terms > run_steps) return;
  const int64_t panel_bytes = terms * vectors_for(columns) * target.vector_bytes;
  panels_at_once =
      std::clamp<int64_t>(kPanelBytesAtOnce / panel_bytes, 1, std::min(panels.hint(), kMostPanelsAtOnce));
}

void TilePlan::choose_tasks(const Body& body, const passes::Target& target) {
  run_steps = std::min(kMaxRunSteps, knob_of(body.contraction, Knob::RunSteps, run_steps));
  int64_t block_rows =
      knob_of(body.contraction, Knob::BlockRows,
              sweeps ? std::max<int64_t>(1, kSweptResults / sizes[column_dim].hint()) : kBlockRows);
  if (stages) block_rows = std::min(block_rows, kStagedRows);
  most_tiles = std::max<int64_t>(1, block_rows / rows);
  // Dots load a vector for each row. If the rows are few, short runs of them stay in the first-level cache.
  const int64_t cached_steps = kDotRunBytes / (tiles.hint() * rows * target.vector_bytes);
  const bool keeps_rows = is_dot && cached_steps >= kShortestDotRun;
  if (keeps_rows) run_steps = std::min(run_steps, cached_steps);
  most_panels =
      stages || sweeps || keeps_rows ? std::max<int64_t>(1, kGroupColumns / columns) : panels_at_once;
  blocks = ceil_div(tiles, most_tiles);
  groups = ceil_div(panels, most_panels);
  // A symbolic count may be far below its hint.
  int64_t fewest_blocks = tiles.is_constant() ? blocks.pinned() : 1;
  int64_t fewest_groups = groups.hint();
  const auto is_balanced = [&] {
    const int64_t tasks = ir::product(ir::select(sizes, batched)).hint() * fewest_blocks * fewest_groups;
    return target.threads == 1 || target.is_balanced(tasks, kEvenTasksPerThread);
  };
  while (!is_surely_at_most(tiles, fewest_blocks) && !is_balanced()) ++fewest_blocks;
  while (fewest_groups < panels.hint() && !is_balanced()) ++fewest_groups;
  if (fewest_blocks > 1) blocks = smaller(tiles, larger(blocks, fewest_blocks));
  if (tiles.is_constant()) most_tiles = ceil_div(tiles, blocks).pinned();
  if (panels.is_constant()) {
    groups = fewest_groups;
    most_panels = ceil_div(panels, groups).pinned();
  }
  // The larger operand should come from memory only once.
  panels_outermost =
      ir::size_of(body.factors[1].access.source).hint() > ir::size_of(body.factors[0].access.source).hint();
  panels_outermost = panels_outermost && !sweeps;
  if (knob_of(body.contraction, Knob::FlipOrder) != 0) panels_outermost = !panels_outermost;
}

/// The first tile to meet a panel would otherwise wait for memory, and the others leave it idle.
void TilePlan::choose_prefetching(const Body& body) {
  const ir::Access& rhs = body.factors[1].access;
  ir::Size packed_stride = columns;
  for (const int64_t dim : llvm::reverse(summed)) {
    if (is_dot || sweeps || rhs.stride(dim) != packed_stride) return;
    packed_stride *= sizes[dim];
  }
  if (ir::size_of(body.factors[1].buffer).hint() >= kPrefetchedElements)
    prefetched = ceil_div(columns, tiles.current() / blocks.current());
}

}  // namespace braze::codegen
