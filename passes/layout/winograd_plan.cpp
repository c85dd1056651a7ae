#include "passes/layout/winograd_plan.h"

#include <set>

#include "ir/knobs.h"
#include "passes/layout/copies.h"
#include "passes/tile_model.h"

namespace braze::passes {
namespace {

using namespace ir;
using Axis = ConvolutionLoops::Axis;

constexpr double kCyclesPerTransformedVector = 4;
constexpr double kCyclesPerStoredSum = 2;
constexpr double kCyclesPerLaneSum = 8;
constexpr double kCyclesPerDirectFma = 0.56;
constexpr double kCyclesPerElementOfMemory = 0.8;
constexpr double kCyclesPerElementOfSharedCache = 0.2;
constexpr double kElementsOfOwnCache = 96 << 10;
constexpr double kElementsOfSharedCache = 2 << 20;
constexpr double kExtraKernelCycles = 60000;
constexpr double kRequiredGain = 1.08;
constexpr int64_t kLargestBlockSide = 256;

/// The loops of more than one step that an index moves with.
Dims moving_loops(const Index& index, Sizes loops) {
  Dims dims = sequence(std::ssize(loops));
  std::erase_if(dims, [&](int64_t dim) { return loops[dim] == 1 || !index.depends_on(dim); });
  return dims;
}

ViewOp plain_view(mlir::Value operand) {
  auto view = operand.getDefiningOp<ViewOp>();
  return view && !view.getDilation() && is_linear(map_of(view)) && !view.getSource().getDefiningOp<ViewOp>()
             ? view
             : nullptr;
}

/// Whether the loop walks one dim of the source, all of it if that must be `whole`.
bool walks(ViewOp view, int64_t loop, bool whole = false) {
  if (loop < 0 || shape_of(view)[loop] == 1) return true;
  int64_t count = 0;
  for (const auto [index, size] : llvm::zip(map_of(view), shape_of(view.getSource()))) {
    if (!index.depends_on(loop)) continue;
    if (moving_loops(index, shape_of(view)).size() > 1 || index.linear.step(loop) != 1 ||
        (whole && size != shape_of(view)[loop]))
      return false;
    ++count;
  }
  return count == 1;
}

bool find_axes(ContractOp op, ViewOp input, ConvolutionLoops& found) {
  const llvm::ArrayRef<Size> loops = shape_of(input);
  std::vector<Axis> axes;
  std::set<int64_t> directions;
  for (const auto [index, size] : llvm::zip(map_of(input), shape_of(input.getSource()))) {
    const Dims dims = moving_loops(index, loops);
    if (dims.empty() || dims == Dims{found.image} || dims == Dims{found.channel}) continue;
    Axis& axis = axes.emplace_back();
    for (const int64_t dim : dims) {
      if (std::exchange((dim < rank_of(op)) == found.gives_filter ? axis.tap : axis.pixel, dim) >= 0)
        return false;
    }
    if (axis.pixel < 0 || index.linear.step(axis.pixel) != 1) return false;
    axis.pixels = loops[axis.pixel];
    Size start = index.linear.offset;
    if (axis.tap >= 0) {
      const Size step = index.linear.step(axis.tap);
      if (!loops[axis.tap].is_constant() || (step != 1 && step != -1)) return false;
      axis.taps = loops[axis.tap].pinned();
      directions.insert(step.pinned());
      if (step == -1) start -= axis.taps - 1;
    }
    axis.first = larger(0, -start);
    axis.end = smaller(axis.padded(), size - start);
  }
  if (axes.size() > 2 || directions.size() != 1) return false;
  found.flipped = directions.contains(-1);
  axes.resize(2);
  if (axes[1].taps == 1) std::swap(axes[0], axes[1]);
  found.axes = {axes[0], axes[1]};
  return true;
}

std::optional<ConvolutionLoops> find_loops(ContractOp op) {
  const ViewOp input = plain_view(op.getLhs());
  if (input == nullptr || !op.getBatchAttr() || !element_of(op).isF32() || op.getTerms()) return std::nullopt;
  const llvm::ArrayRef<Size> loops = shape_of(op.getLhs());
  ConvolutionLoops found{op.getBatchAttr().getInt(), op.getChannels()[0], op.getChannels()[1]};
  found.gives_filter = found.image >= rank_of(op);
  if (!are_constant(Shape{loops[found.channel], loops[found.output]}) || !find_axes(op, input, found) ||
      !walks(input, found.image) || !walks(input, found.channel) ||
      (found.channel < rank_of(op)) != found.gives_filter)
    return std::nullopt;
  found.images = loops[found.image];
  found.outputs = loops[found.output].pinned();
  found.channels = loops[found.channel].pinned();

  const auto& [down, across] = found.axes;
  Dims named = {found.image, found.output, found.channel, down.pixel, down.tap, across.pixel, across.tap};
  std::erase(named, -1);
  std::ranges::sort(named);
  if (std::ranges::adjacent_find(named) != named.end() || product(select(loops, named)) != product(loops))
    return std::nullopt;
  const Access rhs = access_of(op.getRhs());
  const auto lacks = [&](const Dims& dims) {
    return llvm::none_of(dims, [&](int64_t dim) { return dim >= 0 && rhs.depends_on(dim); });
  };
  if (!found.gives_filter)
    return lacks({found.image, down.pixel, across.pixel}) ? std::optional(found) : std::nullopt;
  // Past the gradient's end, whole tiles must find zeros.
  const ViewOp gradient = plain_view(op.getRhs());
  const bool fits = gradient != nullptr && !found.flipped && lacks({found.channel, down.tap, across.tap}) &&
                    walks(gradient, found.image) && walks(gradient, found.output) &&
                    walks(gradient, down.pixel, /*whole=*/true) &&
                    walks(gradient, across.pixel, /*whole=*/true);
  return fits ? std::optional(found) : std::nullopt;
}

/// Of the products along an axis, those that meet no padding.
double share_inside(const Axis& axis) {
  const int64_t pixels = axis.pixels.hint();
  int64_t inside = 0;
  for (int64_t tap = 0; tap < axis.taps; ++tap)
    inside +=
        std::max<int64_t>(0, std::min(axis.end.hint(), tap + pixels) - std::max(axis.first.hint(), tap));
  return static_cast<double>(inside) / static_cast<double>(pixels * axis.taps);
}

class Planner {
 public:
  Planner(ContractOp op, const ConvolutionLoops& loops, const Target& target)
      : op_(op), loops_(loops), target_(target), lanes_(target.vector_bytes / bytes_of(element_of(op))) {}

  double direct_cycles() const {
    double cycles =
        kCyclesPerDirectFma * static_cast<double>(size_of(op_.getLhs()).hint()) / static_cast<double>(lanes_);
    for (const Axis& axis : loops_.axes)
      cycles *= loops_.images.hint() >= kFewImages ? share_inside(axis) : 1;
    return cycles;
  }

  /// With the blocks that suit it best.
  WinogradPlan plan(std::array<int64_t, 2> tile) const {
    const auto& [down, across] = loops_.axes;
    WinogradPlan best{.loops = loops_, .tile = tile};
    best.has_images_in_lanes = loops_.outputs % lanes_ != 0 || loops_.channels < 2 * lanes_;
    if (best.has_images_in_lanes && (!loops_.images.is_constant() || loops_.images % lanes_ != 0 ||
                                     (loops_.gives_filter && loops_.image + 1 != rank_of(op_.getLhs()))))
      return best;
    best.skips_padding = tile[0] == 1 && loops_.images.hint() >= kFewImages && down.end.is_constant() &&
                         down.first.is_constant() && down.first.pinned() < down.end.pinned();
    best.block =
        best.tiles = {ceil_div(down.pixels, tile[0]), ceil_div(across.pixels, tile[1]), loops_.images};
    estimate(best);
    if (!are_constant(best.tiles)) return best;
    WinogradPlan plan = best;
    // Blocks of rows that the matmuls take taps from would overlap.
    for (const int64_t rows : divisors(plan.tiles[0], plan.summed_taps() > 1 ? plan.tiles[0].pinned() : 1)) {
      for (const int64_t columns : divisors(plan.tiles[1], 1)) {
        for (const int64_t images : divisors(plan.tiles[2], plan.has_images_in_lanes ? lanes_ : 1)) {
          plan.block = {rows, columns, images};
          if (!target_.is_balanced(product(plan.block_counts()).pinned())) continue;
          estimate(plan);
          if (plan.cycles < best.cycles) best = plan;
        }
      }
    }
    return best;
  }

 private:
  /// Those that are multiples of `unit`, from the largest down.
  static Dims divisors(Size size, int64_t unit) {
    Dims found = {size.pinned()};
    for (int64_t part = std::min(size.pinned() / 2, kLargestBlockSide); part >= unit; --part) {
      if (size % part == 0 && part % unit == 0) found.push_back(part);
    }
    return found;
  }

  /// Returns the cycles for each multiply-add of vectors.
  double choose_columns(WinogradPlan& plan) const {
    Size rows = loops_.gives_filter ? Size(loops_.channels)
                                    : product(Sizes(plan.block).subspan(plan.skips_padding ? 1 : 0));
    int64_t vectors = loops_.outputs / lanes_;
    Tiling tiling;
    if (!plan.has_images_in_lanes) {
      tiling = choose_tiling(target_, rows, vectors, vectors, knob_of(op_, Knob::Vectors));
      while (vectors % tiling.vectors != 0)
        tiling = choose_tiling(target_, rows, vectors, tiling.vectors - 1);
    } else {
      if (!loops_.gives_filter) rows = loops_.outputs;
      vectors = loops_.gives_filter ? loops_.outputs : plan.block[2].pinned() / lanes_;
      tiling = choose_tiling(target_, rows, vectors, lanes_);
    }
    plan.columns = tiling.vectors * (plan.has_images_in_lanes && loops_.gives_filter ? 1 : lanes_);
    return tiling.cycles / static_cast<double>(rows.hint() * vectors);
  }

  void estimate(WinogradPlan& plan) const {
    const auto real = [](Size size) { return static_cast<double>(size.hint()); };
    const auto& [down, across] = loops_.axes;
    const double planes =
        real((plan.tile[0] == 1 ? 1 : plan.tile[0] + down.taps - 1) * (plan.tile[1] + across.taps - 1));
    const double filters = planes * real(plan.summed_taps() * loops_.channels * loops_.outputs);
    const double tiles = real(product(plan.tiles));
    const double blocks = tiles / real(product(plan.block));
    const double transformed = planes * tiles * real(loops_.channels + loops_.outputs);
    const double multiplying =
        choose_columns(plan) * filters * tiles / real(lanes_) * (plan.skips_padding ? share_inside(down) : 1);
    const double weights = kCyclesPerElementOfMemory * filters;
    plan.cycles = is_steady(op_.getRhs()) && !loops_.gives_filter ? std::max(multiplying, weights)
                                                                  : multiplying + weights;
    plan.cycles += kExtraKernelCycles + (kCyclesPerTransformedVector * transformed / real(lanes_));
    const double sums = loops_.gives_filter ? filters * blocks : planes * tiles * real(loops_.outputs);
    const bool has_dots = plan.has_images_in_lanes && loops_.gives_filter;
    plan.cycles += has_dots ? kCyclesPerLaneSum * sums : kCyclesPerStoredSum * sums / real(lanes_);

    // The planes are written and read. Each block reads all filters, or leaves its own sums of them.
    const auto cycles_to_fetch = [&](double elements) {
      if (elements > kElementsOfSharedCache) return kCyclesPerElementOfMemory;
      return kCyclesPerElementOfSharedCache * std::max(0.0, 1 - (kElementsOfOwnCache / elements));
    };
    plan.cycles += (plan.has_blocks() ? 2 : 3) * transformed * cycles_to_fetch(transformed / blocks);
    plan.cycles += filters * (blocks - 1) *
                   (loops_.gives_filter ? 3 * cycles_to_fetch(filters * blocks) : cycles_to_fetch(filters));
  }

  mutable ContractOp op_;
  const ConvolutionLoops& loops_;
  const Target& target_;
  int64_t lanes_;
};

}  // namespace

std::optional<WinogradPlan> plan_winograd(ContractOp op, const Target& target, bool keeps_ties) {
  const std::optional<ConvolutionLoops> loops = find_loops(op);
  const int64_t wanted = knob_of(op, Knob::Winograd);
  if (!loops || wanted == 1) return std::nullopt;
  const bool infers = is_steady(op.getRhs()) && !loops->gives_filter;
  const bool is_gradient = loops->gives_filter || loops->flipped;
  if (keeps_ties && !infers && !is_gradient) return std::nullopt;

  const auto allows = [&](int64_t tile, const Axis& axis) {
    return tile == 1 || axis.taps == 3 || axis.taps == 5;
  };
  const Planner planner(op, *loops, target);
  WinogradPlan best;
  for (const std::array<int64_t, 2> tile : {std::array<int64_t, 2>{2, 2}, {1, 2}, {4, 4}, {1, 4}}) {
    const auto& [down, across] = loops->axes;
    if (!allows(tile[0], down) || !allows(tile[1], across) || (wanted == 2 && tile[1] != 2)) continue;
    // More points round a few times worse than eager, and do so again in each dim.
    const int64_t most_points = std::max(tile[0] + down.taps, tile[1] + across.taps) - 1;
    if (tile[0] > 1 && most_points > (infers ? 6 : 4)) continue;
    // With tiles of 2, a result sees only its own window. So a window of zeros gives the zero that a ReLU
    // tests.
    // Three taps then also round about as well as eager, and are exact on whole numbers.
    if (tile[1] > 2 && !infers && (!is_gradient || across.taps == 3)) continue;
    WinogradPlan plan = planner.plan(tile);
    if (plan.cycles < best.cycles || (wanted == 4 && tile[1] > best.tile[1] && plan.columns > 0))
      best = std::move(plan);
  }
  if (best.columns == 0 || (wanted == 0 && kRequiredGain * best.cycles > planner.direct_cycles()))
    return std::nullopt;
  return best;
}

}  // namespace braze::passes
