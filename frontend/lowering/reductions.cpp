#include "frontend/lowering/reductions.h"

namespace braze::internal {

Value mean(Value x, const Dims& axes) { return sum(x, axes) / count_over(x, axes); }

Value squared_deviations(Value x, Value center, const Dims& axes) {
  const Value deviation = x - spread(center, x.shape(), axes);
  return sum(deviation * deviation, axes);
}

namespace {

Dims all_axes(const Op& op) { return ir::sequence(std::ssize(op.shape(0))); }

Value variance(Op& op) {
  const Value x = op.input();
  const Dims axes = op.axes(1);
  const Size count = count_over(x, axes);
  const double correction = op.has(2) ? op.real(2) : 1;
  require(std::abs(correction) < INT32_MAX && count > static_cast<int64_t>(std::floor(correction)),
          "it has no degrees of freedom");
  const ir::Operand freedom = count.is_constant()
                                  ? ir::Operand(static_cast<double>(count.pinned()) - correction)
                                  : cast(op.graph().number(Element::F64, count) - correction, x.element());
  return squared_deviations(x, mean(x, axes), axes) / freedom;
}

Value norm(Op& op, size_t axes_position) {
  const Value x = op.input();
  const Dims axes = op.axes(axes_position);
  if (op.has(1) && op.is_constant(1, 1)) return sum(abs(x), axes);
  if (op.has(1) && op.is_constant(1, HUGE_VAL)) return max(abs(x), axes);
  if (op.has(1) && op.is_constant(1, -HUGE_VAL)) return min(abs(x), axes);
  if (op.has(1) && op.is_constant(1, 0)) return sum(cast(unequal(x, 0), x.element()), axes);
  if (op.has(1) && !op.is_constant(1, 2) && count_over(x, axes) != 1)
    return ir::map("pow", {sum(ir::map("pow", {abs(x), op.real(1)}), axes), 1 / op.real(1)});
  // Eager does not square a lone element, which could overflow.
  return count_over(x, axes) == 1 ? sum(abs(x), axes) : sqrt(sum(x * x, axes));
}

/// The first position, counted in logical order, that holds `extreme` or NaN.
Value position_of(Value x, Value extreme, const Dims& axes) {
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

/// These take an empty list to mean no dims rather than all.
Dims listed_axes(const Op& op) {
  return op.has(1) && op.constant(1).isList() && op.constant(1).toListRef().empty() ? Dims() : op.axes(1);
}

Value with_mean(Op& op, Value spread_of_values) {
  op.set(1, mean(op.input(), op.axes(1)));
  return spread_of_values;
}

Value log_sum_exp(Op& op) {
  const Value x = op.input();
  const Dims axes = op.axes(1);
  const Value largest = max(x, axes);
  const Value shift = where(equal(abs(largest), HUGE_VAL), 0, largest);
  return log(sum(exp(x - spread(shift, x.shape(), axes)), axes)) + shift;
}

Value both_extremes(Op& op) {
  op.set(1, max(op.value(0), op.axes(1)));
  return min(op.value(0), op.axes(1));
}

Value trace(Op& op) {
  const Shape diagonal = {smaller(op.shape(0)[0], op.shape(0)[1])};
  return sum(view(op.input(), diagonal, ir::dims_map(Dims{0, 0})), Dims{0});
}

/// A sum of no terms is zero.
Value total(Op& op, const Dims& axes) {
  return ir::product(op.shape(0)) == 0 ? op.graph().constant(op.result_element(), 0) : sum(op.input(), axes);
}

constexpr Rule kRules[] = {
    {"nansum", [](Op& op) { return sum(where(is_nan(op.value(0)), 0, op.input()), op.axes(1)); }},
    {"prod", [](Op& op) { return prod(op.input(), all_axes(op)); }},
    {"prod.dim_int", [](Op& op) { return prod(op.input(), op.axes(1)); }},
    {"cumsum", [](Op& op) { return running_sum(op.input(), op.dim(1)); }},
    {"cumprod", [](Op& op) { return running_product(op.input(), op.dim(1)); }},
    {"count_nonzero count_nonzero.dim_IntList",
     [](Op& op) { return sum(cast(truths(op), Element::I64), op.axes(1)); }},
    {"logsumexp", log_sum_exp},
    {"trace", trace},
    {"aminmax", both_extremes},
    {"var_mean.correction", [](Op& op) { return with_mean(op, variance(op)); }, /*needs_constants=*/true},
    {"std_mean.correction", [](Op& op) { return with_mean(op, sqrt(variance(op))); },
     /*needs_constants=*/true},
    {"sum", [](Op& op) { return total(op, all_axes(op)); }},
    {"sum.dim_IntList", [](Op& op) { return total(op, op.axes(1)); }},
    {"mean", [](Op& op) { return mean(op.input(), all_axes(op)); }},
    {"mean.dim", [](Op& op) { return mean(op.input(), op.axes(1)); }},
    {"var.correction", variance, /*needs_constants=*/true},
    {"std.correction", [](Op& op) { return sqrt(variance(op)); }, /*needs_constants=*/true},
    {"linalg_vector_norm norm.Scalar norm.ScalarOpt_dim", [](Op& op) { return norm(op, 2); },
     /*needs_constants=*/true},
    {"max", [](Op& op) { return max(op.input(), all_axes(op)); }},
    {"min", [](Op& op) { return min(op.input(), all_axes(op)); }},
    {"amax", [](Op& op) { return max(op.input(), op.axes(1)); }},
    {"amin", [](Op& op) { return min(op.input(), op.axes(1)); }},
    {"max.dim", extreme_with_position<ir::max>},
    {"min.dim", extreme_with_position<ir::min>},
    {"argmax", arg_extreme<ir::max>},
    {"argmin", arg_extreme<ir::min>},
    {"any any.dim any.dims", [](Op& op) { return max(truths(op), listed_axes(op)); }},
    {"all all.dim all.dims", [](Op& op) { return min(truths(op), listed_axes(op)); }},
};

}  // namespace

Rules reduction_rules() { return kRules; }

}  // namespace braze::internal
