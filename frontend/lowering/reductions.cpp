#include "frontend/lowering/reductions.h"

namespace braze::internal {

Value mean(Value x, const Shape& axes) { return sum(x, axes) / count_over(x, axes); }

Value squared_deviations(Value x, Value center, const Shape& axes) {
  const Value deviation = x - spread(center, x.shape(), axes);
  return sum(deviation * deviation, axes);
}

namespace {

Value input(Op& op) { return op.value(0, op.result_element()); }
Shape all_axes(const Op& op) { return ir::sequence(std::ssize(op.shape(0))); }

Value variance(Op& op) {
  const Value x = input(op);
  const Shape axes = op.axes(1);
  const double freedom = count_over(x, axes) - (op.has(2) ? op.constant(2).toScalar().toDouble() : 1);
  require(freedom > 0, "it has no degrees of freedom");
  return squared_deviations(x, mean(x, axes), axes) / freedom;
}

Value norm(Op& op, size_t axes_position) {
  const Value x = input(op);
  const Shape axes = op.axes(axes_position);
  if (op.has(1) && op.is_constant(1, 1)) return sum(abs(x), axes);
  if (op.has(1) && op.is_constant(1, HUGE_VAL)) return max(abs(x), axes);
  require(!op.has(1) || op.is_constant(1, 2), "only the 1-, 2- and maximum norms are generated");
  // Eager does not square a lone element, which could overflow.
  return count_over(x, axes) == 1 ? sum(abs(x), axes) : sqrt(sum(x * x, axes));
}

/// The first position, counted in logical order, that holds `extreme` or NaN.
Value position_of(Value x, Value extreme, const Shape& axes) {
  const Shape shape = x.shape();
  Index position;
  for (const int64_t axis : axes) position = position * shape[axis] + Index::dim(axis);
  const Value found = equal(x, spread(extreme, shape, axes)) | is_nan(x);
  return min(where(found, x.graph().iota(Element::I64, shape, position), count_over(x, axes)), axes);
}

template <Value (*Extreme)(Value, ir::Ints)>
Value arg_extreme(Op& op) {
  const Value x = op.value(0);
  return position_of(x, Extreme(x, op.axes(1)), op.axes(1));
}

template <Value (*Extreme)(Value, ir::Ints)>
Value extreme_with_position(Op& op) {
  op.set(1, arg_extreme<Extreme>(op));
  return Extreme(op.value(0), op.axes(1));
}

Value truths(Op& op) { return cast(op.value(0, Element::Bool), Element::I32); }

constexpr Rule kRules[] = {
    {"sum", [](Op& op) { return sum(input(op), all_axes(op)); }},
    {"sum.dim_IntList", [](Op& op) { return sum(input(op), op.axes(1)); }},
    {"mean", [](Op& op) { return mean(input(op), all_axes(op)); }},
    {"mean.dim", [](Op& op) { return mean(input(op), op.axes(1)); }},
    {"var.correction", variance, /*needs_constants=*/true},
    {"std.correction", [](Op& op) { return sqrt(variance(op)); }, /*needs_constants=*/true},
    {"linalg_vector_norm norm.Scalar norm.ScalarOpt_dim", [](Op& op) { return norm(op, 2); },
     /*needs_constants=*/true},
    {"max", [](Op& op) { return max(input(op), all_axes(op)); }},
    {"min", [](Op& op) { return min(input(op), all_axes(op)); }},
    {"amax", [](Op& op) { return max(input(op), op.axes(1)); }},
    {"amin", [](Op& op) { return min(input(op), op.axes(1)); }},
    {"max.dim", extreme_with_position<ir::max>},
    {"min.dim", extreme_with_position<ir::min>},
    {"argmax", arg_extreme<ir::max>},
    {"argmin", arg_extreme<ir::min>},
    {"any any.dim", [](Op& op) { return max(truths(op), op.axes(1)); }},
    {"all all.dim", [](Op& op) { return min(truths(op), op.axes(1)); }},
};

}  // namespace

Rules reduction_rules() { return kRules; }

}  // namespace braze::internal
