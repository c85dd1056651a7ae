// Ops that take no tensor.
#include "frontend/lowering/op.h"

namespace braze::internal {
namespace {

Value positions(Op& op, int64_t dim = 0) {
  return op.graph().iota(Element::I64, op.result().sizes, Index::dim(dim));
}

Value range(Op& op, std::optional<size_t> start, std::optional<size_t> step) {
  // Eager's vectors of 16-bit floats round their first lane, and count on from there.
  require(!is_half(op.result_element()), "eager's values depend on its vector width");
  const Element element = is_float(op.result_element()) ? Element::F64 : Element::I64;
  Value values = cast(positions(op), element);
  if (step) values = values * op.value(*step, element);
  return start ? values + op.value(*start, element) : values;
}

/// From the nearer end, so that both ends are exact.
Value evenly_spaced(Op& op) {
  const Element element = op.result_element();
  require(is_float(element) && !is_half(element), "it is not generated for this type");
  const int64_t count = op.integer(2);
  const Value start = op.value(0, element);
  const Value end = op.value(1, element);
  if (count == 1) return start;
  const Value position = cast(positions(op), element);
  const auto last = static_cast<double>(count - 1);
  const Value step = (end - start) / last;
  return where(position < std::floor((last + 1) / 2), fma(step, position, start),
               fma(step, position - last, end));
}

// clang-format off
constexpr Rule kRules[] = {
    {"arange", [](Op& op) { return range(op, std::nullopt, std::nullopt); }, /*needs_constants=*/true},
    {"arange.start", [](Op& op) { return range(op, 0, std::nullopt); }, /*needs_constants=*/true},
    {"arange.start_step", [](Op& op) { return range(op, 0, 2); }, /*needs_constants=*/true},
    {"linspace", evenly_spaced, /*needs_constants=*/true},
    {"eye eye.m", [](Op& op) { return equal(positions(op, 0), positions(op, 1)); }},
};
// clang-format on

}  // namespace

Rules factory_rules() { return kRules; }

}  // namespace braze::internal
