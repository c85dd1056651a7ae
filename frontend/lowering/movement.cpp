// Ops that move elements to places which their shapes alone decide.
#include "frontend/lowering/op.h"

namespace braze::internal {
namespace {

Value concatenate(Op& op) {
  TensorRef piece = op.result();
  const int64_t dim = c10::maybe_wrap_dim(op.integer(1), std::ssize(piece.sizes));
  for (const TensorRef& tensor : op.tensors(0)) {
    if (!tensor.has_data()) continue;
    piece.sizes[dim] = tensor.sizes[dim];
    op.write(op.read(tensor), piece);
    piece.placement.offset += tensor.sizes[dim] * piece.placement.step(dim);
  }
  return {};
}

Value flip(Op& op) {
  const Value x = op.value(0);
  IndexMap map = ir::identity_map(x.rank());
  for (const int64_t dim : op.constant(1).toListRef().empty() ? Dims() : op.axes(1))
    map[dim] = Index(x.shape()[dim] - 1) - map[dim];
  return view(x, x.shape(), map);
}

Value roll_along(Value x, int64_t dim, int64_t shift) {
  const int64_t size = fixed(x.shape()[dim]);
  const int64_t tail = shift - (ir::floor_div(shift, size) * size);
  return tail == 0
             ? x
             : concatenated({narrowed(x, dim, size - tail, tail), narrowed(x, dim, 0, size - tail)}, dim);
}

Value roll(Op& op) {
  Value x = op.value(0);
  const Shape shape = x.shape();
  const Dims shifts = op.constant(1).toIntVector();
  const Dims dims = op.constant(2).toIntVector();
  if (dims.empty())
    return reshape(roll_along(reshape(x, Shape{ir::product(shape)}), 0, shifts.front()), shape);
  for (size_t i = 0; i < dims.size() && x.rank() > 0; ++i)
    x = roll_along(x, c10::maybe_wrap_dim(dims[i], x.rank()), shifts[i]);
  return x;
}

Value repeat(Op& op) {
  const Shape& shape = op.shape(0);
  const Shape& result = op.result().sizes;
  const size_t added = result.size() - shape.size();
  Shape tiled;
  IndexMap map;
  for (size_t dim = 0; dim < result.size(); ++dim) {
    const Size size = dim < added ? 1 : shape[dim - added];
    tiled.insert(tiled.end(), {result[dim] / size, size});
    if (dim >= added) map.push_back(Index::dim(std::ssize(tiled) - 1));
  }
  return reshape(view(op.value(0), tiled, map), result);
}

Value triangle(Op& op, bool upper) {
  const Value x = op.value(0);
  const Value above =
      op.graph().iota(Element::I64, x.shape(), Index::dim(x.rank() - 1) - Index::dim(x.rank() - 2));
  return where(upper ? above >= op.value(1) : above <= op.value(1), x, 0);
}

/// Splits the dims after the first `kept`, reorders the parts, and joins them into the result's shape.
Value shuffle(Op& op, int64_t kept, const Shape& parts, const Dims& order) {
  const Shape& shape = op.shape(0);
  Shape split = {ir::product(ir::Sizes(shape).first(kept))};
  split.insert(split.end(), parts.begin(), parts.end());
  return reshape(permuted(reshape(op.value(0), split), order), op.result().sizes);
}

Value pixel_shuffle(Op& op, bool undoes) {
  const Shape& coarse = undoes ? op.result().sizes : op.shape(0);
  const int64_t first = std::ssize(coarse) - 3;
  const int64_t factor = op.integer(1);
  const Size channels = coarse[first] / (factor * factor);
  if (undoes)
    return shuffle(op, first, {channels, coarse[first + 1], factor, coarse[first + 2], factor},
                   {0, 1, 3, 5, 2, 4});
  return shuffle(op, first, {channels, factor, factor, coarse[first + 1], coarse[first + 2]},
                 {0, 1, 4, 2, 5, 3});
}

Value channel_shuffle(Op& op) {
  const Shape& shape = op.shape(0);
  return shuffle(op, 1, {op.integer(1), shape[1] / op.integer(1), ir::product(ir::Sizes(shape).subspan(2))},
                 {0, 2, 1, 3});
}

/// Each element sums its places in the windows that cover it.
Value unfold_backward(Op& op) {
  const Value windows = op.value(0);
  Shape loops = op.result().sizes;
  require(!loops.empty(), "it has no dims");
  const int64_t rank = std::ssize(loops);
  const int64_t dim = c10::maybe_wrap_dim(op.integer(2), rank);
  loops.emplace_back(op.integer(3));
  IndexMap map = ir::identity_map(rank + 1);
  map[dim] = map[dim] - map[rank];
  Dims gaps(rank + 1, 1);
  gaps[dim] = op.integer(4);
  return sum(padded_view(windows, loops, map, 0, gaps), Dims{rank});
}

/// Patches as [batch, channels, taps down, taps across, rows, columns].
struct Patches {
  Dims taps;
  Dims dilation;
  Dims padding;
  Dims stride;
  Shape image;
  Shape shape;

  Patches(const Op& op, size_t first, Shape image_shape)
      : taps(op.integers(first, 2)),
        dilation(op.integers(first + 1, 2)),
        padding(op.integers(first + 2, 2)),
        stride(op.integers(first + 3, 2)),
        image(std::move(image_shape)) {
    if (image.size() == 3) image.insert(image.begin(), 1);
    shape = {image[0], image[1], taps[0], taps[1]};
    for (size_t d = 0; d < 2; ++d)
      shape.push_back(((image[2 + d] + (2 * padding[d]) - (dilation[d] * (taps[d] - 1)) - 1) / stride[d]) +
                      1);
  }
};

Value image_to_columns(Op& op) {
  const Patches patches(op, 1, op.shape(0));
  IndexMap map = ir::identity_map(2);
  for (int64_t d = 0; d < 2; ++d)
    map.push_back(Index::dim(4 + d) * patches.stride[d] + Index::dim(2 + d) * patches.dilation[d] -
                  patches.padding[d]);
  return reshape(padded_view(with_unit_dims(op.value(0), patches.image), patches.shape, map, 0),
                 op.result().sizes);
}

Value columns_to_image(Op& op) {
  const Patches patches(op, 2, op.result().sizes);
  Shape loops = patches.image;
  loops.insert(loops.end(), patches.taps.begin(), patches.taps.end());
  IndexMap map = ir::dims_map(Dims{0, 1, 4, 5});
  for (int64_t d = 0; d < 2; ++d)
    map.push_back(Index::dim(2 + d) + patches.padding[d] - Index::dim(4 + d) * patches.dilation[d]);
  const Dims gaps = {1, 1, 1, 1, patches.stride[0], patches.stride[1]};
  return sum(padded_view(reshape(op.value(0), patches.shape), loops, map, 0, gaps), Dims{4, 5});
}

// clang-format off
constexpr Rule kRules[] = {
    {"cat", concatenate},
    {"flip", flip},
    {"roll", roll},
    {"repeat", repeat},
    {"triu", [](Op& op) { return triangle(op, true); }},
    {"tril", [](Op& op) { return triangle(op, false); }},
    {"narrow_copy", [](Op& op) { const int64_t dim = op.dim(1); const Size start = op.integer(2);
                                 return narrowed(op.value(0), dim, start < 0 ? start + op.shape(0)[dim] : start, op.integer(3)); }},
    {"pixel_shuffle", [](Op& op) { return pixel_shuffle(op, false); }},
    {"pixel_unshuffle", [](Op& op) { return pixel_shuffle(op, true); }},
    {"channel_shuffle", channel_shuffle},
    {"unfold_backward", unfold_backward},
    {"im2col", image_to_columns},
    {"col2im", columns_to_image},
};
// clang-format on

}  // namespace

Rules movement_rules() { return kRules; }

}  // namespace braze::internal
