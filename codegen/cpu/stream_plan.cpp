#include "codegen/cpu/stream_plan.h"

namespace braze::codegen {
namespace {

using ir::ceil_div;

// Each row of tiles goes through the block again, and finds it in the second-level cache.
constexpr int64_t kDotBlockBytes = 128 << 10;
constexpr int64_t kBlockRows = 96;
// They lie on the stack.
constexpr int64_t kSumsOfBlock = 24 << 10;
constexpr int64_t kTasksPerThread = 4;
// Longer runs would round visibly worse than eager's.
constexpr int64_t kMaxRunSteps = 512;
// With vectors along the columns, each step of a run is another stream through memory.
constexpr int64_t kSweptStepsPerRow = 4;
constexpr int64_t kSweptStepsOfManyRows = 32;
constexpr int64_t kUnrolledSteps = 4;
// The hardware's prefetcher stops at the end of each page.
constexpr int64_t kAheadBytes = 4096;
constexpr int64_t kPrefetchedBytes = 16 << 10;

/// Calls `visit` for the loads and the iotas that a value is computed from.
void for_each_source(Value value, llvm::function_ref<void(Value)> visit) {
  if (auto map = value.getDefiningOp<ir::MapOp>()) {
    for (const Value input : map.getInputs()) for_each_source(input, visit);
  } else if (!value.getDefiningOp<ir::ConstantOp>()) {
    visit(value);
  }
}

bool depends_on(Value value, int64_t dim) {
  bool depends = false;
  for_each_source(value, [&](Value source) {
    auto iota = source.getDefiningOp<ir::IotaOp>();
    depends = depends || (iota ? ir::index_of(iota).depends_on(dim) : ir::access_of(source).depends_on(dim));
  });
  return depends;
}

int64_t bytes_reached(const Transfer& load) {
  return ir::elements_reached(load.value) * ir::bytes_of(ir::element_of(load.value));
}

}  // namespace

bool StreamPlan::applies_to(const Body& body) {
  if (body.reductions.size() != 1 || !body.stores.empty() || body.reduced_stores.size() != 1) return false;
  ir::ReduceOp reduce = body.reductions.front();
  auto products = reduce.getInput().getDefiningOp<ir::MapOp>();
  return reduce.getStream() && products && products.getKind() == ir::MapKind::Mul &&
         !depends_on(products.getInputs()[0], reduce.getStreamAttr()[0]) &&
         depends_on(products.getInputs()[1], reduce.getStreamAttr()[0]);
}

StreamPlan::StreamPlan(const Body& body, const passes::Target& target) {
  ir::ReduceOp reduce = body.reductions.front();
  auto products = reduce.getInput().getDefiningOp<ir::MapOp>();
  row_factor = products.getInputs()[0];
  weight_factor = products.getInputs()[1];
  for_each_source(weight_factor, [&](Value source) {
    const auto load = std::ranges::find(body.loads, source, &Transfer::value);
    if (load != body.loads.end() && (weight == nullptr || bytes_reached(*load) > bytes_reached(*weight)))
      weight = &*load;
  });
  column_dim = reduce.getStreamAttr()[0];
  lane_dim = reduce.getStreamAttr()[1];
  terms = reduce.getTerms();
  const auto is_bfloat16 = [](Value factor) {
    auto map = factor.getDefiningOp<ir::MapOp>();
    return map && map.getKind() == ir::MapKind::From_BF16;
  };
  // A later pass may have found that a rounding changes nothing.
  if (terms == ir::Terms::BF16_Pairs && !(is_bfloat16(row_factor) && is_bfloat16(weight_factor)))
    terms.reset();
  width = target.vector_bytes / ir::bytes_of(ir::element_of(reduce));
  factor_width = width * (terms ? terms_in_word(*terms) : 1);

  ir::Dims kinds(body.domain.size());
  for (const int64_t axis : reduce.getAxes()) kinds[axis] = 1;
  kinds[lane_dim] = 2;
  kinds[column_dim] = 3;
  sizes = body.loop_sizes(kinds);
  for (const int64_t dim : ir::sequence(std::ssize(sizes))) {
    if (dim != column_dim && (sizes[dim] != 1 || dim == lane_dim))
      (kinds[dim] == 0 ? outer : summed).push_back(dim);
  }
  choose_tile(target);
  choose_tasks(target);
  choose_prefetching();
}

int64_t StreamPlan::take_dim(llvm::function_ref<bool(int64_t)> fits) {
  const auto found = llvm::find_if(llvm::reverse(outer), fits);
  if (found == outer.rend()) {
    sizes.emplace_back(1);
    return std::ssize(sizes) - 1;
  }
  const int64_t dim = *found;
  std::erase(outer, dim);
  return dim;
}

void StreamPlan::choose_tile(const passes::Target& target) {
  row_dim = take_dim([&](int64_t dim) { return !depends_on(weight_factor, dim); });
  part_dim = take_dim([&](int64_t dim) {
    return !is_dot() && sizes[dim] == 2 && weight != nullptr && !weight->access.depends_on(dim) &&
           !depends_on(row_factor, dim);
  });
  parts = sizes[part_dim].hint();
  // Beside the sums, the shorter side of the tile and one factor of the longer need registers.
  const int64_t most_rows = target.vector_registers > 16 ? 6 : 3;
  const ir::Size count = sizes[row_dim];
  rows = count.is_constant() ? ceil_div(count.hint(), ceil_div(count.hint(), most_rows)) : most_rows;
  vectors = (!is_dot() && 3 * rows <= most_rows ? 8 : 4) / parts;
  if (is_dot()) vectors = std::min(vectors, width);
  if (sizes[column_dim].is_constant())
    vectors = std::min(vectors, ceil_div(sizes[column_dim].hint(), is_dot() ? 1 : width));
  columns = is_dot() ? vectors : vectors * width;
  row_tiles = ceil_div(count, rows);
  column_tiles = ceil_div(sizes[column_dim], columns);
  steps = sizes;
  if (is_dot()) steps[lane_dim] = ceil_div(sizes[lane_dim], factor_width);
  if (is_dot() && steps[lane_dim].is_constant() && steps[lane_dim].hint() <= kUnrolledSteps)
    unroll = steps[lane_dim].hint();
}

ir::Shape StreamPlan::task_counts() const {
  return {ir::product(ir::select(sizes, outer)), ceil_div(column_tiles, block_tiles),
          ceil_div(row_tiles, block_row_tiles)};
}

void StreamPlan::choose_tasks(const passes::Target& target) {
  const int64_t outer_count = ir::product(ir::select(sizes, outer)).hint();
  const int64_t tiles = column_tiles.hint();
  block_row_tiles = (is_dot() ? kBlockRows : kBlockRows / 2) / rows;
  if (row_tiles.is_constant())
    block_row_tiles = ceil_div(row_tiles.hint(), ceil_div(row_tiles.hint(), block_row_tiles));
  int64_t fitting = kSumsOfBlock / (block_row_tiles * rows * parts * vectors * width);
  if (is_dot() && is_surely_at_most(ir::product(ir::select(steps, summed)), kMaxRunSteps)) fitting = tiles;
  if (is_dot() && weight != nullptr)
    fitting = std::min(fitting, kDotBlockBytes * outer_count * tiles / bytes_reached(*weight));
  // Narrower blocks would cut the weight's rows into shorter reads.
  const int64_t wanted_tasks = target.threads * (is_dot() ? kTasksPerThread : 1);
  const int64_t blocks = ceil_div(tiles, std::max<int64_t>(1, fitting));
  block_tiles = ceil_div(tiles, ir::round_up(blocks, ceil_div(wanted_tasks, outer_count)));
  run_steps = kMaxRunSteps;
  if (!is_dot() && column_tiles != 1)
    run_steps = row_tiles == 1 ? kSweptStepsPerRow * rows : kSweptStepsOfManyRows;
}

void StreamPlan::choose_prefetching() {
  if (weight == nullptr || !weight->access.is_strided() || summed.empty() ||
      (ir::are_constant(sizes) && bytes_reached(*weight) < kPrefetchedBytes))
    return;
  const ir::Access& access = weight->access;
  const int64_t near = kAheadBytes / ir::bytes_of(ir::element_of(weight->value));
  if (!is_dot()) {
    const ir::Size stride = access.stride(summed.back());
    ahead = stride * std::max(column_tiles == 1 ? 1 : run_steps, near / std::max<int64_t>(1, stride.hint()));
  } else if (const ir::Size length = ir::product(ir::select(sizes, summed));
             access.stride(column_dim) == length && length.hint() <= run_steps * factor_width) {
    ahead = larger(near, length * columns * (row_tiles == 1 ? 1 : block_tiles));
  }
}

}  // namespace braze::codegen
