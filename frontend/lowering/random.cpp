// Random ops in a library. The generator is SplitMix64, whose n-th number is a function of state + n *
// increment, so that each element finds its own.
#include <numbers>

#include "frontend/lowering/op.h"

namespace braze::internal {
namespace {

constexpr uint64_t kIncrement = 0x9E3779B97F4A7C15;

Value word(ir::Graph& graph, uint64_t bits) {
  return graph.integer(Element::I64, static_cast<int64_t>(bits));
}

Value shifted_down(Value bits, int places) {
  return ir::map("shr", {bits, places}) & word(bits.graph(), UINT64_MAX >> places);
}

Value stirred(Value bits, int places) { return ir::map("xor", {bits, shifted_down(bits, places)}); }

/// From 0 to just below 1, in steps that `element` can tell apart throughout.
Value draw(Op& op, Element element) {
  ir::Graph& graph = op.graph();
  const Shape& shape = op.result().sizes;
  const Value state = graph.read(op.random_state(), {}, {});
  graph.write(state + word(graph, kIncrement * fixed(ir::product(shape))), op.random_state(), {});
  const Value place = graph.iota(Element::I64, shape, Index(ir::Linear{1, ir::dense_strides(shape)}));
  Value bits = state + place * word(graph, kIncrement);
  bits = stirred(bits, 30) * word(graph, 0xBF58476D1CE4E5B9);
  bits = stirred(stirred(bits, 27) * word(graph, 0x94D049BB133111EB), 31);
  if (element == Element::F64) return cast(shifted_down(bits, 11), element) * 0x1p-53;
  const int half_digits = element == Element::BF16 ? 8 : 11;
  const int digits = is_half(element) ? half_digits : 24;
  return cast(cast(shifted_down(bits, 64 - digits), Element::I32), Element::F32) * std::ldexp(1, -digits);
}

Element precision_of(const Op& op) {
  return op.result_element() == Element::F64 ? Element::F64 : Element::F32;
}

Value bernoulli(Op& op, size_t probability) {
  return draw(op, precision_of(op)) < op.value(probability, precision_of(op));
}

Value uniform(Op& op) {
  const Value from = op.value(1, precision_of(op));
  return from + draw(op, op.result_element()) * (op.value(2, precision_of(op)) - from);
}

/// By the Box-Muller transform.
Value standard_normal(Op& op) {
  const Value radius = sqrt(-2 * log(1 - draw(op, precision_of(op))));
  return radius * ir::map("cos", {2 * std::numbers::pi * draw(op, precision_of(op))});
}

// clang-format off
constexpr Rule kRules[] = {
    {"bernoulli", [](Op& op) { return bernoulli(op, 0); }},
    {"bernoulli.float bernoulli.p bernoulli.Tensor", [](Op& op) { return bernoulli(op, 1); }},
    {"rand", [](Op& op) { return draw(op, op.result_element()); }},
    {"uniform", uniform},
    {"randn", standard_normal},
    {"normal_ normal_functional", [](Op& op) { return standard_normal(op) * op.real(2) + op.real(1); }},
};
// clang-format on

}  // namespace

Rules random_rules() { return kRules; }

}  // namespace braze::internal
