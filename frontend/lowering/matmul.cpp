#include "frontend/lowering/matmul.h"

#include "frontend/lowering/activations.h"

namespace braze::internal {

Value matmul(Value a, Value b, bool is_exact) {
  const int64_t m = a.rank() - 2;
  const int64_t n = m + 1;
  const int64_t k = m + 2;
  Shape loops = a.shape();
  loops.insert(loops.begin() + n, b.shape().back());
  const auto batch_then = [&](const Value& operand, int64_t first, int64_t second) {
    IndexMap map;
    for (int64_t dim = 0; dim < m; ++dim)
      map.push_back(operand.shape()[dim] == 1 && loops[dim] != 1 ? Index() : Index::dim(dim));
    map.insert(map.end(), {Index::dim(first), Index::dim(second)});
    return view(operand, loops, map);
  };
  if (!is_float(a.element())) return sum(batch_then(a, m, k) * batch_then(b, k, n), Dims{k});
  return contract(batch_then(a, m, k), batch_then(b, k, n),
                  {.result_rank = k, .rhs_channel = n, .lhs_channel = m, .is_exact = is_exact});
}

Value transposed(Value x) {
  Dims order = ir::sequence(x.rank());
  ir::move_inward(order, x.rank() - 2);
  return permuted(x, order);
}

namespace {

/// Of the argument at `first` and the next, which may have no terms to sum.
Value product_of(Op& op, size_t first) {
  if (op.shape(first).back() == 0) return op.graph().constant(op.result_element(), 0);
  return matmul(op.value(first), op.value(first + 1));
}

/// [..., k] times [k]
Value times_vector(Value a, Value b) { return sum(a * b, Dims{a.rank() - 1}); }

/// beta * self + alpha * product. A term whose factor is zero is not read, so its NaNs stay out.
Value accumulate(Op& op, Value product) {
  require(!op.is_constant(4, 0), "its alpha is zero");
  const Element element = product.element();
  if (!op.is_constant(4, 1)) product = product * op.value(4, element);
  if (op.is_constant(3, 0)) return product;
  return product + (op.is_constant(3, 1) ? op.value(0) : op.value(0) * op.value(3, element));
}

Value with_activation(Op& op) {
  const Value x = cast(accumulate(op, matmul(op.value(1), op.value(2))), op.result_element());
  if (!op.flag(5)) return relu(x);
  return op.is_on_gpu() ? approximate_gelu(x) : exact_gelu(x);
}

Value outer_product(Op& op) {
  const Shape& shape = op.result().sizes;
  require(op.promoted({1, 2}) == op.promoted({0}) && op.result_element() != Element::Bool,
          "it is not generated for these types");
  return accumulate(op, spread(op.as_result(1), shape, Dims{1}) * spread(op.as_result(2), shape, Dims{0}));
}

Value cross_product(Op& op) {
  const Shape& shape = op.result().sizes;
  const int64_t dim = c10::maybe_wrap_dim(op.integer(2), std::ssize(shape));
  const auto shifted = [&](size_t position, int64_t by) {
    IndexMap map = ir::identity_map(std::ssize(shape));
    map[dim] = modulo(map[dim] + by, 3);
    return view(broadcast(op.value(position), shape), shape, map);
  };
  return shifted(0, 1) * shifted(1, 2) - shifted(0, 2) * shifted(1, 1);
}

constexpr Rule kRules[] = {
    {"_addmm_activation", with_activation, /*needs_constants=*/true},
    {"addbmm", [](Op& op) { return accumulate(op, sum(matmul(op.value(1), op.value(2)), Dims{0})); },
     /*needs_constants=*/true},
    {"addr", outer_product, /*needs_constants=*/true},
    {"linalg_cross", cross_product},
    {"mm bmm", [](Op& op) { return product_of(op, 0); }},
    {"addmm baddbmm", [](Op& op) { return accumulate(op, product_of(op, 1)); },
     /*needs_constants=*/true},
    {"mv dot vdot", [](Op& op) { return times_vector(op.value(0), op.value(1)); }},
    {"addmv", [](Op& op) { return accumulate(op, times_vector(op.value(1), op.value(2))); },
     /*needs_constants=*/true},
};

}  // namespace

Rules matmul_rules() { return kRules; }

}  // namespace braze::internal
