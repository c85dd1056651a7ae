// A convolution and its two gradients relate the same three tensors. Each sums over the dims that its result
// lacks.
#include "frontend/lowering/op.h"

namespace braze::internal {
namespace {

Shape spatial(const Shape& shape) { return {shape.begin() + 2, shape.end()}; }

/// Numbers the loops of a contraction in the order in which they are added.
class Loops {
 public:
  int64_t add(int64_t size) {
    sizes_.push_back(size);
    return std::ssize(sizes_) - 1;
  }
  Shape add(const Shape& sizes) {
    Shape dims;
    for (const int64_t size : sizes) dims.push_back(add(size));
    return dims;
  }
  const Shape& sizes() const { return sizes_; }

 private:
  Shape sizes_;
};

IndexMap tensor_map(int64_t first, int64_t second, const IndexMap& rest) {
  IndexMap map = ir::dims_map(Shape{first, second});
  map.insert(map.end(), rest.begin(), rest.end());
  return map;
}

class Convolution {
 public:
  /// From `first` on, the arguments are: stride, padding, dilation, transposed, output padding, groups.
  Convolution(const Op& op, size_t first, Shape input, Shape weight, Shape output)
      : input_(std::move(input)), weight_(std::move(weight)), output_(std::move(output)) {
    require(!op.flag(first + 3) && op.integer(first + 5) == 1,
            "transposed and grouped convolutions are not generated");
    require(input_.size() == weight_.size(), "it has no batch dim");
    const size_t rank = input_.size() - 2;
    stride_ = op.integers(first, rank);
    padding_ = op.integers(first + 1, rank);
    dilation_ = op.integers(first + 2, rank);
  }

  Value forward(Value input, Value weight) const {
    Loops loops;
    const int64_t n = loops.add(output_[0]);
    const int64_t o = loops.add(output_[1]);
    const Shape pixels = loops.add(spatial(output_));
    const Shape taps = loops.add(spatial(weight_));
    const int64_t c = loops.add(input_[1]);
    return contract(padded_view(input, loops.sizes(), tensor_map(n, c, input_pixel(pixels, taps)), 0),
                    view(weight, loops.sizes(), tensor_map(o, c, ir::dims_map(taps))), {rank(), o, c, n});
  }

  Value input_gradient(Value gradient, Value weight) const {
    Loops loops;
    const int64_t n = loops.add(input_[0]);
    const int64_t c = loops.add(input_[1]);
    const Shape pixels = loops.add(spatial(input_));
    const Shape taps = loops.add(spatial(weight_));
    const int64_t o = loops.add(output_[1]);
    // Spread out by the stride, the output lines up with the input again.
    IndexMap output_pixel;
    for (size_t d = 0; d < pixels.size(); ++d) {
      output_pixel.push_back(Index::dim(pixels[d]) + padding_[d] - Index::dim(taps[d]) * dilation_[d]);
    }
    Shape gaps = stride_;
    gaps.insert(gaps.begin(), {1, 1});
    return contract(padded_view(gradient, loops.sizes(), tensor_map(n, o, output_pixel), 0, gaps),
                    view(weight, loops.sizes(), tensor_map(o, c, ir::dims_map(taps))), {rank(), c, o, n});
  }

  Value weight_gradient(Value gradient, Value input) const {
    Loops loops;
    const int64_t o = loops.add(weight_[0]);
    const int64_t c = loops.add(weight_[1]);
    const Shape taps = loops.add(spatial(weight_));
    const Shape pixels = loops.add(spatial(output_));
    const int64_t n = loops.add(input_[0]);
    return contract(padded_view(input, loops.sizes(), tensor_map(n, c, input_pixel(pixels, taps)), 0),
                    view(gradient, loops.sizes(), tensor_map(n, o, ir::dims_map(pixels))), {rank(), o, c, n});
  }

 private:
  int64_t rank() const { return std::ssize(input_); }

  IndexMap input_pixel(const Shape& output_pixels, const Shape& taps) const {
    IndexMap pixel;
    for (size_t d = 0; d < taps.size(); ++d) {
      pixel.push_back(Index::dim(output_pixels[d]) * stride_[d] + Index::dim(taps[d]) * dilation_[d] -
                      padding_[d]);
    }
    return pixel;
  }

  Shape input_;
  Shape weight_;
  Shape output_;
  Shape stride_;
  Shape padding_;
  Shape dilation_;
};

Value convolution(Op& op) {
  const Convolution shapes(op, 3, op.shape(0), op.shape(1), op.result().sizes);
  const Value output = shapes.forward(op.value(0), op.value(1));
  return op.has(2) ? output + spread(op.value(2), output.shape(), non_channel_axes(output.rank())) : output;
}

Value convolution_backward(Op& op) {
  const Convolution shapes(op, 4, op.shape(1), op.shape(2), op.shape(0));
  const Value gradient = op.value(0);
  // The weights are last read for the input's gradient, so that their update can follow their own at once.
  if (op.has_result(0)) op.set(0, shapes.input_gradient(gradient, op.value(2)));
  if (op.has_result(1)) op.set(1, shapes.weight_gradient(gradient, op.value(1)));
  if (op.has_result(2)) op.set(2, sum(gradient, non_channel_axes(gradient.rank())));
  return {};
}

constexpr Rule kRules[] = {
    {"convolution _convolution", convolution},
    {"convolution_backward", convolution_backward},
};

}  // namespace

Rules convolution_rules() { return kRules; }

}  // namespace braze::internal
