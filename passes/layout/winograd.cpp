// contract -> transforms of the input and the weights, a matmul for each element of a tile, a transform back.
//
// The transforms would spread a NaN or an infinity over its whole tile. So the results are checked, and if
// one is not finite, the direct algorithm computes them all again.
#include "passes/layout/winograd.h"

#include "ir/knobs.h"
#include "passes/layout/copies.h"
#include "passes/layout/winograd_transforms.h"
#include "passes/tile_model.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::OpBuilder;
using mlir::Value;
using Square = WinogradTransforms::Square;
constexpr int64_t kTaps = WinogradTransforms::kTaps;

// Matrices that lie a power of two apart would all compete for one cache set.
constexpr int64_t kPlaneGap = 16;
constexpr double kCyclesPerTransformedVector = 5;
constexpr double kCyclesPerDirectFma = 0.56;
constexpr double kCyclesPerElementOfMemory = 0.8;
constexpr int64_t kCachedElements = 2 << 20;
constexpr double kExtraKernelCycles = 60000;
constexpr double kRequiredGain = 1.15;

/// The loops of a convolution, by their role.
struct Roles {
  int64_t image = 0;
  int64_t output = 0;
  int64_t channel = 0;
  Dims pixels;
  Dims taps;
  bool flipped = false;  ///< In an input's gradient, the taps run backwards.
};

std::optional<Roles> find_roles(ContractOp op) {
  auto view = op.getLhs().getDefiningOp<ViewOp>();
  const int64_t kept = rank_of(op);
  if (!view || !op.getBatchAttr() || op.getBatchAttr().getInt() >= kept || !element_of(op).isF32() ||
      view.getDilation() || !is_linear(map_of(view)) || view.getSource().getDefiningOp<ViewOp>()) {
    return std::nullopt;
  }
  const llvm::ArrayRef<Size> loops = shape_of(view);
  const Access weights = access_of(op.getRhs());
  Roles roles{op.getBatchAttr().getInt(), op.getChannels()[0], op.getChannels()[1]};
  int64_t direction = 0;
  for (const Index& index : map_of(view)) {
    Dims dims = sequence(std::ssize(loops));
    std::erase_if(dims, [&](int64_t dim) { return loops[dim] == 1 || !index.depends_on(dim); });
    if (dims.empty() || dims == Dims{roles.image} || dims == Dims{roles.channel}) continue;
    if (dims.size() != 2 || dims[0] >= kept || dims[1] < kept || loops[dims[1]] != kTaps ||
        index.linear.step(dims[0]) != 1 || weights.depends_on(dims[0])) {
      return std::nullopt;
    }
    roles.pixels.push_back(dims[0]);
    roles.taps.push_back(dims[1]);
    const Size step = index.linear.step(dims[1]);
    if (step != 1 && step != -1) return std::nullopt;
    direction += step.pinned();
  }
  Dims named = {roles.image, roles.output, roles.channel};
  llvm::append_range(named, llvm::concat<int64_t>(roles.pixels, roles.taps));
  std::ranges::sort(named);
  roles.flipped = direction < 0;
  const bool fits = loops[roles.channel].is_constant() && loops[roles.output].is_constant() &&
                    roles.taps.size() == 2 && direction != 0 &&
                    std::ranges::adjacent_find(named) == named.end() &&
                    product(select(loops, named)) == product(loops) && !weights.depends_on(roles.image);
  return fits ? std::optional(roles) : std::nullopt;
}

/// The sizes of one way to run the convolution.
struct Plan {
  Plan(ContractOp op, const Roles& roles, const Target& target, int64_t tile_side)
      : tile(tile_side), side(tile + kTaps - 1) {
    const llvm::ArrayRef<Size> loops = shape_of(op.getLhs());
    images = loops[roles.image];
    channels = loops[roles.channel].pinned();
    outputs = loops[roles.output].pinned();
    down = ceil_div(loops[roles.pixels[0]], tile);
    across = ceil_div(loops[roles.pixels[1]], tile);
    tiles = down * across * images;

    const int64_t lanes = target.vector_bytes / bytes_of(element_of(op));
    if (outputs % lanes != 0 || channels < 2 * lanes) return;
    Tiling tiling = choose_tiling(target, tiles, outputs / lanes, outputs, knob_of(op, Knob::Vectors));
    while (outputs / lanes % tiling.vectors != 0)
      tiling = choose_tiling(target, tiles, outputs / lanes, tiling.vectors - 1);
    columns = tiling.vectors * lanes;

    const int64_t planes = side * side;
    const double multiplying = tiling.cycles * static_cast<double>(planes * channels);
    const double weights = kCyclesPerElementOfMemory * static_cast<double>(planes * channels * outputs);
    const int64_t transformed = planes * tiles.hint() * (channels + outputs);
    cycles = is_steady(op.getRhs()) ? std::max(multiplying, weights) : multiplying + weights;
    cycles += kExtraKernelCycles +
              (kCyclesPerTransformedVector * static_cast<double>(transformed) / static_cast<double>(lanes));
    if (transformed > kCachedElements)
      cycles += 2 * kCyclesPerElementOfMemory * static_cast<double>(transformed);
  }

  int64_t tile;
  int64_t side;
  Size images;
  int64_t channels = 0;
  int64_t outputs = 0;
  Size down;
  Size across;
  Size tiles;
  int64_t columns = 0;  ///< Zero if the channels do not suit.
  double cycles = HUGE_VAL;
};

double direct_cycles(ContractOp op, const Roles& roles, const Target& target) {
  const Dims loops = hints(shape_of(op.getLhs()));
  double cycles = kCyclesPerDirectFma * static_cast<double>(product(loops) * bytes_of(element_of(op))) /
                  static_cast<double>(target.vector_bytes);
  // It skips the taps that meet padding.
  if (!access_of(op.getLhs()).guards.empty() && loops[roles.image] >= kFewImages) {
    for (const int64_t dim : roles.pixels) cycles *= 1 - (2.0 / static_cast<double>(kTaps * loops[dim]));
  }
  return cycles;
}

class Rewriter {
 public:
  Rewriter(ContractOp op, const Roles& roles, const Plan& plan)
      : op_(op), roles_(roles), plan_(plan), transforms_(plan.tile), builder_(op), location_(op.getLoc()) {}

  Value rewrite() {
    const Operand input = store_input();
    const Operand weights = store_weights();
    const Shape padded = {plan_.down * plan_.tile, plan_.across * plan_.tile, plan_.images, plan_.outputs};
    const Operand output{allocate(product(padded)), {0, dense_strides(padded)}};
    const Value checksums = allocate(plan_.tiles * plan_.outputs);
    const Value filters = transform_weights(weights);
    transform_products(multiply(transform_input(input), filters), output, checksums);
    redo_directly(any_not_finite(checksums), input, weights, output);

    Shape strides(rank_of(op_));
    for (const auto [dim, stride] : llvm::zip(output_dims(), output.placement.steps)) strides[dim] = stride;
    return read(builder_, output.buffer, shape_of(op_), {0, strides});
  }

 private:
  struct Operand {
    Value buffer;
    Linear placement;
  };

  /// Images lie as [y][x][image][channel].
  Dims output_dims() const { return {roles_.pixels[0], roles_.pixels[1], roles_.image, roles_.output}; }
  Size plane(int64_t width) const { return (plan_.tiles * width) + kPlaneGap; }
  int64_t planes() const { return plan_.side * plan_.side; }
  Shape tiles_by(int64_t width) const { return {plan_.down, plan_.across, plan_.images, width}; }

  Value allocate(Size size) { return create_alloc(builder_, location_, element_of(op_), size); }
  Value read(OpBuilder& builder, Value buffer, llvm::ArrayRef<Size> shape, const Linear& placement) const {
    return ReadOp::create(builder, location_, tensor_type(shape, element_of(buffer)), buffer,
                          placement.offset, placement.steps);
  }
  void write(OpBuilder& builder, Value value, Value buffer, const Linear& placement) const {
    WriteOp::create(builder, location_, value, buffer, placement.offset, placement.steps);
  }
  static Operand operand_of(Value value) {
    const Access access = access_of(value);
    Linear placement = access.address.linear;
    placement.steps.resize(rank_of(value));
    return {access.source.getDefiningOp<ReadOp>().getBuffer(), placement};
  }

  KernelOp add_kernel(mlir::ValueRange buffers, llvm::function_ref<void(OpBuilder&, mlir::ValueRange)> fill) {
    KernelOp kernel = create_kernel(builder_, location_, buffers);
    auto inside = OpBuilder::atBlockBegin(kernel.getBody());
    fill(inside, kernel.getBody()->getArguments());
    return kernel;
  }

  /// Element (i, j) of every tile of an image.
  Linear in_tiles(const Linear& image, int64_t i, int64_t j) const {
    const Shape& steps = image.steps;
    return {image.offset + (i * steps[0]) + (j * steps[1]),
            {steps[0] * plan_.tile, steps[1] * plan_.tile, steps[2], steps[3]}};
  }

  /// With zeros around it, up to whole tiles.
  Operand store_input() {
    auto view = op_.getLhs().getDefiningOp<ViewOp>();
    IndexMap position(rank_of(view));
    for (const int64_t i : {0, 1}) {
      position[roles_.pixels[i]] = Index::dim(i);
      position[roles_.taps[i]] = roles_.flipped ? kTaps - 1 : 0;
    }
    position[roles_.image] = Index::dim(2);
    position[roles_.channel] = Index::dim(3);
    const Shape shape = {(plan_.down * plan_.tile) + kTaps - 1, (plan_.across * plan_.tile) + kTaps - 1,
                         plan_.images, plan_.channels};
    auto padded = create_view(builder_, view.getSource(), shape,
                              substitute(map_of(view), position).value_or(IndexMap()))
                      .getDefiningOp<ViewOp>();
    const Arrangement arrangement = arrange(padded, Dims{2, 3}, /*pads=*/true);
    return operand_of(view_arranged(builder_, padded, store_arranged(builder_, view.getSource(), arrangement),
                                    arrangement));
  }

  /// In panels, as [panel][y][x][channel][column].
  Operand store_weights() {
    IndexMap position(rank_of(op_.getRhs()));
    for (const int64_t i : {0, 1})
      position[roles_.taps[i]] = roles_.flipped ? Index(kTaps - 1) - Index::dim(i + 1) : Index::dim(i + 1);
    position[roles_.channel] = Index::dim(3);
    position[roles_.output] = Index::dim(0) * plan_.columns + Index::dim(4);
    const Shape shape = {plan_.outputs / plan_.columns, kTaps, kTaps, plan_.channels, plan_.columns};
    const Operand copy{allocate(product(shape)), {0, dense_strides(shape)}};
    write(builder_, view_past_loops(builder_, op_.getRhs(), shape, position), copy.buffer, copy.placement);
    return copy;
  }

  Value transform_weights(const Operand& weights) {
    const int64_t size = (plan_.channels * plan_.outputs) + kPlaneGap;
    const Value filters = allocate(planes() * size);
    filters.getDefiningOp<AllocOp>().setPrepared(is_steady(op_.getRhs()));
    add_kernel({weights.buffer, filters}, [&](OpBuilder& builder, mlir::ValueRange buffers) {
      const Shape shape = {plan_.outputs / plan_.columns, plan_.channels * plan_.columns};
      Square taps;
      for (int64_t tap = 0; tap < kTaps * kTaps; ++tap)
        taps.push_back(read(builder, buffers[0], shape, {tap * shape[1], {weights.placement.step(0), 1}}));
      Size offset;
      for (const Value value : transforms_.of_filter(builder, taps))
        write(builder, value, buffers[1], {std::exchange(offset, offset + size), dense_strides(shape)});
    });
    return filters;
  }

  Value transform_input(const Operand& input) {
    const Value transformed = allocate(planes() * plane(plan_.channels));
    add_kernel({input.buffer, transformed}, [&](OpBuilder& builder, mlir::ValueRange buffers) {
      const Shape shape = tiles_by(plan_.channels);
      Square tile;
      for (int64_t i = 0; i < planes(); ++i)
        tile.push_back(
            read(builder, buffers[0], shape, in_tiles(input.placement, i / plan_.side, i % plan_.side)));
      int64_t number = 0;
      for (const Value value : transforms_.of_input(builder, tile))
        write(builder, value, buffers[1], {number++ * plane(plan_.channels), dense_strides(shape)});
    });
    return transformed;
  }

  /// The last two kept dims are the panel and the column.
  void contract(OpBuilder& builder, const Shape& loops, int64_t kept, const Operand& lhs, const Operand& rhs,
                const Operand& result) const {
    const auto load = [&](const Operand& operand) {
      return read(builder, operand.buffer, loops, operand.placement);
    };
    const auto type = tensor_type(llvm::ArrayRef(loops).take_front(kept), element_of(result.buffer));
    const Value sums = ContractOp::create(
        builder, location_, type, load(lhs), load(rhs), Dims{kept - 1, std::ssize(loops) - 1}, nullptr,
        builder.getI64IntegerAttr(plan_.columns), nullptr, nullptr, ContractOp(op_).getKnobsAttr(), nullptr);
    write(builder, sums, result.buffer, result.placement);
  }

  Value multiply(Value inputs, Value filters) {
    const Value products = allocate(planes() * plane(plan_.outputs));
    const int64_t channels = plan_.channels;
    const int64_t columns = plan_.columns;
    add_kernel({inputs, filters, products}, [&](OpBuilder& builder, mlir::ValueRange buffers) {
      contract(builder, {planes(), plan_.tiles, plan_.outputs / columns, columns, channels}, /*kept=*/4,
               {buffers[0], {0, {plane(channels), channels, 0, 0, 1}}},
               {buffers[1], {0, {size_of(filters) / planes(), 0, channels * columns, 1, columns}}},
               {buffers[2], {0, {plane(plan_.outputs), plan_.outputs, columns, 1}}});
    });
    return products;
  }

  void transform_products(Value products, const Operand& output, Value checksums) {
    add_kernel({products, output.buffer, checksums}, [&](OpBuilder& builder, mlir::ValueRange buffers) {
      const Shape shape = tiles_by(plan_.outputs);
      Square sums;
      for (int64_t i = 0; i < planes(); ++i)
        sums.push_back(read(builder, buffers[0], shape, {i * plane(plan_.outputs), dense_strides(shape)}));
      Value checksum;
      int64_t i = 0;
      for (const Value value : transforms_.of_products(builder, sums)) {
        write(builder, value, buffers[1], in_tiles(output.placement, i / plan_.tile, i % plan_.tile));
        checksum = i++ == 0 ? value : create_map(builder, location_, MapKind::Add, {checksum, value});
      }
      write(builder, checksum, buffers[2], {0, dense_strides(shape)});
    });
  }

  Value any_not_finite(Value buffer) {
    const Shape shape = {size_of(buffer)};
    const Value values = read(builder_, buffer, shape, {0, {1}});
    const Value zero_or_nan = create_map(builder_, location_, MapKind::Sub, {values, values});
    const Value total = create_reduce(builder_, location_, ReduceKind::Sum, zero_or_nan, Dims{0});
    const Value is_nan = create_map(builder_, location_, MapKind::Ne, {total, total});
    const mlir::Type integer = builder_.getI32Type();
    const Value flag = create_alloc(builder_, location_, integer, 1);
    write(builder_,
          MapOp::create(builder_, location_, tensor_type({}, integer), MapKind::Cast, is_nan, nullptr), flag,
          {});
    return flag;
  }

  void redo_directly(Value flag, const Operand& input, const Operand& weights, const Operand& output) {
    Shape loops = select(shape_of(op_), output_dims());
    loops.back() /= plan_.columns;
    loops.insert(loops.end(), {plan_.columns, kTaps, kTaps, plan_.channels});
    const Shape& x = input.placement.steps;
    const Shape& w = weights.placement.steps;
    const Shape& y = output.placement.steps;
    add_kernel({flag, input.buffer, weights.buffer, output.buffer}, [&](OpBuilder& builder,
                                                                        mlir::ValueRange buffers) {
      contract(builder, loops, /*kept=*/5,
               {buffers[1], {input.placement.offset, {x[0], x[1], x[2], 0, 0, x[0], x[1], x[3]}}},
               {buffers[2], {0, {0, 0, 0, w[0], w[4], w[1], w[2], w[3]}}},
               {buffers[3], {0, {y[0], y[1], y[2], plan_.columns, 1}}});
    }).setConditional(true);
  }

  ContractOp op_;
  const Roles& roles_;
  const Plan& plan_;
  WinogradTransforms transforms_;
  OpBuilder builder_;
  mlir::Location location_;
};

}  // namespace

Value try_winograd(ContractOp op, const Target& target) {
  const std::optional<Roles> roles = find_roles(op);
  const int64_t wanted = knob_of(op, Knob::Winograd);
  if (!roles || wanted == 1) return nullptr;
  // In training, ties decide where a max pooling sends gradients. So equal windows must give equal results,
  // which they do not at different places of a tile.
  if (!roles->flipped && !is_steady(op.getRhs())) return nullptr;
  Plan plan(op, *roles, target, 2);
  // Larger tiles round a few times worse than eager, which is too much for gradients.
  if (is_steady(op.getRhs()) && wanted != 2) {
    if (const Plan larger(op, *roles, target, 4); wanted == 4 || larger.cycles < plan.cycles) plan = larger;
  }
  if (plan.columns == 0 || (wanted == 0 && kRequiredGain * plan.cycles > direct_cycles(op, *roles, target)))
    return nullptr;
  return Rewriter(op, *roles, plan).rewrite();
}

}  // namespace braze::passes
