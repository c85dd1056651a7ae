#include "frontend/lowering/activations.h"
#include "frontend/lowering/matmul.h"
#include "frontend/lowering/reductions.h"

namespace braze::internal {
namespace {

// Bands hold the scores of one head on each thread, where LibTorch's kernel holds a small block. Should no
// band form, all scores are stored.
constexpr int64_t kMaxScoresOfHead = int64_t{1} << 21;
constexpr int64_t kMaxScores = int64_t{1} << 28;
// Up to this many, the backward pass is quicker with the scores of the forward pass than computing them
// again.
constexpr int64_t kMaxKeptScores = int64_t{1} << 21;

void require_few_scores(const Shape& shape) {
  require(ir::product(shape) <= kMaxScores && ir::product(std::span(shape).last(2)) <= kMaxScoresOfHead,
          "its scores would take too much memory");
}

/// Tensors are [batch, key heads, query heads for each, positions, features].
class Attention {
 public:
  /// From `first` on, the arguments are the query and the key; from `causal` on: is_causal, mask, scale.
  Attention(Op& op, size_t first, size_t causal)
      : key_heads_(op.shape(first + 1)[1]), is_causal_(op.flag(causal)), op_(op) {
    query = grouped(first);
    key = grouped(first + 1);
    value = grouped(first + 2);
    Shape shape = op.shape(first);
    require(shape[0] == op.shape(first + 1)[0], "its batches differ");
    scale = op.has(causal + 2) ? op.real(causal + 2) : 1 / std::sqrt(static_cast<double>(shape.back()));
    shape.back() = key.shape()[3];
    require_few_scores(shape);
    // Written as in the forward pass, the product would be shared with it.
    const bool recomputes = first > 0 && ir::product(shape) > kMaxKeptScores;
    scores = recomputes ? multiply(query * scale, transposed(key), Triangle::LowerResult)
                        : multiply(query, transposed(key), Triangle::LowerResult) * scale;
    if (op.has(causal + 1)) {
      const Value mask = broadcast(op.value(causal + 1, scores.element()), shape);
      const IndexMap map = {Index::dim(0), Index::dim(1) * query.shape()[2] + Index::dim(2), Index::dim(3),
                            Index::dim(4)};
      scores = scores + view(mask, scores.shape(), map);
    }
    if (is_causal_) {
      const Value ahead = op.graph().iota(Element::I32, scores.shape(), Index::dim(4) - Index::dim(3));
      scores = where(ahead > 0, -HUGE_VAL, scores);
    }
  }

  Value grouped(size_t position) const {
    Shape shape = op_.shape(position);
    shape[1] /= key_heads_;
    shape.insert(shape.begin() + 1, key_heads_);
    return reshape(op_.value(position), shape);
  }

  Value multiply(Value a, Value b, Triangle if_causal) const {
    return matmul(a, b, is_causal_ ? if_causal : Triangle::None);
  }

  static Value along_rows(Value per_row, const Value& model) {
    return spread(per_row, model.shape(), Shape{4});
  }

  Value query;
  Value key;
  Value value;
  Value scores;
  double scale = 1;

 private:
  int64_t key_heads_;
  bool is_causal_;
  Op& op_;
};

Value attend(Op& op) {
  const Attention attention(op, 0, 4);
  const Shape keys = {4};
  // A row that is masked throughout gives zeros.
  const Value largest = max(attention.scores, keys);
  const Value shift = where(equal(largest, -HUGE_VAL), 0, largest);
  const Value weights = exp(attention.scores - Attention::along_rows(shift, attention.scores));
  const Value summed = sum(weights, keys);
  const Value total = where(equal(summed, 0), 1, summed);
  op.set(1, reshape(shift + log(total), op.result(1).sizes));
  const Value mixed = attention.multiply(weights, attention.value, Triangle::LowerFactor);
  return reshape(mixed * Attention::along_rows(1 / total, mixed), op.result().sizes);
}

Value attend_backward(Op& op) {
  const Attention attention(op, 1, 7);
  const Value gradient = attention.grouped(0);
  const Value weights = exp(attention.scores - Attention::along_rows(attention.grouped(5), attention.scores));
  const Value expected = Attention::along_rows(sum(gradient * attention.grouped(4), Shape{4}), weights);
  const Value of_scores =
      weights *
      (attention.multiply(gradient, transposed(attention.value), Triangle::LowerResult) - expected) *
      attention.scale;
  const auto over_heads = [](Value x) { return x.shape()[2] == 1 ? x : sum(x, Shape{2}); };
  op.set(2, over_heads(attention.multiply(transposed(weights), gradient, Triangle::UpperFactor)));
  op.set(1, over_heads(attention.multiply(transposed(of_scores), attention.query, Triangle::UpperFactor)));
  return reshape(attention.multiply(of_scores, attention.key, Triangle::LowerFactor), op.result().sizes);
}

/// The fast path of nn.MultiheadAttention.
Value multi_head(Op& op) {
  const Shape& shape = op.shape(0);
  const int64_t width = op.integer(3);
  const int64_t heads = op.integer(4);
  require_few_scores({shape[0], heads, shape[1], shape[1]});
  const auto linear = [&](Value x, Value weight, Value bias) {
    return matmul(x, with_unit_dims(transposed(weight), Shape{1, width, width})) + bias;
  };
  const auto project = [&](int64_t part) {
    const Value projected = linear(op.value(part), narrowed(op.value(5), 0, part * width, width),
                                   narrowed(op.value(6), 0, part * width, width));
    return permuted(reshape(projected, Shape{shape[0], shape[1], heads, width / heads}), {0, 2, 1, 3});
  };
  Value scores = matmul(project(0) * std::pow(static_cast<double>(width) / static_cast<double>(heads), -0.5),
                        transposed(project(1)));
  if (op.has(9)) {
    Value mask = op.value(9, Element::Bool);
    require(op.has(12) && (mask.rank() == 4 || op.integer(12) != 2), "its mask is of no known kind");
    if (mask.rank() == 2 && op.integer(12) == 1) mask = with_unit_dims(mask, Shape{shape[0], 1, 1, shape[1]});
    scores = where(mask, -HUGE_VAL, scores);
  }
  const Value weights = softmax(scores, {3});
  if (op.has_result(1)) op.set(1, op.flag(11) ? mean(weights, {1}) : weights);
  return linear(reshape(permuted(matmul(weights, project(2)), {0, 2, 1, 3}), shape), op.value(7),
                op.value(8));
}

// clang-format off
constexpr Rule kRules[] = {
    {"_scaled_dot_product_flash_attention_for_cpu", attend, /*needs_constants=*/true},
    {"_scaled_dot_product_flash_attention_for_cpu_backward", attend_backward, /*needs_constants=*/true},
    {"_native_multi_head_attention", multi_head},
};
// clang-format on

}  // namespace

Rules attention_rules() { return kRules; }

}  // namespace braze::internal
