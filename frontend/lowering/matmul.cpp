#include "frontend/lowering/op.h"

namespace braze::internal {
namespace {

/// [batch..., m, k] times [batch..., k, n], over the loops (batch..., m, n, k).
Value matmul(Value a, Value b) {
  const int64_t m = a.rank() - 2;
  const int64_t n = m + 1;
  const int64_t k = m + 2;
  Shape loops = a.shape();
  loops.insert(loops.begin() + n, b.shape().back());
  const auto batch_then = [&](int64_t first, int64_t second) {
    Shape dims = ir::sequence(m);
    dims.insert(dims.end(), {first, second});
    return ir::dims_map(dims);
  };
  return contract(view(a, loops, batch_then(m, k)), view(b, loops, batch_then(k, n)),
                  {.result_rank = k, .rhs_channel = n, .lhs_channel = m});
}

/// [..., k] times [k]
Value times_vector(Value a, Value b) { return sum(a * b, Shape{a.rank() - 1}); }

/// beta * self + alpha * product. A term whose factor is zero is not read, so its NaNs stay out.
Value accumulate(Op& op, Value product) {
  require(!op.is_constant(4, 0), "its alpha is zero");
  const Element element = product.element();
  if (!op.is_constant(4, 1)) product = product * op.value(4, element);
  if (op.is_constant(3, 0)) return product;
  return product + (op.is_constant(3, 1) ? op.value(0) : op.value(0) * op.value(3, element));
}

constexpr Rule kRules[] = {
    {"mm bmm", [](Op& op) { return matmul(op.value(0), op.value(1)); }},
    {"addmm baddbmm", [](Op& op) { return accumulate(op, matmul(op.value(1), op.value(2))); },
     /*needs_constants=*/true},
    {"mv dot", [](Op& op) { return times_vector(op.value(0), op.value(1)); }},
    {"addmv", [](Op& op) { return accumulate(op, times_vector(op.value(1), op.value(2))); },
     /*needs_constants=*/true},
};

}  // namespace

Rules matmul_rules() { return kRules; }

}  // namespace braze::internal
