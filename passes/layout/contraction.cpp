#include "passes/layout/contraction.h"

#include "passes/tile_model.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Value;

// Kernels skip padding by testing each tap once for a tile of images. Below these sizes the test costs
// more than it saves, and the padding is stored instead.
constexpr int64_t kFewImages = 4;
constexpr int64_t kFewChannels = 8;
// Rows this far apart crowd into a few cache sets; packing them pays once enough tiles reuse them.
constexpr int64_t kFarStrideBytes = 1024;
constexpr int64_t kReusesToPack = 64;
constexpr double kCyclesPerCopiedElement = 0.15;
constexpr double kCyclesPerTransposedElement = 0.4;

void write_zeros(mlir::OpBuilder& builder, Value buffer, Ints shape, int64_t offset, const Shape& strides) {
  if (product(shape) <= 0) return;
  const Value zeros = create_constant(builder, buffer.getLoc(), {shape.data(), shape.size()},
                                      number_attribute(element_of(buffer), 0));
  WriteOp::create(builder, buffer.getLoc(), zeros, buffer, offset, strides);
}

Value read_all(mlir::OpBuilder& builder, Value buffer, const Shape& shape, const Shape& strides) {
  return ReadOp::create(builder, buffer.getLoc(), mlir::RankedTensorType::get(shape, element_of(buffer)),
                        buffer, 0, strides);
}

/// Stores `source` at position `before` of a block of zeros.
Value store_padded(mlir::OpBuilder& builder, Value source, const Shape& shape, const Shape& before,
                   Ints order) {
  const Shape strides = dense_strides(shape, order);
  const Value buffer = create_alloc(builder, source.getLoc(), element_of(source), product(shape));
  const int64_t offset = std::inner_product(before.begin(), before.end(), strides.begin(), int64_t{0});
  WriteOp::create(builder, source.getLoc(), source, buffer, offset, strides);
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    Shape border = shape;
    border[dim] = before[dim];
    write_zeros(builder, buffer, border, 0, strides);
    const int64_t end = before[dim] + shape_of(source)[dim];
    border[dim] = shape[dim] - end;
    write_zeros(builder, buffer, border, end * strides[dim], strides);
  }
  return read_all(builder, buffer, shape, strides);
}

/// Moves `dim`, if the order has it, to the innermost place.
void move_inward(Shape& order, int64_t dim) {
  if (std::erase(order, dim) != 0) order.push_back(dim);
}

/// One way to run a contraction: vectors of `rhs` along `lane`, times broadcast numbers of `lhs`.
struct Orientation {
  Value lhs;
  Value rhs;
  int64_t lane = 0;
  Shape order;
  int64_t columns = 0;
  bool packs = false;
  double cycles = 0;
};

/// The most rows that one tile could span at a constant stride.
int64_t longest_row_run(ContractOp op, const Orientation& way, const Access& lhs, const Access& rhs) {
  std::vector<Linear> forms = {{0, dense_strides(shape_of(op), way.order)}};
  lhs.list_forms(forms);
  rhs.list_forms(forms);
  Shape kinds(rank_of(op));
  kinds[way.lane] = 1;
  int64_t longest = 1;
  for (const auto [position, size] : llvm::enumerate(coalesce(shape_of(op).vec(), kinds, forms))) {
    const auto dim = static_cast<int64_t>(position);
    if (dim != way.lane && !rhs.depends_on(dim) && !lhs.is_irregular_along(dim))
      longest = std::max(longest, size);
  }
  return longest;
}

Orientation estimate(const Target& target, ContractOp op, Orientation way) {
  const llvm::ArrayRef<int64_t> loops = shape_of(way.lhs);
  const Access lhs = access_of(way.lhs);
  const Access rhs = access_of(way.rhs);
  way.order = sequence(rank_of(op));
  if (op.getBatchAttr()) move_inward(way.order, op.getBatchAttr().getInt());
  move_inward(way.order, way.lane);

  const int64_t item_bytes = bytes_of(element_of(op));
  const int64_t lanes = target.vector_bytes / item_bytes;
  const int64_t width = loops[way.lane];
  const int64_t rows = longest_row_run(op, way, lhs, rhs);
  const Tiling tiling = choose_tiling(target, rows, ceil_div(width, lanes));
  way.columns = std::min(width, tiling.vectors * lanes);
  const int64_t steps = product(loops) / (rows * width);
  way.cycles = tiling.cycles * static_cast<double>(steps);

  int64_t rhs_size = 1;
  int64_t nearest_stride = std::numeric_limits<int64_t>::max();
  for (int64_t dim = 0; dim < std::ssize(loops); ++dim) {
    if (!rhs.depends_on(dim) && dim != way.lane) continue;
    rhs_size *= loops[dim];
    if (dim >= rank_of(op)) nearest_stride = std::min(nearest_stride, std::abs(rhs.stride(dim)));
  }
  const bool contiguous = rhs.stride(way.lane) == 1;
  const bool far_apart =
      nearest_stride >= kFarStrideBytes / item_bytes && product(loops) / rhs_size >= kReusesToPack;
  way.packs = !contiguous || width % way.columns != 0 || far_apart;
  if (way.packs) {
    way.cycles +=
        static_cast<double>(rhs_size) * (contiguous ? kCyclesPerCopiedElement : kCyclesPerTransposedElement);
  }
  // The result's users most likely want it row-major.
  if (product(shape_of(op).drop_front(way.lane + 1)) > 1) {
    way.cycles += static_cast<double>(size_of(op)) * kCyclesPerTransposedElement;
  }
  return way;
}

Orientation choose_orientation(const Target& target, ContractOp op) {
  const Orientation given = estimate(target, op, {op.getLhs(), op.getRhs(), op.getChannels()[0]});
  const int64_t other = op.getChannels()[1];
  if (other >= rank_of(op) || shape_of(op)[other] == 1 || !access_of(op.getLhs()).is_strided() ||
      access_of(op.getRhs()).depends_on(other)) {
    return given;
  }
  const Orientation swapped = estimate(target, op, {op.getRhs(), op.getLhs(), other});
  return swapped.cycles < given.cycles ? swapped : given;
}

/// Copies `rhs` into panels of `columns` lanes, each holding its terms in the order in which they are summed.
Value pack(ContractOp op, const Orientation& way) {
  mlir::OpBuilder builder(op);
  const llvm::ArrayRef<int64_t> loops = shape_of(way.rhs);
  const Access rhs = access_of(way.rhs);
  const int64_t width = loops[way.lane];
  const Index panel = floor_div(width == way.columns ? Index() : Index::dim(way.lane), way.columns);

  // The packed dims: the panel, every other dim that rhs varies along, and the column.
  Shape shape = {ceil_div(width, way.columns)};
  IndexMap to_packed = {panel};
  IndexMap from_packed(loops.size());
  for (int64_t dim = 0; dim < std::ssize(loops); ++dim) {
    if (dim == way.lane || !rhs.depends_on(dim)) continue;
    from_packed[dim] = Index::dim(std::ssize(shape));
    shape.push_back(loops[dim]);
    to_packed.push_back(Index::dim(dim));
  }
  from_packed[way.lane] = Index::dim(0) * way.columns + Index::dim(std::ssize(shape));
  shape.push_back(way.columns);
  to_packed.push_back(Index::dim(way.lane) - panel * way.columns);

  const Shape strides = dense_strides(shape);
  const Value buffer = create_alloc(builder, op.getLoc(), element_of(op), product(shape));
  Shape part = shape;
  part.front() = width / way.columns;
  WriteOp::create(builder, op.getLoc(), create_view(builder, way.rhs, part, from_packed), buffer, 0, strides);
  if (const int64_t rest = width % way.columns; rest != 0) {
    const int64_t offset = part.front() * strides.front();
    from_packed[way.lane] = from_packed[way.lane] + (width - rest);
    part.front() = 1;
    part.back() = rest;
    WriteOp::create(builder, op.getLoc(), create_view(builder, way.rhs, part, from_packed), buffer, offset,
                    strides);
    // The spare lanes are computed and thrown away; leftover denormals there would be slow.
    part.back() = way.columns - rest;
    write_zeros(builder, buffer, part, offset + rest, strides);
  }
  return create_view(builder, read_all(builder, buffer, shape, strides), loops, to_packed);
}

}  // namespace

/// Returns the operand with its channels innermost, and with its padding stored if that is quicker.
Value ContractionLayout::arrange_activation(ContractOp op, Value operand) {
  auto view = operand.getDefiningOp<ViewOp>();
  if (!view) return operand;
  const llvm::ArrayRef<int64_t> loops = shape_of(operand);
  const Access access = access_of(operand);
  const int64_t batch = op.getBatchAttr().getInt();
  const int64_t channel = op.getChannels()[operand == op.getLhs() ? 1 : 0];
  const bool few_channels = loops[channel] < kFewChannels;
  const bool pads =
      !guards_of(view).empty() && !view.getDilation() && (loops[batch] < kFewImages || few_channels);
  if (!pads && (loops[channel] == 1 || access.stride(channel) == 1)) return operand;

  const Value source = view.getSource();
  IndexMap map = map_of(view);
  Shape order = sequence(rank_of(source));
  // With the images next to the channels, each pixel is a matrix. Few channels are better next to their
  // neighbours in the row, with which they make one run.
  for (const int64_t loop : few_channels ? Shape{channel} : Shape{batch, channel}) {
    for (int64_t dim = 0; dim < rank_of(source); ++dim) {
      if (map[dim].depends_on(loop)) move_inward(order, dim);
    }
  }
  Shape shape = shape_of(source).vec();
  Shape before(shape.size());
  for (size_t dim = 0; pads && dim < shape.size(); ++dim) {
    const Interval range = map[dim].range(loops);
    before[dim] = std::max<int64_t>(0, -range.low);
    shape[dim] = before[dim] + std::max(shape[dim], range.high + 1);
    map[dim] = map[dim] + before[dim];
  }

  mlir::OpBuilder builder(op);
  Value& copy = copies_[{source.getAsOpaquePointer(), order, shape, before}];
  if (!copy) copy = store_padded(builder, source, shape, before, order);
  if (pads) return create_view(builder, copy, loops, map);
  mlir::Operation* moved = builder.clone(*view);
  moved->setOperand(0, copy);
  return moved->getResult(0);
}

void ContractionLayout::assign(ContractOp op) {
  if (op.getBatchAttr()) {
    // A weight gradient sums over the batch, and both of its operands are activations.
    if (op.getBatchAttr().getInt() >= rank_of(op))
      op.getRhsMutable().set(arrange_activation(op, op.getRhs()));
    op.getLhsMutable().set(arrange_activation(op, op.getLhs()));
  }
  const Orientation way = choose_orientation(target_, op);
  if (way.lane != op.getChannels()[0]) op.setChannels(Shape{way.lane, op.getChannels()[0]});
  op->setOperands({way.lhs, way.packs ? pack(op, way) : way.rhs});
  op.setColumns(way.columns);
  op.setOrder(llvm::ArrayRef(way.order));
}

}  // namespace braze::passes
