// contract -> transforms of both operands, a matmul for each element of a tile, a transform back. The kernels
// that work on tiles may form a band.
//
// The transforms would spread a NaN or an infinity over its whole tile. So the results are checked, and if
// one is not finite, the direct algorithm computes them all again.
#include "passes/layout/winograd.h"

#include "passes/layout/winograd_transforms.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::OpBuilder;
using mlir::Value;
using Of = WinogradTransforms::Of;
using Rectangle = WinogradTransforms::Rectangle;

// Matrices, or rows, that lie a power of two apart would all compete for one cache set.
constexpr int64_t kGap = 16;
constexpr int64_t kCrowdedRow = 64;

/// Images are [y, x, image, channel], and filters [y, x, channel, output].
struct Tensor {
  Value buffer;
  Linear placement;
  /// In a band: how far it moves with each of the three loops over blocks.
  Shape shifts = Shape(3);
};

/// What a transform takes or gives at each position of its loops: elements, as the first two dims of a
/// tensor.
struct Elements {
  Tensor tensor;
  int64_t height = 1;
  int64_t width = 1;

  Linear at(int64_t number) const {
    const Shape& steps = tensor.placement.steps;
    return {tensor.placement.offset + (number / width * steps[0]) + (number % width * steps[1]),
            Shape(steps.begin() + 2, steps.end())};
  }
};

/// An operand's source, stored with zeros around it.
struct Stored {
  Value copy;
  Arrangement arrangement;
  Tensor tensor;
};

class Rewriter {
 public:
  Rewriter(ContractOp op, const WinogradPlan& plan, Copies& copies, int64_t band)
      : op_(op),
        plan_(plan),
        loops_(plan.loops),
        down_(loops_.axes[0]),
        across_(loops_.axes[1]),
        copies_(copies),
        band_(band),
        transforms_(plan.tile, {down_.taps, across_.taps}),
        builder_(op),
        location_(op.getLoc()) {}

  Value convolve() {
    const Stored input = store_input();
    const Tensor weights = store_weights();
    const Tensor filters = transform_weights(weights);
    const Tensor output = allocate(padded_output(), image_order());
    Tensor checksums =
        allocate({plan_.tiles[0], plan_.tiles[1], loops_.images, loops_.outputs}, image_order());
    for (const size_t loop : {0, 1, 2})
      checksums.shifts[loop] = plan_.block[loop] * checksums.placement.step(loop);
    checksums.placement.steps.insert(checksums.placement.steps.begin() + 3, 0);

    const Shape tiles = block_by(1, loops_.outputs);
    const Tensor products = allocate_planes(tiles);
    const Tensor planes = transform_input(input.tensor);
    multiply_filters(planes, filters, products);
    transform_back(Of::Output, tiles, as_planes(products), in_tiles(output, Of::Output, loops_.outputs),
                   checksums);
    finish_band();

    const Linear taps = in_loops(weights, {down_.tap, across_.tap, loops_.channel, loops_.output});
    return redo_directly(
        checksums, input, {weights.buffer, taps},
        {output.buffer, in_loops(output, {down_.pixel, across_.pixel, loops_.image, loops_.output})});
  }

  Value give_filter() {
    const Stored input = store_input();
    const Tensor gradient = store(op_.getRhs(), loops_.output, padded_output(), 0).tensor;
    const Shape counts = plan_.block_counts();
    const Shape filters = {transforms_.planes(), plan_.summed_taps(), loops_.channels, loops_.outputs};
    Tensor sums{
        allocate(product(counts) * product(filters)), {0, dense_strides(filters)}, dense_strides(counts)};
    for (Size& shift : sums.shifts) shift *= product(filters);

    const Shape tiles = block_by(loops_.outputs / plan_.panel_width(), plan_.panel_width());
    const Tensor gradients = allocate_planes(tiles);
    const Tensor planes = transform_input(input.tensor);
    transform(Of::Output, tiles, in_tiles(gradient, Of::Output, plan_.panel_width()), gradients);
    multiply_gradients(planes, gradients, sums);
    finish_band();

    if (plan_.has_blocks()) {
      const Value parts =
          read(builder_, {sums.buffer, {0, {product(filters), 1}}}, {product(counts), product(filters)});
      sums = {
          materialize(builder_, create_reduce(builder_, location_, ReduceKind::Sum, parts, Dims{0}), Dims{0})
              .getBuffer(),
          sums.placement};
    }
    const Shape each(filters.begin() + 1, filters.end());
    const Tensor result = allocate({down_.taps, across_.taps, loops_.channels, loops_.outputs}, sequence(4));
    const Tensor checksums = allocate(each, sequence(3));
    transform_back(Of::Filter, each, as_planes(sums), in_taps(result), checksums);

    const Linear pixels = in_loops(gradient, {down_.pixel, across_.pixel, loops_.image, loops_.output});
    return redo_directly(
        checksums, input, {gradient.buffer, pixels},
        {result.buffer, in_loops(result, {down_.tap, across_.tap, loops_.channel, loops_.output})});
  }

 private:
  Dims image_order() const { return plan_.has_images_in_lanes ? Dims{0, 1, 3, 2} : Dims{0, 1, 2, 3}; }
  Shape padded_output() const {
    return {plan_.tiles[0] * plan_.tile[0], plan_.tiles[1] * plan_.tile[1], loops_.images, loops_.outputs};
  }
  Shape block_by(int64_t panels, int64_t width) const {
    return {plan_.block[0], plan_.block[1], plan_.block[2], panels, width};
  }
  /// Of the input's tiles, or of its rows if the matmuls sum over their taps.
  Size input_rows() const {
    if (plan_.summed_taps() == 1) return plan_.block[0];
    return plan_.skips_padding ? down_.end - down_.first : down_.padded();
  }
  Size first_row() const { return plan_.summed_taps() > 1 && plan_.skips_padding ? down_.first : 0; }

  Value allocate(Size size) { return create_alloc(builder_, location_, element_of(op_), size); }
  Tensor allocate(const Shape& shape, const Dims& order) {
    return {allocate(product(shape)), {0, dense_strides(shape, order)}};
  }

  /// As [plane, y, x, image, panel, channel of the panel].
  Tensor allocate_planes(const Shape& shape) {
    Shape steps = dense_strides(shape, plan_.has_images_in_lanes ? Dims{0, 1, 3, 4, 2} : Dims{3, 0, 1, 2, 4});
    steps.insert(steps.begin(), product(shape) + kGap);
    const Value buffer = allocate(transforms_.planes() * steps.front());
    if (plan_.has_blocks()) buffer.getDefiningOp<AllocOp>().setPerThread(size_of(buffer));
    return {buffer, {0, steps}};
  }

  Value read(OpBuilder& builder, const Tensor& tensor, const Shape& shape) const {
    Shape steps = tensor.placement.steps;
    steps.resize(shape.size());
    return ReadOp::create(builder, location_, tensor_type(shape, element_of(tensor.buffer)), tensor.buffer,
                          tensor.placement.offset, steps);
  }
  void write(OpBuilder& builder, Value value, const Tensor& tensor) const {
    Shape steps = tensor.placement.steps;
    steps.resize(rank_of(value));
    WriteOp::create(builder, location_, value, tensor.buffer, tensor.placement.offset, steps);
  }
  static Tensor tensor_of(Value value) {
    const Access access = access_of(value);
    Linear placement = access.address.linear;
    placement.steps.resize(rank_of(value));
    return {access.source.getDefiningOp<ReadOp>().getBuffer(), placement};
  }

  /// The placement as a function of the op's own loops, of which these walk the tensor's dims.
  Linear in_loops(const Tensor& tensor, const Dims& dims) const {
    Linear placement{tensor.placement.offset, Shape(rank_of(op_.getLhs()))};
    for (const auto [dim, step] : llvm::zip(dims, tensor.placement.steps)) {
      if (dim >= 0) placement.steps[dim] = step;
    }
    return placement;
  }

  /// `fill` gets the tensors as the kernel's body sees them.
  KernelOp add_kernel(std::vector<Tensor> tensors,
                      llvm::function_ref<void(OpBuilder&, llvm::ArrayRef<Tensor>)> fill) {
    KernelOp kernel = create_kernel(builder_, location_,
                                    llvm::map_to_vector(tensors, [](const Tensor& t) { return t.buffer; }));
    Shape& shifts = members_.emplace_back(kernel, Shape()).second;
    for (auto [tensor, inner] : llvm::zip(tensors, kernel.getBody()->getArguments())) {
      llvm::append_range(shifts, tensor.shifts);
      tensor.buffer = inner;
    }
    auto inside = OpBuilder::atBlockBegin(kernel.getBody());
    fill(inside, tensors);
    return kernel;
  }

  /// Of the kernels since the transform of the input.
  void finish_band() {
    if (!plan_.has_blocks()) return;
    const Shape counts = plan_.block_counts();
    for (auto& [kernel, shifts] : members_) {
      kernel.setBand(band_);
      kernel.setCounts(llvm::ArrayRef(counts));
      kernel.setShifts(llvm::ArrayRef(shifts));
    }
  }

  /// The rows from `first` on of the images that an operand views, with zeros up to `shape`.
  Stored store(Value operand, int64_t channel, const Shape& shape, Size first) {
    auto view = operand.getDefiningOp<ViewOp>();
    IndexMap position(rank_of(view));
    for (const int64_t i : {0, 1}) {
      const ConvolutionLoops::Axis& axis = loops_.axes[i];
      if (axis.pixel >= 0) position[axis.pixel] = Index::dim(i) + (i == 0 ? first : 0);
      if (axis.tap >= 0) position[axis.tap] = loops_.flipped ? axis.taps - 1 : 0;
    }
    position[loops_.image] = Index::dim(2);
    position[channel] = Index::dim(3);
    auto padded = create_view(builder_, view.getSource(), shape,
                              substitute(map_of(view), position).value_or(IndexMap()))
                      .getDefiningOp<ViewOp>();
    const Dims order = image_order();
    const auto& [key, copy] = share_arranged(builder_, copies_, view.getSource(),
                                             arrange(padded, Ints(order).last(2), /*pads=*/true));
    return {copy, key.second, tensor_of(view_arranged(builder_, padded, copy, key.second))};
  }

  Stored store_input() {
    const Size rows =
        plan_.summed_taps() > 1 ? input_rows() : (plan_.tiles[0] * plan_.tile[0]) + down_.taps - 1;
    return store(op_.getLhs(), loops_.channel,
                 {rows, (plan_.tiles[1] * plan_.tile[1]) + across_.taps - 1, loops_.images, loops_.channels},
                 first_row());
  }

  Tensor store_weights() {
    IndexMap position(rank_of(op_.getRhs()));
    for (const auto [dim, loop] :
         llvm::enumerate(Dims{down_.tap, across_.tap, loops_.channel, loops_.output})) {
      if (loop >= 0) position[loop] = Index::dim(static_cast<int64_t>(dim));
    }
    const Shape shape = {down_.taps, across_.taps, loops_.channels, loops_.outputs};
    const Tensor copy = allocate(shape, sequence(4));
    write(builder_, view_past_loops(builder_, op_.getRhs(), shape, position), copy);
    return copy;
  }

  Elements as_planes(Tensor planes) const {
    planes.placement.steps.insert(planes.placement.steps.begin(), 0);
    return {planes, 1, transforms_.planes()};
  }

  /// For loops over the tiles of a block, and panels of `width` channels.
  Elements in_tiles(const Tensor& image, Of kind, int64_t width) const {
    const Shape& steps = image.placement.steps;
    const Shape tiles = {steps[0] * plan_.tile[0], steps[1] * plan_.tile[1], steps[2]};
    return {{image.buffer,
             {image.placement.offset,
              {steps[0], steps[1], tiles[0], tiles[1], tiles[2], steps[3] * width, steps[3]}},
             {tiles[0] * plan_.block[0], tiles[1] * plan_.block[1], tiles[2] * plan_.block[2]}},
            transforms_.side(kind, 0),
            transforms_.side(kind, 1)};
  }

  /// For loops over the summed taps, the channels and the outputs.
  Elements in_taps(Tensor filter) const {
    Shape& steps = filter.placement.steps;
    if (loops_.flipped) {
      filter.placement.offset += (steps[0] * (down_.taps - 1)) + (steps[1] * (across_.taps - 1));
      steps[0] *= -1;
      steps[1] *= -1;
    }
    steps.insert(steps.begin() + 2, Size(steps[0]));
    return {filter, transforms_.side(Of::Filter, 0), transforms_.side(Of::Filter, 1)};
  }

  Rectangle read_all(OpBuilder& builder, const Elements& elements, Value buffer, const Shape& shape) const {
    Rectangle values;
    for (int64_t i = 0; i < elements.height * elements.width; ++i)
      values.push_back(read(builder, {buffer, elements.at(i)}, shape));
    return values;
  }
  void write_all(OpBuilder& builder, const Rectangle& values, const Elements& elements, Value buffer) const {
    for (int64_t i = 0; i < std::ssize(values); ++i) write(builder, values[i], {buffer, elements.at(i)});
  }

  void transform(Of kind, const Shape& shape, const Elements& from, const Tensor& planes) {
    add_kernel({from.tensor, planes}, [&](OpBuilder& builder, llvm::ArrayRef<Tensor> inner) {
      write_all(builder,
                transforms_.to_planes(builder, kind, read_all(builder, from, inner[0].buffer, shape)),
                as_planes(planes), inner[1].buffer);
    });
  }

  void transform_back(Of kind, const Shape& shape, const Elements& planes, const Elements& to,
                      const Tensor& checksums) {
    add_kernel({planes.tensor, to.tensor, checksums}, [&](OpBuilder& builder, llvm::ArrayRef<Tensor> inner) {
      const Rectangle values =
          transforms_.from_planes(builder, kind, read_all(builder, planes, inner[0].buffer, shape));
      write_all(builder, values, to, inner[1].buffer);
      Value checksum = values.front();
      for (const Value value : llvm::drop_begin(values))
        checksum = create_map(builder, location_, MapKind::Add, {checksum, value});
      write(builder, checksum, inner[2]);
    });
  }

  /// As [plane, tap, channel, panel, output of the panel].
  Tensor transform_weights(const Tensor& weights) {
    const int64_t width = plan_.panel_width();
    const Shape shape = {plan_.summed_taps(), loops_.channels, loops_.outputs / width, width};
    Shape steps = dense_strides(shape, Dims{2, 0, 1, 3});
    steps.insert(steps.begin(), product(shape) + kGap);
    const Tensor filters{allocate(transforms_.planes() * steps.front()), {0, steps}};
    filters.buffer.getDefiningOp<AllocOp>().setPrepared(is_steady(op_.getRhs()));
    Elements taps = in_taps(weights);
    taps.tensor.placement.steps.insert(std::prev(taps.tensor.placement.steps.end()), width);
    transform(Of::Filter, shape, taps, filters);
    return filters;
  }

  /// As [plane, y, x, image, channel].
  Tensor transform_input(const Tensor& input) {
    Shape shape = block_by(1, loops_.channels);
    shape[0] = input_rows();
    Shape room = shape;
    if (loops_.gives_filter && !plan_.has_images_in_lanes && loops_.channels % kCrowdedRow == 0)
      room[4] += kGap;
    Tensor planes = allocate_planes(room);
    members_.clear();
    transform(Of::Input, shape, in_tiles(input, Of::Input, loops_.channels), planes);
    planes.placement.steps.erase(planes.placement.steps.begin() + 4);
    return planes;
  }

  /// `dims` are the loops over the planes, the rows, the columns, the images, the channels and the taps.
  Value view_input(OpBuilder& builder, const Tensor& planes, const Shape& loops, const Dims& dims) const {
    const Value source =
        read(builder, planes,
             {transforms_.planes(), input_rows(), plan_.block[1], plan_.block[2], loops_.channels});
    IndexMap map = dims_map(Ints(dims).first(5));
    map[1] = map[1] + Index::dim(dims[5]) - first_row();
    auto view = create_view(builder, source, loops, map).getDefiningOp<ViewOp>();
    if (input_rows() != plan_.block[0] + plan_.summed_taps() - 1)
      view.setFillAttr(number_attribute(element_of(op_), 0));
    return view;
  }

  void contract(OpBuilder& builder, Value lhs, Value rhs, int64_t kept, const Dims& channels,
                const Tensor& result) const {
    auto sums = ContractOp::create(
        builder, location_, tensor_type(shape_of(lhs).take_front(kept), element_of(op_)), lhs, rhs, channels,
        nullptr, builder.getI64IntegerAttr(plan_.columns), nullptr, nullptr, op_.getKnobsAttr(), nullptr);
    if (plan_.has_images_in_lanes && loops_.gives_filter) sums.setDot(rank_of(lhs) - 1);
    write(builder, sums, result);
  }

  void multiply_filters(const Tensor& planes, const Tensor& filters, const Tensor& products) {
    const int64_t width = plan_.panel_width();
    const Shape loops = {transforms_.planes(),   plan_.block[0], plan_.block[1],      plan_.block[2],
                         loops_.outputs / width, width,          plan_.summed_taps(), loops_.channels};
    add_kernel({planes, filters, products}, [&](OpBuilder& builder, llvm::ArrayRef<Tensor> inner) {
      const Shape& f = filters.placement.steps;
      const Value input = view_input(builder, inner[0], loops, {0, 1, 2, 3, 7, 6});
      const Value filter =
          read(builder, {inner[1].buffer, {0, {f[0], 0, 0, 0, f[3], f[4], f[1], f[2]}}}, loops);
      Tensor result = inner[2];
      result.placement.steps[4] = width * result.placement.steps[5];
      plan_.has_images_in_lanes ? contract(builder, filter, input, 6, {3, 7}, result)
                                : contract(builder, input, filter, 6, {5, 7}, result);
    });
  }

  void multiply_gradients(const Tensor& planes, const Tensor& gradients, const Tensor& sums) {
    const int64_t width = plan_.panel_width();
    const Shape loops = {
        transforms_.planes(), plan_.summed_taps(), loops_.channels, loops_.outputs / width, width,
        plan_.block[0],       plan_.block[1],      plan_.block[2]};
    add_kernel({planes, gradients, sums}, [&](OpBuilder& builder, llvm::ArrayRef<Tensor> inner) {
      const Shape& g = gradients.placement.steps;
      Tensor result = inner[2];
      result.placement.steps.insert(std::prev(result.placement.steps.end()), width);
      const Value input = view_input(builder, inner[0], loops, {0, 5, 6, 7, 2, 1});
      contract(builder, input,
               read(builder, {inner[1].buffer, {0, {g[0], 0, 0, g[4], g[5], g[1], g[2], g[3]}}}, loops), 5,
               {4, 2}, result);
    });
  }

  Value any_not_finite(Value buffer) {
    const Value values = read(builder_, {buffer, {0, {1}}}, {size_of(buffer)});
    const Value zero_or_nan = create_map(builder_, location_, MapKind::Sub, {values, values});
    const Value total = create_reduce(builder_, location_, ReduceKind::Sum, zero_or_nan, Dims{0});
    const Value is_nan = create_map(builder_, location_, MapKind::Ne, {total, total});
    const mlir::Type integer = builder_.getI32Type();
    const Value flag = create_alloc(builder_, location_, integer, 1);
    write(builder_,
          MapOp::create(builder_, location_, tensor_type({}, integer), MapKind::Cast, is_nan, nullptr),
          {flag});
    return flag;
  }

  /// The other operand and the result are placed in the op's own loops. Returns the result.
  Value redo_directly(const Tensor& checksums, const Stored& input, const Tensor& other,
                      const Tensor& result) {
    auto view = op_.getLhs().getDefiningOp<ViewOp>();
    Tensor source = tensor_of(input.copy);
    Shape shape = shape_of(input.copy).vec();
    // As in the direct algorithm, padding is then skipped, and so turns no infinity into a NaN.
    if (loops_.images.hint() >= kFewImages) {
      shape = shape_of(view.getSource());
      for (const auto [before, step] : llvm::zip(input.arrangement.before, source.placement.steps))
        source.placement.offset += before * step;
    }
    const Tensor flag{any_not_finite(checksums.buffer)};
    add_kernel({flag, source, other, result}, [&](OpBuilder& builder, llvm::ArrayRef<Tensor> inner) {
      const Value images = view_arranged(builder, view, read(builder, inner[1], shape), input.arrangement);
      const Value factor = read(builder, inner[2], shape_of(view).vec());
      plan_.has_images_in_lanes && !loops_.gives_filter
          ? contract(builder, factor, images, rank_of(op_), {loops_.image, loops_.channel}, inner[3])
          : contract(builder, images, factor, rank_of(op_), {loops_.output, loops_.channel}, inner[3]);
    }).setConditional(true);
    return read(builder_, result, shape_of(op_).vec());
  }

  mutable ContractOp op_;
  const WinogradPlan& plan_;
  const ConvolutionLoops& loops_;
  const ConvolutionLoops::Axis& down_;
  const ConvolutionLoops::Axis& across_;
  Copies& copies_;
  int64_t band_;
  WinogradTransforms transforms_;
  OpBuilder builder_;
  mlir::Location location_;
  std::vector<std::pair<KernelOp, Shape>> members_;  ///< The latest kernels, with their shifts.
};

}  // namespace

Value apply_winograd(ContractOp op, const WinogradPlan& plan, Copies& copies, int64_t band) {
  Rewriter rewriter(op, plan, copies, band);
  return plan.loops.gives_filter ? rewriter.give_filter() : rewriter.convolve();
}

}  // namespace braze::passes
