#include <cfloat>
#include <numbers>

#include "frontend/lowering/activations.h"
#include "frontend/lowering/matmul.h"
#include "frontend/lowering/reductions.h"

namespace braze::internal {
namespace {

// Fewer queries would leave most lanes of the kernel by blocks empty, and their scores take little memory.
constexpr int64_t kFewestQueries = 12;
// Without that kernel, bands hold the scores of one head on each thread. Should no band form, all are stored.
constexpr int64_t kMaxScoresOfHead = int64_t{1} << 21;
constexpr int64_t kMaxScores = int64_t{1} << 28;

// A GPU stores all scores, and up to this many stay in its cache. It comes here only where LibTorch's fused
// kernel would have to run between two graphs.
constexpr int64_t kMaxScoresOnGpu = int64_t{1} << 22;

constexpr size_t kAbsent = SIZE_MAX;

/// Where an op has its arguments. The key and the value follow the query, and the logarithms the output.
struct Positions {
  size_t query;
  size_t dropout;
  size_t causal;
  size_t mask;
  size_t scale;
  size_t output = kAbsent;
};

void require_few_scores(const Op& op, const Shape& shape) {
  require(ir::product(shape) <= (op.is_on_gpu() ? kMaxScoresOnGpu : kMaxScores) &&
              ir::product(ir::Sizes(shape).last(2)) <= kMaxScoresOfHead,
          "its scores would take too much memory");
}

/// Tensors are [batch, key heads, query heads for each, positions, features].
class Attention {
 public:
  Attention(Op& op, const Positions& at)
      : key_heads_(op.shape(at.query + 1)[1]), is_causal_(op.flag(at.causal)), op_(op) {
    require(op.real(at.dropout) == 0, "it has dropout");
    Shape shape = op.shape(at.query);
    require(shape[0] == op.shape(at.query + 1)[0], "its batches differ");
    require(!op.is_on_gpu() || !is_causal_ || shape[2] == op.shape(at.query + 1)[2],
            "its causal mask is not square");
    query = grouped(at.query);
    key = grouped(at.query + 1);
    value = grouped(at.query + 2);
    scale = op.has(at.scale) ? op.real(at.scale) : 1 / std::sqrt(static_cast<double>(fixed(shape.back())));
    require(op.is_on_gpu() || !is_causal_ || scale > 0, "eager scales its causal mask too, into NaNs");
    shape.back() = key.shape()[3];
    const int64_t item_bytes = query.element() == Element::F64 ? 8 : 4;
    const auto fits = [&](Size features) {
      return features.is_constant() &&
             features.pinned() * item_bytes <= ir::most_attention_bytes(at.query > 0);
    };
    const bool has_few_queries = shape[2].is_constant() && shape[2].pinned() < kFewestQueries;
    by_blocks_ =
        !op.is_on_gpu() && !has_few_queries && fits(query.shape().back()) && fits(value.shape().back());
    if (op.is_on_gpu() || (!by_blocks_ && !has_few_queries)) require_few_scores(op, shape);
    inputs_ = {.tensors = {op.value(at.query), op.value(at.query + 1), op.value(at.query + 2)},
               .scale = scale,
               .is_causal = is_causal_};
    scores = multiply(query, transposed(key)) * scale;
    if (op.has(at.mask)) {
      Value mask = inputs_.mask = broadcast(op.value(at.mask, scores.element()), shape);
      // The efficient kernel works in base two, where the lowest floats overflow and so mask a row entirely.
      if (op.is_on_gpu()) mask = where(mask < -FLT_MAX / std::numbers::log2e, -HUGE_VAL, mask);
      const IndexMap map = {Index::dim(0), Index::dim(1) * query.shape()[2] + Index::dim(2), Index::dim(3),
                            Index::dim(4)};
      scores = scores + view(mask, scores.shape(), map);
    }
    if (is_causal_) {
      const Value ahead = op.graph().iota(Element::I32, scores.shape(), Index::dim(4) - Index::dim(3));
      scores = where(ahead > 0, -HUGE_VAL, scores);
    }
  }

  Value grouped(size_t position) const { return grouped(op_.value(position)); }

  Value grouped(Value x) const {
    Shape shape = x.shape();
    shape[1] /= key_heads_;
    shape.insert(shape.begin() + 1, key_heads_);
    return reshape(x, shape);
  }

  /// A GPU's kernels multiply 16-bit floats too.
  Value as_factor(Value x) const { return op_.is_on_gpu() ? cast(x, op_.result_element()) : x; }

  /// The fused kernels keep all of float32, whatever matmuls are allowed.
  static Value multiply(Value a, Value b) { return matmul(a, b, /*is_exact=*/true); }

  /// The same results, which a CPU may then compute by blocks. See braze.attention for the further inputs.
  std::vector<Value> offered(const std::vector<Value>& plain, const std::vector<Value>& further = {}) const {
    ir::AttentionInputs inputs = inputs_;
    inputs.tensors.insert(inputs.tensors.end(), further.begin(), further.end());
    return by_blocks_ ? ir::attention(inputs, plain) : plain;
  }

  static Value along_rows(Value per_row, const Value& model) {
    return spread(per_row, model.shape(), Dims{4});
  }

  Value query;
  Value key;
  Value value;
  Value scores;
  double scale = 1;

 private:
  Size key_heads_;
  bool is_causal_;
  bool by_blocks_ = false;
  ir::AttentionInputs inputs_;
  Op& op_;
};

/// Some kernels pad each head's logarithms with infinity, and some give them a fourth dim.
void set_logarithms(Op& op, Value logarithms) {
  if (!op.has_result(1)) return;
  Shape shape = op.shape(0);
  shape.pop_back();
  const Size queries = std::exchange(shape[2], op.result(1).sizes[2]);
  op.set(1, shape[2] == queries ? logarithms : padded_view(logarithms, shape, ir::identity_map(3), HUGE_VAL));
}

Value read_logarithms(Op& op, const Positions& at) {
  Shape shape = op.shape(at.output + 1);
  shape.resize(3);
  return narrowed(with_unit_dims(op.value(at.output + 1), shape), 2, 0, op.shape(at.query)[2]);
}

Value attend(Op& op, const Positions& at) {
  const Attention attention(op, at);
  op.leave_unset(2);
  const Dims keys = {4};
  // A row that is masked throughout gives zeros.
  const Value largest = max(attention.scores, keys);
  const Value shift = where(equal(largest, -HUGE_VAL), 0, largest);
  const Value weights = exp(attention.scores - Attention::along_rows(shift, attention.scores));
  const Value summed = sum(weights, keys);
  const Value total = where(equal(summed, 0), 1, summed);
  const Value mixed = Attention::multiply(attention.as_factor(weights), attention.value);
  const Shape& shape = op.result().sizes;
  const std::vector<Value> results =
      attention.offered({reshape(mixed * Attention::along_rows(1 / total, mixed), shape),
                         reshape(shift + log(total), ir::Sizes(shape).first(3))});
  set_logarithms(op, results[1]);
  return results[0];
}

Value attend_backward(Op& op, const Positions& at) {
  const Attention attention(op, at);
  const Value gradient = attention.grouped(0);
  const Value logarithms = read_logarithms(op, at);
  const Value expected = sum(op.value(0) * op.value(at.output), Dims{3});
  const auto along_rows = [&](Value x) {
    return Attention::along_rows(attention.grouped(x), attention.scores);
  };
  const Value weights = exp(attention.scores - along_rows(logarithms));
  const Value of_scores = attention.as_factor(
      weights * (Attention::multiply(gradient, transposed(attention.value)) - along_rows(expected)) *
      attention.scale);
  const auto of_keys = [&](Value factors, Value by, size_t like) {
    const Value x = Attention::multiply(transposed(factors), by);
    return with_unit_dims(x.shape()[2] == 1 ? x : sum(x, Dims{2}), op.shape(like));
  };
  const Value of_values = of_keys(attention.as_factor(weights), gradient, at.query + 2);
  const std::vector<Value> results =
      attention.offered({reshape(Attention::multiply(of_scores, attention.key), op.shape(at.query)),
                         of_keys(of_scores, attention.query, at.query + 1), of_values},
                        {op.value(0), logarithms, expected});
  op.set(2, results[2]);
  op.set(1, results[1]);
  return results[0];
}

Positions without_mask(const Op& op, const Positions& at) {
  require(!op.has(at.mask), "what cuDNN makes of rows that are masked entirely is not known");
  return at;
}

/// The fast path of nn.MultiheadAttention.
Value multi_head(Op& op) {
  const Shape& shape = op.shape(0);
  const int64_t width = op.integer(3);
  const int64_t heads = op.integer(4);
  require_few_scores(op, {shape[0], heads, shape[1], shape[1]});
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

constexpr bool kNeedsConstants = true;

// clang-format off
constexpr Rule kRules[] = {
    {"_scaled_dot_product_flash_attention_for_cpu", [](Op& op) { return attend(op, {0, 3, 4, 5, 6}); }, kNeedsConstants},
    {"_scaled_dot_product_flash_attention", [](Op& op) { return attend(op, {0, 3, 4, kAbsent, 6}); }, kNeedsConstants},
    {"_scaled_dot_product_efficient_attention", [](Op& op) { return attend(op, {0, 5, 6, 3, 7}); }, kNeedsConstants},
    {"_scaled_dot_product_cudnn_attention", [](Op& op) { return attend(op, without_mask(op, {0, 5, 6, 3, 8})); }, kNeedsConstants},
    {"_scaled_dot_product_flash_attention_for_cpu_backward",
     [](Op& op) { return attend_backward(op, {1, 6, 7, 8, 9, 4}); }, kNeedsConstants},
    {"_scaled_dot_product_flash_attention_backward",
     [](Op& op) { return attend_backward(op, {1, 10, 11, kAbsent, 14, 4}); }, kNeedsConstants},
    {"_scaled_dot_product_efficient_attention_backward",
     [](Op& op) { return attend_backward(op, {1, 9, 11, 4, 12, 5}); }, kNeedsConstants},
    {"_scaled_dot_product_cudnn_attention_backward",
     [](Op& op) { return attend_backward(op, without_mask(op, {1, 13, 14, 8, 15, 4})); }, kNeedsConstants},
    {"_native_multi_head_attention", multi_head},
};
// clang-format on

}  // namespace

Rules attention_rules() { return kRules; }

}  // namespace braze::internal
