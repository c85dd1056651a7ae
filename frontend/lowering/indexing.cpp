#include "frontend/lowering/indexing.h"

namespace braze::internal {

ir::Indexing selecting(const Shape& shape, int64_t dim, Value index) {
  ir::Indexing indexing{.loops = index.shape(), .indices = {{dim, index}}};
  indexing.loops.insert(indexing.loops.begin(), shape.begin(), shape.begin() + dim);
  indexing.loops.insert(indexing.loops.end(), shape.begin() + dim + 1, shape.end());
  for (int64_t d = 0; d < std::ssize(shape); ++d)
    indexing.coordinates.push_back(d == dim ? Index() : Index::dim(d < dim ? d : d + index.rank() - 1));
  for (int64_t d = 0; d < index.rank(); ++d) indexing.index_position.push_back(Index::dim(dim + d));
  return indexing;
}

ir::Indexing pointing(int64_t dim, Value index) {
  const IndexMap all = ir::identity_map(index.rank());
  ir::Indexing indexing{index.shape(), all, {{dim, index}}, all};
  indexing.coordinates[dim] = 0;
  return indexing;
}

namespace {

using ir::Indexing;

// A scatter that makes a new value copies its target twice.
constexpr int64_t kSmallPart = 8;
constexpr int64_t kMaxCopiedElements = 1 << 16;

void raise_index_error(bool valid) { TORCH_CHECK_INDEX(valid, "index out of range in self"); }
void raise_runtime_error(bool valid) { TORCH_CHECK(valid, "an index is out of bounds for its dimension"); }

Value with_dims(Value x) { return x.rank() == 0 ? with_unit_dims(x, Shape{1}) : x; }

Value checked(Op& op, Value index, Size limit, Check raise, bool wraps = false, size_t item = 0) {
  require(index.element() == Element::I64 || index.element() == Element::I32, "it takes a mask");
  index = cast(index, Element::I64);

  if (!op.indices_checked(item)) op.check((index < (wraps ? -limit : Size())) | (index >= limit), raise);
  return wraps ? where(index < 0, index + limit, index) : index;
}

Value scatter_into_self(Op& op, Value updates, const Indexing& indexing, bool adds) {
  const Value target = with_dims(op.value(0));
  const int64_t size = ir::product(target.shape()).hint();
  if (op.is_in_place() && size > kSmallPart * ir::product(indexing.loops).hint()) {
    const bool sums_narrow = adds && op.result_element() != target.element();
    if (!op.is_on_gpu() && !sums_narrow && ir::nested_dims(op.result().sizes, op.result().placement)) {
      op.then(scatter_in_place(target, updates, indexing, adds));
      return {};
    }
    require(size <= kMaxCopiedElements, "it updates a small part of a large tensor in place");
  }
  return scatter(target, updates, indexing, adds);
}

/// For ops whose arguments start with: self, dim, index.
Indexing selecting_slices(Op& op, Check raise, bool wraps = false) {
  const Shape shape = with_dims(op.value(0)).shape();
  return selecting(shape, op.dim(1), with_dims(checked(op, op.value(2), shape[op.dim(1)], raise, wraps)));
}

Indexing pointing_at_elements(Op& op) {
  const Shape shape = with_dims(op.value(0)).shape();
  return pointing(op.dim(1), with_dims(checked(op, op.value(2), shape[op.dim(1)], raise_runtime_error)));
}

Value scatter_elements(Op& op, bool adds) {
  const Indexing indexing = pointing_at_elements(op);
  Value updates = op.as_result(3);
  // The source may be larger than the indices.
  if (updates.rank() > 0) updates = view(updates, indexing.loops, ir::identity_map(updates.rank()));
  return scatter_into_self(op, updates, indexing, adds);
}

Value select_slices(Op& op) {
  // LibTorch has a path of its own for dim 1.
  return gather(with_dims(op.value(0)),
                selecting_slices(op, op.dim(1) == 1 ? raise_runtime_error : raise_index_error));
}

Value scatter_slices(Op& op, bool adds) {
  // LibTorch hands these cases to scatter_add, and so raises its kind of error.
  const int64_t rank = std::ssize(op.shape(0));
  const bool as_scatter = adds && rank > 1 && (op.dim(1) == 0 || op.dim(1) == rank - 1) &&
                          op.is_constant(4, 1) && op.value(2).element() == Element::I64;
  const Indexing indexing = selecting_slices(op, as_scatter ? raise_runtime_error : raise_index_error);
  Value updates = with_unit_dims(op.value(3), indexing.loops);
  if (adds && !op.is_constant(4, 1)) updates = updates * op.as_result(4);
  return scatter_into_self(op, updates, indexing, adds);
}

/// NumPy's rule: the dims of the indices stand where the indexed dims did if those are adjacent, or else
/// first.
Indexing advanced(Op& op) {
  const Shape& shape = op.shape(0);
  Indexing indexing;
  Value all;
  const std::vector<TensorRef> given = op.tensors(1);
  for (size_t dim = 0; dim < given.size(); ++dim) {
    if (given[dim].slot == TensorRef::kUndefined) continue;
    require(given[dim].dtype != c10::kByte, "it takes a mask");
    const Value index = checked(op, op.read(given[dim]), shape[dim], raise_index_error, /*wraps=*/true, dim);
    indexing.indices.emplace_back(dim, index);
    all = all ? all + index : index;
  }
  require(static_cast<bool>(all), "it takes no index");
  const int64_t first = indexing.indices.front().first;
  const bool adjacent = indexing.indices.back().first - first + 1 == std::ssize(indexing.indices);
  for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
    if (dim == (adjacent ? first : 0)) {
      for (const Size size : all.shape()) {
        indexing.index_position.push_back(Index::dim(std::ssize(indexing.loops)));
        indexing.loops.push_back(size);
      }
    }
    const bool is_indexed = dim < std::ssize(given) && given[dim].slot != TensorRef::kUndefined;
    indexing.coordinates.push_back(is_indexed ? Index() : Index::dim(std::ssize(indexing.loops)));
    if (!is_indexed) indexing.loops.push_back(shape[dim]);
  }
  return indexing;
}

/// `x[:, mask] = number`, where the mask's dims start at `first`.
Value put_where_masked(Op& op, const TensorRef& mask, int64_t first) {
  const Shape& shape = op.shape(0);
  Dims dims = ir::sequence(first + std::ssize(mask.sizes));
  dims.erase(dims.begin(), dims.begin() + first);
  const bool fits = first + std::ssize(dims) <= std::ssize(shape) &&
                    std::equal(mask.sizes.begin(), mask.sizes.end(), shape.begin() + first);
  require(fits && !op.flag(3) && op.shape(2).empty(), "it takes a mask");
  return where(view(op.read(mask), shape, ir::dims_map(dims)), op.value(2), op.value(0));
}

Value index_put(Op& op) {
  const std::vector<TensorRef> given = op.tensors(1);
  const auto first =
      std::ranges::find_if(given, [](const TensorRef& index) { return index.slot != TensorRef::kUndefined; });
  if (given.end() - first == 1 && first->dtype == c10::kBool)
    return put_where_masked(op, *first, first - given.begin());

  const Indexing indexing = advanced(op);
  const Value updates = op.value(2);
  require(updates.rank() <= std::ssize(indexing.loops) && (!indexing.loops.empty() || !op.flag(3)),
          "its values have unusual dims");
  return scatter_into_self(op, updates, indexing, op.flag(3));
}

Value embedding(Op& op) {
  const Shape& table = op.shape(0);
  return gather(op.value(0), selecting(table, 0, checked(op, op.value(1), table[0], raise_index_error)));
}

Value embedding_backward(Op& op) {
  require(!op.flag(4), "it scales by frequency");
  const Shape& table = op.result().sizes;
  const Value index = cast(op.value(1), Element::I64);
  const Indexing indexing = selecting(table, 0, index);
  // Eager passes over an index that is out of range, as it does over the padding.
  const Value counts = unequal(index, op.value(3)) & (index >= 0) & (index < table[0]);
  const Value gradient = reshape(op.value(0), indexing.loops);
  const Value updates = where(view(counts, indexing.loops, indexing.index_position), gradient, 0);
  // A GPU's scatter takes the updates of one row in turn, which is slow for a table of token types.
  constexpr int64_t kFewRows = 8;
  if (!op.is_on_gpu() || table[0].hint() > kFewRows)
    return scatter(op.graph().constant(gradient.element(), 0, table), updates, indexing, /*adds=*/true);
  Shape by_row = indexing.loops;
  by_row.insert(by_row.begin(), table[0]);
  const Value is_its_row = equal(view(index, indexing.loops, indexing.index_position),
                                 op.graph().iota(Element::I64, by_row, Index::dim(0)));
  Dims axes = ir::sequence(index.rank() + 1);
  axes.erase(axes.begin());
  return sum(where(is_its_row, updates, 0), axes);
}

Value take(Op& op) {
  const Shape flat = {ir::product(op.shape(0))};
  const Value index = checked(op, op.value(1), flat[0], raise_index_error, /*wraps=*/true);
  return gather(reshape(op.value(0), flat), selecting(flat, 0, index));
}

// clang-format off
constexpr Rule kRules[] = {
    {"embedding", embedding},
    {"embedding_dense_backward", embedding_backward},
    {"index_select", select_slices},
    {"gather", [](Op& op) { return gather(with_dims(op.value(0)), pointing_at_elements(op)); }},
    {"index.Tensor _unsafe_index.Tensor", [](Op& op) { return gather(op.value(0), advanced(op)); }},
    {"take", take},
    {"scatter.src scatter.value", [](Op& op) { return scatter_elements(op, false); }},
    {"scatter_add", [](Op& op) { return scatter_elements(op, true); }},
    {"index_copy", [](Op& op) { return scatter_slices(op, false); }},
    {"index_add", [](Op& op) { return scatter_slices(op, true); }},
    {"index_fill.int_Scalar index_fill.int_Tensor",
     [](Op& op) { return scatter_into_self(op, op.as_result(3), selecting_slices(op, raise_index_error, true), false); }},
    {"index_put _index_put_impl", index_put},
};
// clang-format on

}  // namespace

Rules indexing_rules() { return kRules; }

}  // namespace braze::internal
