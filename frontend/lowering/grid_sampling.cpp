// Bilinear sampling at the places of a grid: each output is a weighted sum of four pixels. The channels go
// last, so that a pixel is moved as whole vectors.
#include "frontend/lowering/op.h"

namespace braze::internal {
namespace {

constexpr int64_t kBilinear = 0;
constexpr int64_t kZeros = 0;
constexpr int64_t kBorder = 1;
constexpr int64_t kCorners = 4;

const Dims kChannelsLast = {0, 2, 3, 1};
const Dims kChannelsSecond = {0, 3, 1, 2};

/// Along one side of the images, for [images, rows, columns, corners].
struct Axis {
  Value index;
  Value is_inside;
  Value weight;
  Value slope;  ///< Of the weight, as the grid's number grows.
};

/// From `first` on, the arguments are: the images, the grid, the interpolation, the padding, align_corners.
class Sampler {
 public:
  Sampler(Op& op, size_t first) : op_(op), first_(first), corners_(op.shape(first + 1)) {
    require(!op.is_on_gpu(), "it has no decomposition for a GPU");
    require(!is_half(op.promoted({first})), "it is not generated for this type");
    require(op.integer(first + 2) == kBilinear, "only bilinear sampling is generated");
    require(op.integer(first + 3) == kZeros || op.integer(first + 3) == kBorder, "it reflects its input");
    corners_.back() = kCorners;
    const Index corner = Index::dim(3);
    across_ = axis(0, op.shape(first)[3], modulo(corner, 2));
    down_ = axis(1, op.shape(first)[2], floor_div(corner, 2));
    indexing_ = {corners_,
                 {Index::dim(0), 0, 0, Index::dim(4)},
                 {{1, down_.index}, {2, across_.index}},
                 ir::identity_map(4)};
    indexing_.loops.push_back(op.shape(first)[1]);
  }

  Value output() const {
    return permuted(sum(pixels() * for_channels(across_.weight * down_.weight), Dims{3}), kChannelsSecond);
  }

  Value images_gradient(Value upstream) const {
    const Value shares = inside(for_corners(upstream) * for_channels(across_.weight * down_.weight));
    const Value zeros =
        op_.graph().constant(shares.element(), 0, ir::select(op_.shape(first_), kChannelsLast));
    return permuted(scatter(zeros, shares, indexing_, /*adds=*/true), kChannelsSecond);
  }

  Value grid_gradient(Value upstream) const {
    const Value pulls = sum(pixels() * for_corners(upstream), Dims{4});
    Shape column = corners_;
    column.back() = 1;
    const auto along = [&](const Axis& own, const Axis& other) {
      return with_unit_dims(sum(pulls * own.slope * other.weight, Dims{3}), column);
    };
    return concatenated({along(across_, down_), along(down_, across_)}, 3);
  }

 private:
  /// `is_far` tells whether a corner is the second along this axis.
  Axis axis(int64_t number, Size pixels, const Index& is_far) const {
    IndexMap map = ir::identity_map(4);
    map.back() = number;
    const Value grid = view(op_.value(first_ + 1), corners_, map);
    const bool aligns_corners = op_.flag(first_ + 4);
    Value scale = op_.graph().number(grid.element(), aligns_corners ? pixels - 1 : pixels) * 0.5;
    Value place = aligns_corners ? (grid + 1) * scale : fma(grid + 1, scale, -0.5);
    if (op_.integer(first_ + 3) == kBorder) {
      // A NaN goes to the first pixel.
      place = where(place > 0, minimum(place, pixels - 1), 0);
      scale = where((place > 0) & (place < pixels - 1), scale, 0);
    }
    const Value before = ir::map("floor", {place});
    const Value step = cast(op_.graph().iota(Element::I32, corners_, is_far), grid.element());
    const Value pixel = before + step;
    const Value is_inside = (pixel >= 0) & (pixel < pixels);
    return {cast(where(is_inside, pixel, 0), Element::I64), is_inside,
            where(step > 0, place - before, 1 - (place - before)), where(step > 0, scale, -scale)};
  }

  Value for_channels(Value of_corners) const { return spread(of_corners, indexing_.loops, Dims{4}); }
  Value for_corners(Value images) const {
    return spread(permuted(images, kChannelsLast), indexing_.loops, Dims{3});
  }
  Value inside(Value terms) const {
    return where(for_channels(across_.is_inside & down_.is_inside), terms, 0);
  }
  Value pixels() const { return inside(gather(permuted(op_.value(first_), kChannelsLast), indexing_)); }

  Op& op_;
  size_t first_;
  Shape corners_;
  Axis across_;
  Axis down_;
  ir::Indexing indexing_;
};

Value sample_backward(Op& op) {
  const Sampler sampler(op, 1);
  op.set(1, sampler.grid_gradient(op.value(0)));
  return op.has_result(0) ? sampler.images_gradient(op.value(0)) : Value();
}

constexpr Rule kRules[] = {
    {"grid_sampler_2d", [](Op& op) { return Sampler(op, 0).output(); }},
    {"grid_sampler_2d_backward", sample_backward},
};

}  // namespace

Rules grid_sampling_rules() { return kRules; }

}  // namespace braze::internal
