// Dropout on a GPU. Its mask has to be LibTorch's own, bit for bit: a checkpointed layer draws it twice, and
// only one of the two may be compiled. So the recorded mask is checked against the formula that the kernels
// use.

#include "frontend/lowering/dropout.h"

#include <ATen/core/PhiloxRNGEngine.h>

#include "frontend/lowering/op.h"

namespace braze::internal {
namespace {

constexpr int64_t kWordsPerCounter = 4;
constexpr int64_t kCheckedElements = 4096;

int64_t philox(int64_t seed, int64_t stream, int64_t offset, int64_t counter, int64_t word) {
  at::Philox4_32 engine(seed, stream, (static_cast<uint64_t>(offset) / kWordsPerCounter) + counter);
  for (int64_t skipped = 0; skipped < word; ++skipped) engine();
  return engine();
}

Value philox(Value seed, Value stream, Value offset, Value counter, Value word) {
  // The offset is unsigned.
  const Value start = ir::map("shr", {offset, 2}) & offset.graph().integer(Element::I64, INT64_MAX >> 1);
  return ir::map("philox", {seed, stream, start + counter, word});
}

/// The 32 bits for the element at `place`. Threads take groups of lanes in turns, each from a stream of its
/// own. `Integer` is an int64_t, or an int64 of a graph.
template <typename Integer>
Integer bits_at(Integer place, Integer seed, Integer offset, const Draw& draw, auto threads) {
  const auto divide = [](Integer x, auto divisor) {
    const Integer quotient = x / divisor;
    return std::pair(quotient, x - (quotient * divisor));
  };
  const auto [group, lane] = divide(place, draw.lanes);
  const auto [turn, thread] = divide(group, threads);
  // A group starts on a new counter, unless it has only one element.
  if (draw.lanes == 1) {
    const auto [counter, word] = divide(turn, kWordsPerCounter);
    return philox(seed, thread, offset, counter, word);
  }
  const auto [counter, word] = divide(lane, kWordsPerCounter);
  return philox(seed, thread, offset, (turn * ir::ceil_div(draw.lanes, kWordsPerCounter)) + counter, word);
}

/// Vectors follow memory, and single elements their logical order.
Shape places_of(const Draw& draw, const Shape& sizes, const Shape& strides) {
  return draw.lanes > 1 ? strides : ir::dense_strides(sizes);
}

int64_t lanes_for(const at::Tensor& input) {
  if (!input.is_non_overlapping_and_dense()) return 1;
  const auto item_bytes = static_cast<int64_t>(input.itemsize());
  return std::gcd(std::gcd(runtime::cuda::kWidestAccess, offset_in_bytes(input)) / item_bytes, input.numel());
}

Value dropout(Op& op) {
  const Draw draw = op.draw().value_or(Draw());
  require(draw.lanes > 0, "its mask is drawn in a way that Braze does not know");
  const TensorRef& mask = op.result(1);
  const Value place = op.graph().iota(
      Element::I64, mask.sizes, Index(ir::Linear{0, places_of(draw, mask.sizes, mask.placement.steps)}));
  const Value bits =
      bits_at(place, op.run_time_integer(draw.seed_number), op.run_time_integer(draw.offset_number()), draw,
              dropout_threads(draw, ir::product(mask.sizes)));
  const Value x = op.value(0);
  const Value share = op.graph().constant(x.element(), 1 - op.real(1));
  const Value kept = cast(cast(bits, Element::F32) * 0x1p-32 + 0x1p-33, x.element()) < share;
  op.set(1, kept);
  // A product with the mask would have it stored as floats for the backward pass.
  return where(kept, x * cast(1 / cast(share, Element::F64), x.element()), x * 0);
}

constexpr Rule kRules[] = {{"native_dropout", dropout, /*needs_constants=*/true}};

}  // namespace

void find_dropout_scheme(const at::Tensor& input, double probability, RandomState state,
                         const at::Tensor& mask, int64_t resident_threads, Draw& draw) {
  const int64_t count = input.numel();
  Draw trial = draw;
  trial.most_threads = resident_threads;
  trial.lanes = lanes_for(input);

  const KernelsOnly kernels_only;
  const at::Tensor in_order = (trial.lanes > 1 ? mask.as_strided({count}, {1}) : mask.reshape({count})).cpu();
  const double share =
      input.scalar_type() == c10::kDouble ? 1 - probability : static_cast<float>(1 - probability);
  // An odd step meets all lanes.
  for (int64_t place = 0; place < count; place += (count / kCheckedElements) | 1) {
    const auto bits = static_cast<float>(bits_at(place, static_cast<int64_t>(state.seed),
                                                 static_cast<int64_t>(state.offset), trial,
                                                 dropout_threads(trial, count).pinned()));
    if (in_order.const_data_ptr<bool>()[place] != ((bits * 0x1p-32F) + 0x1p-33F < share)) return;
  }
  draw = trial;
}

Rules dropout_rules() { return kRules; }

}  // namespace braze::internal
