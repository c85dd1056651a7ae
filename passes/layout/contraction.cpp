#include "passes/layout/contraction.h"

#include "ir/knobs.h"
#include "passes/tile_model.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Value;

// Rows this far apart crowd into a few cache sets; packing them pays once enough tiles reuse them.
constexpr int64_t kFarStrideBytes = 512;
constexpr int64_t kReusesToPack = 64;
// A copy is a kernel of its own, whose results mostly go to another core.
constexpr double kCyclesPerCopiedElement = 1;
constexpr double kCyclesPerTransposedElement = 3;
constexpr int64_t kSparseStride = 4;
constexpr double kCyclesPerSparseElement = 1;
constexpr double kCyclesPerLaneSum = 5;
// The last panel of a symbolic width costs as much as a whole one.
constexpr int64_t kVectorsOfSymbolicWidth = 2;
// The estimates leave out what a layout costs its neighbours, so an unusual way has to win clearly.
constexpr double kUnusualPenalty = 1.25;

/// What an activation needs innermost in memory.
enum class Inner : uint8_t { Channel, Batch, Either };

/// One way to run a contraction; see braze.contract and TilePlan.
struct Way {
  Value lhs;
  Value rhs;
  int64_t column_dim = 0;
  int64_t other_channel = 0;
  std::optional<int64_t> dot_dim;
  Copies new_copies;
  Dims order;
  int64_t columns = 0;
  bool packs = false;
  bool prepares = false;  ///< Whether the packed copy outlasts the call.
  double cycles = 0;
};

class Chooser {
 public:
  Chooser(ContractOp op, const Target& target, const Copies& copies, const Packs& packs,
          std::optional<int64_t> wanted_inner)
      : op_(op),
        target_(target),
        copies_(copies),
        packs_(packs),
        wanted_inner_(wanted_inner),
        shape_(shape_of(op.getLhs())),
        loops_(hints(shape_)),
        lanes_(target.vector_bytes / bytes_of(element_of(op))) {
    if (op.getBatchAttr()) batch_ = op.getBatchAttr().getInt();
  }

  Way choose() {
    const Way given{op_.getLhs(), op_.getRhs(), op_.getChannels()[0], op_.getChannels()[1]};
    const Way swapped{given.rhs, given.lhs, given.other_channel, given.column_dim};
    const bool can_swap =
        is_kept_dim(swapped.column_dim) && !access_of(given.rhs).depends_on(swapped.column_dim);
    consider_columns(given);
    if (can_swap && (access_of(swapped.rhs).is_strided() || can_store_padding(swapped.rhs)))
      consider_columns(swapped);
    // With few channels, the images fill vectors better.
    if (batch_ && is_kept_dim(*batch_) && loops_[*batch_] >= lanes_ &&
        !access_of(given.rhs).depends_on(*batch_)) {
      consider_images({given.rhs, given.lhs, *batch_, given.column_dim});
    }
    consider_dots(given);
    if (can_swap && !access_of(swapped.rhs).is_irregular_along(swapped.column_dim)) consider_dots(swapped);
    const auto best = [&] { return std::ranges::min_element(ways_, {}, &Way::cycles); };
    if (knob_of(op_, Knob::RunnerUp) != 0 && ways_.size() > 1) ways_.erase(best());
    return std::move(*best());
  }

 private:
  bool is_kept_dim(int64_t dim) const { return dim < rank_of(op_) && loops_[dim] > 1; }
  /// A weight gradient sums over the batch, and both of its operands are activations.
  bool sums_batch() const { return batch_ && *batch_ >= rank_of(op_); }

  bool can_store_padding(Value operand) const {
    auto view = operand.getDefiningOp<ViewOp>();
    return sums_batch() && view && !view.getDilation() && is_linear(map_of(view)) && !guards_of(view).empty();
  }

  void consider_columns(Way way) {
    if (batch_) way.lhs = arranged(way, way.lhs, way.other_channel, Inner::Either);
    if (sums_batch()) way.rhs = arranged(way, way.rhs, way.column_dim, Inner::Channel, /*must_pad=*/true);
    tile(way);
    choose_packing(way);
    way.cycles += cycles_for_gaps(way);
    offer(std::move(way), 1);
  }

  /// Where most taps meet only padding, the rest lie so far apart that each panel fetches many unused bytes.
  double cycles_for_gaps(const Way& way) const {
    const Access lhs = access_of(way.lhs);
    for (int64_t dim = 0; dim < std::ssize(loops_); ++dim) {
      if (lhs.depends_on(dim) && std::abs(lhs.stride(dim).hint()) < kSparseStride) return 0;
    }
    return kCyclesPerSparseElement *
           static_cast<double>(elements_reached(way.lhs) * ceil_div(loops_[way.column_dim], way.columns));
  }

  void consider_images(Way way) {
    way.rhs = arranged(way, way.rhs, op_.getChannels()[1], Inner::Batch);
    if (!is_consecutive(way.rhs, way.column_dim)) return;
    tile(way);
    offer(std::move(way), kUnusualPenalty);
  }

  void consider_dots(Way way) {
    const int64_t dim = std::ssize(loops_) - 1;
    if (loops_[dim] < lanes_ || !shape_[way.column_dim].is_constant()) return;
    if (batch_ == dim) {
      way.lhs = arranged(way, way.lhs, way.other_channel, Inner::Batch);
      way.rhs = arranged(way, way.rhs, way.column_dim, Inner::Batch);
    } else if (batch_) {
      // A convolution with few outputs, such as the colours of a picture, sums along its channels.
      if (way.other_channel != dim || !shape_[dim].is_constant() || op_.getTerms()) return;
      way.lhs = arranged(way, way.lhs, dim, Inner::Channel);
      way.packs = true;
      way.prepares = is_steady(way.rhs);
    }
    if (!is_consecutive(way.lhs, dim) || !(way.packs || is_consecutive(way.rhs, dim))) return;
    way.dot_dim = dim;
    tile(way);
    way.cycles += kCyclesPerLaneSum * static_cast<double>(size_of(op_).hint());
    offer(std::move(way), kUnusualPenalty);
  }

  static bool is_consecutive(Value operand, int64_t dim) {
    const Access access = access_of(operand);
    return access.stride(dim) == 1 && !access.is_irregular_along(dim);
  }

  void offer(Way way, double penalty) {
    way.cycles *= penalty;
    ways_.push_back(std::move(way));
  }

  /// The activation with the needed dim innermost, and with its padding stored if that is quicker.
  Value arranged(Way& way, Value operand, int64_t channel, Inner inner, bool must_pad = false) {
    auto view = operand.getDefiningOp<ViewOp>();
    if (!view || !batch_) return operand;
    const int64_t batch = *batch_;
    const bool few_channels = loops_[channel] < kFewChannels;
    const bool pads = inner != Inner::Batch && !guards_of(view).empty() && !view.getDilation() &&
                      (must_pad || loops_[batch] < kFewImages || few_channels);
    const bool channel_inside =
        inner != Inner::Batch && (loops_[channel] == 1 || is_consecutive(operand, channel));
    const bool batch_inside = inner != Inner::Channel && is_consecutive(operand, batch);
    if (!pads && (channel_inside || batch_inside)) return operand;

    // With the images next to the channels, each pixel is a matrix. Few channels are better next to their
    // neighbours in the row, with which they make one run.
    Dims inner_loops = few_channels ? Dims{channel} : Dims{batch, channel};
    if (inner == Inner::Batch) inner_loops = {channel, batch};
    const Copies::key_type key{view.getSource().getAsOpaquePointer(), arrange(view, inner_loops, pads)};
    mlir::OpBuilder builder(op_);
    if (!copies_.contains(key)) {
      way.new_copies[key] = store_arranged(builder, view.getSource(), key.second);
      way.cycles += static_cast<double>(size_of(view.getSource()).hint()) *
                    (channel_inside ? kCyclesPerCopiedElement : kCyclesPerTransposedElement);
    }
    return view_arranged(builder, view, (copies_.contains(key) ? copies_ : way.new_copies).at(key),
                         key.second);
  }

  /// The most rows that one tile could span at a constant stride.
  Size longest_row_run(const Way& way) const {
    const Access lhs = access_of(way.lhs);
    const Access rhs = access_of(way.rhs);
    std::vector<Linear> forms = {{0, dense_strides(shape_of(op_), way.order)}};
    lhs.list_forms(forms);
    rhs.list_forms(forms);
    Dims kinds(rank_of(op_));
    kinds[way.column_dim] = 1;
    const Shape sizes = coalesce(shape_of(op_).vec(), kinds, forms);
    Size longest = 1;
    for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
      if (dim != way.column_dim && !rhs.depends_on(dim) && !lhs.is_irregular_along(dim))
        longest = sizes[dim].hint() > longest.hint() ? sizes[dim] : longest;
    }
    return longest;
  }

  void tile(Way& way) const {
    way.order = sequence(rank_of(op_));
    if (batch_ && !sums_batch())
      move_inward(way.order, way.column_dim == batch_ ? way.other_channel : *batch_);
    move_inward(way.order, way.column_dim);

    const int64_t width = loops_[way.column_dim];
    const bool has_fixed_width = shape_[way.column_dim].is_constant();
    const Size rows = longest_row_run(way);
    int64_t steps = product(loops_) / (rows.hint() * width);
    Tiling tiling;
    if (way.dot_dim) {
      // The columns' sums must fit one vector.
      tiling = choose_tiling(target_, rows, width, lanes_);
      way.columns = tiling.vectors;
      steps = steps / loops_[*way.dot_dim] * ceil_div(loops_[*way.dot_dim], lanes_);
    } else {
      const int64_t wanted = has_fixed_width ? knob_of(op_, Knob::Vectors) : kVectorsOfSymbolicWidth;
      tiling = choose_tiling(target_, rows, ceil_div(width, lanes_), width, wanted);
      way.columns = has_fixed_width ? std::min(width, tiling.vectors * lanes_) : tiling.vectors * lanes_;
    }
    way.cycles += tiling.cycles * static_cast<double>(steps);
    // The users of a matmul or a weight gradient most likely want it row-major.
    const bool suits_users = wanted_inner_ ? way.column_dim == wanted_inner_
                                           : product(shape_of(op_).drop_front(way.column_dim + 1)) == 1;
    if ((!batch_ || sums_batch()) && !suits_users) {
      way.cycles += static_cast<double>(size_of(op_).hint()) * kCyclesPerTransposedElement;
    }
  }

  /// How many contractions would share the cost of packing the operand. If it is packed already, they are
  /// many.
  int64_t sharers_of(Value operand) const {
    const auto packed = packs_.lower_bound({operand.getAsOpaquePointer(), 0, 0});
    if (packed != packs_.end() && std::get<0>(packed->first) == operand.getAsOpaquePointer())
      return kReusesToPack;
    return std::max<int64_t>(1, llvm::range_size(operand.getUses()));
  }

  void choose_packing(Way& way) const {
    const Access rhs = access_of(way.rhs);
    int64_t size = 1;
    int64_t nearest_stride = std::numeric_limits<int64_t>::max();
    for (int64_t dim = 0; dim < std::ssize(loops_); ++dim) {
      if (!rhs.depends_on(dim) && dim != way.column_dim) continue;
      size *= loops_[dim];
      if (dim >= rank_of(op_)) nearest_stride = std::min(nearest_stride, std::abs(rhs.stride(dim).hint()));
    }
    const bool consecutive = rhs.stride(way.column_dim) == 1;
    const bool far_apart = nearest_stride >= kFarStrideBytes / bytes_of(element_of(op_));
    const int64_t sharers = sharers_of(way.rhs);
    const bool pays = far_apart && sharers * product(loops_) / size >= kReusesToPack;
    way.prepares = way.rhs == op_.getRhs() && !sums_batch() && is_steady(way.rhs);
    way.packs = !consecutive || way.prepares || pays != (knob_of(op_, Knob::FlipPacking) != 0);
    if (way.packs && !way.prepares)
      way.cycles += static_cast<double>(ceil_div(size, sharers)) *
                    (consecutive ? kCyclesPerCopiedElement : kCyclesPerTransposedElement);
  }

  mutable ContractOp op_;
  const Target& target_;
  const Copies& copies_;
  const Packs& packs_;
  std::optional<int64_t> wanted_inner_;
  llvm::ArrayRef<Size> shape_;
  Dims loops_;  ///< Its hints.
  int64_t lanes_;
  std::optional<int64_t> batch_;
  std::vector<Way> ways_;
};

}  // namespace

void lay_out_contraction(ContractOp op, const Target& target, Copies& copies, Packs& packs,
                         std::optional<int64_t> wanted_inner) {
  Way way = Chooser(op, target, copies, packs, wanted_inner).choose();
  copies.merge(way.new_copies);
  if (way.packs) {
    mlir::OpBuilder builder(op);
    const int64_t lane_dim = way.dot_dim.value_or(way.column_dim);
    const int64_t lanes = way.dot_dim ? shape_of(way.rhs)[lane_dim].pinned() : way.columns;
    Value& packed = packs[{way.rhs.getAsOpaquePointer(), lane_dim, lanes}];
    if (!packed) packed = pack(builder, op.getLoc(), way.rhs, lane_dim, lanes, rank_of(op));
    way.rhs = packed;
  }
  op->setOperands({way.lhs, way.rhs});
  if (way.column_dim != op.getChannels()[0] && op.getTerms() >= Terms::U8_I8_Quads)
    op.setTerms(op.getTerms() == Terms::U8_I8_Quads ? Terms::I8_U8_Quads : Terms::U8_I8_Quads);
  if (way.prepares) mark_prepared(op.getRhs());
  op.setChannels(Dims{way.column_dim, way.other_channel});
  op.setColumns(way.columns);
  op.setDot(way.dot_dim);
  op.setOrder(llvm::ArrayRef(way.order));
}

}  // namespace braze::passes
