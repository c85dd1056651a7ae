#include "tests/codegen/layers.h"

namespace braze::codegen {
namespace {

using ir::Index;
using ir::Shape;

ir::Value input(ir::Graph& graph, const Shape& shape, bool steady = false) {
  const ir::Buffer buffer =
      graph.argument({ir::Element::F32, 4, ir::product(shape)}, /*scratch=*/true, steady);
  return graph.read(buffer, shape, {0, ir::dense_strides(shape)});
}

void output(ir::Value value) {
  const ir::Buffer buffer =
      value.graph().argument({ir::Element::F32, 4, ir::product(value.shape())}, /*scratch=*/false);
  value.graph().write(value, buffer, {0, ir::dense_strides(value.shape())});
}

}  // namespace

void add_matmul(ir::Graph& graph, int64_t m, int64_t n, int64_t k, bool transposed) {
  const Shape loops = {m, n, k};
  const ir::Value a = transposed ? view(input(graph, {k, m}), loops, ir::dims_map(ir::Dims{2, 0}))
                                 : view(input(graph, {m, k}), loops, ir::dims_map(ir::Dims{0, 2}));
  output(erf(contract(a, view(input(graph, {k, n}), loops, ir::dims_map(ir::Dims{2, 1})), {2, 1, 0})));
}

void add_convolution(ir::Graph& graph, int64_t images, int64_t channels, int64_t side, int64_t taps) {
  const Shape loops = {images, channels, side, side, taps, taps, channels};
  const ir::IndexMap window = {Index::dim(0), Index::dim(6), Index::dim(2) + Index::dim(4) - (taps / 2),
                               Index::dim(3) + Index::dim(5) - (taps / 2)};
  const ir::Value weights = input(graph, {channels, channels, taps, taps}, /*steady=*/true);
  output(contract(padded_view(input(graph, {images, channels, side, side}), loops, window, 0),
                  view(weights, loops, ir::dims_map(ir::Dims{1, 6, 4, 5})), {4, 1, 6, 0}));
}

}  // namespace braze::codegen
