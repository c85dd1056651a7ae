// A convolution and its two gradients relate the same three tensors. Each sums over the dims that its result
// lacks.
#include "frontend/lowering/op.h"

namespace braze::internal {
namespace {

Shape spatial(const Shape& shape) { return {shape.begin() + 2, shape.end()}; }

/// Numbers the loops of a contraction in the order in which they are added.
class Loops {
 public:
  int64_t add(Size size) {
    sizes_.push_back(size);
    return std::ssize(sizes_) - 1;
  }
  Dims add(const Shape& sizes) {
    Dims dims;
    for (const Size size : sizes) dims.push_back(add(size));
    return dims;
  }
  const Shape& sizes() const { return sizes_; }

 private:
  Shape sizes_;
};

IndexMap tensor_map(const Index& first, const Index& second, const IndexMap& rest) {
  IndexMap map = {first, second};
  map.insert(map.end(), rest.begin(), rest.end());
  return map;
}

/// A transposed convolution is the input's gradient of an ordinary one, whose output is its input.
class Convolution {
 public:
  /// From `first` on, the arguments are: stride, padding, dilation, transposed, output padding, groups.
  Convolution(const Op& op, size_t first, Shape input, Shape weight, Shape output)
      : input_(std::move(input)),
        weight_(std::move(weight)),
        output_(std::move(output)),
        groups_(op.integer(first + 5)) {
    require(input_.size() == weight_.size(), "it has no batch dim");
    if (op.flag(first + 3)) std::swap(input_, output_);
    const size_t rank = input_.size() - 2;
    stride_ = op.integers(first, rank);
    padding_ = op.integers(first + 1, rank);
    dilation_ = op.integers(first + 2, rank);
  }

  Value forward(Value input, Value weight) const {
    Loops loops;
    const int64_t n = loops.add(output_[0]);
    const Index group = add_group(loops);
    const int64_t o = loops.add(outputs_per_group());
    const Dims pixels = loops.add(spatial(output_));
    const int64_t kept = std::ssize(loops.sizes());
    const Dims taps = loops.add(spatial(weight_));
    const int64_t c = loops.add(weight_[1]);
    const IndexMap read = tensor_map(Index::dim(n), input_channel(group, c), input_pixel(pixels, taps));
    return reshape(
        contract(padded_view(input, loops.sizes(), read, 0), weights(weight, loops, group, o, c, taps),
                 {kept, o, c, n, settings(ir::ConvolutionResult::Output)}),
        output_);
  }

  Value input_gradient(Value gradient, Value weight) const {
    Loops loops;
    const int64_t n = loops.add(input_[0]);
    const Index group = add_group(loops);
    const int64_t c = loops.add(weight_[1]);
    const Dims pixels = loops.add(spatial(input_));
    const int64_t kept = std::ssize(loops.sizes());
    const Dims taps = loops.add(spatial(weight_));
    const int64_t o = loops.add(outputs_per_group());
    // Spread out by the stride, the output lines up with the input again.
    IndexMap output_pixel;
    for (size_t d = 0; d < pixels.size(); ++d) {
      output_pixel.push_back(Index::dim(pixels[d]) + padding_[d] - Index::dim(taps[d]) * dilation_[d]);
    }
    Dims gaps = stride_;
    gaps.insert(gaps.begin(), {1, 1});
    const IndexMap read = tensor_map(Index::dim(n), output_channel(group, o), output_pixel);
    return reshape(contract(padded_view(gradient, loops.sizes(), read, 0, gaps),
                            weights(weight, loops, group, o, c, taps),
                            {kept, c, o, n, settings(ir::ConvolutionResult::InputGradient)}),
                   input_);
  }

  Value weight_gradient(Value gradient, Value input) const {
    Loops loops;
    const Index group = add_group(loops);
    const int64_t o = loops.add(outputs_per_group());
    const int64_t c = loops.add(weight_[1]);
    const Dims taps = loops.add(spatial(weight_));
    const int64_t kept = std::ssize(loops.sizes());
    const Dims pixels = loops.add(spatial(output_));
    const int64_t n = loops.add(input_[0]);
    const IndexMap read = tensor_map(Index::dim(n), input_channel(group, c), input_pixel(pixels, taps));
    const IndexMap upstream = tensor_map(Index::dim(n), output_channel(group, o), ir::dims_map(pixels));
    return reshape(
        contract(padded_view(input, loops.sizes(), read, 0), view(gradient, loops.sizes(), upstream),
                 {kept, o, c, n, settings(ir::ConvolutionResult::WeightGradient)}),
        weight_);
  }

 private:
  Dims settings(ir::ConvolutionResult result) const {
    Dims numbers = {static_cast<int64_t>(result), groups_};
    for (size_t d = 0; d < stride_.size(); ++d)
      numbers.insert(numbers.end(), {stride_[d], padding_[d], dilation_[d]});
    return numbers;
  }

  Size outputs_per_group() const { return weight_[0] / groups_; }
  Index add_group(Loops& loops) const { return groups_ == 1 ? Index() : Index::dim(loops.add(groups_)); }
  Index input_channel(const Index& group, int64_t c) const { return group * weight_[1] + Index::dim(c); }
  Index output_channel(const Index& group, int64_t o) const {
    return group * outputs_per_group() + Index::dim(o);
  }

  Value weights(Value weight, const Loops& loops, const Index& group, int64_t o, int64_t c,
                const Dims& taps) const {
    return view(weight, loops.sizes(),
                tensor_map(output_channel(group, o), Index::dim(c), ir::dims_map(taps)));
  }

  IndexMap input_pixel(const Dims& output_pixels, const Dims& taps) const {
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
  int64_t groups_;
  Dims stride_;
  Dims padding_;
  Dims dilation_;
};

Value convolution(Op& op) {
  const Convolution shapes(op, 3, op.shape(0), op.shape(1), op.result().sizes);
  const Value output =
      op.flag(6) ? shapes.input_gradient(op.value(0), op.value(1)) : shapes.forward(op.value(0), op.value(1));
  return op.has(2) ? output + spread(op.value(2), output.shape(), non_channel_axes(output.rank())) : output;
}

Value convolution_backward(Op& op) {
  const Convolution shapes(op, 4, op.shape(1), op.shape(2), op.shape(0));
  const Value gradient = op.value(0);
  const bool is_transposed = op.flag(7);
  // The weights are last read for the input's gradient, so that their update can follow their own at once.
  if (op.has_result(0))
    op.set(0, is_transposed ? shapes.forward(gradient, op.value(2))
                            : shapes.input_gradient(gradient, op.value(2)));
  if (op.has_result(1))
    op.set(1, is_transposed ? shapes.weight_gradient(op.value(1), gradient)
                            : shapes.weight_gradient(gradient, op.value(1)));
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
