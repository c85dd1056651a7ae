#include "passes/layout/copies.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Value;

void write_zeros(mlir::OpBuilder& builder, Value buffer, const Shape& shape, Size offset,
                 const Shape& strides) {
  if (product(shape) == 0) return;
  const Value zeros =
      create_constant(builder, buffer.getLoc(), shape, number_attribute(element_of(buffer), 0));
  WriteOp::create(builder, buffer.getLoc(), zeros, buffer, offset, strides);
}

Value read_all(mlir::OpBuilder& builder, Value buffer, const Shape& shape, const Shape& strides) {
  return ReadOp::create(builder, buffer.getLoc(), tensor_type(shape, element_of(buffer)), buffer, 0, strides);
}

/// At least both. It exceeds `size` by a constant if it can, so that a border is there in every call or in
/// none.
Size room_for(Size size, Size needed) {
  constexpr int64_t kWidestSpareBorder = 16;
  for (int64_t border = 0; border <= kWidestSpareBorder; ++border) {
    if (is_surely_at_most(needed, size + border)) return size + border;
  }
  return larger(size, needed);
}

}  // namespace

bool Arrangement::operator<(const Arrangement& other) const {
  const auto key = [](const Arrangement& a) {
    return std::tuple(a.order, as_words(a.shape).vec(), as_words(a.before).vec());
  };
  return key(*this) < key(other);
}

Arrangement arrange(ViewOp operand, Ints inner, bool pads) {
  const IndexMap map = map_of(operand);
  Arrangement result{sequence(std::ssize(map)), shape_of(operand.getSource()).vec(), Shape(map.size())};
  for (const int64_t loop : inner) {
    for (int64_t dim = 0; dim < std::ssize(map); ++dim) {
      if (map[dim].depends_on(loop)) move_inward(result.order, dim);
    }
  }
  for (size_t dim = 0; pads && dim < map.size(); ++dim) {
    const Interval range = map[dim].range(shape_of(operand));
    result.before[dim] = larger(0, -range.low);
    result.shape[dim] = result.before[dim] + room_for(result.shape[dim], range.high + 1);
  }
  return result;
}

Value store_arranged(mlir::OpBuilder& builder, Value source, const Arrangement& arrangement) {
  const auto& [order, shape, before] = arrangement;
  const Shape strides = dense_strides(shape, order);
  const Value buffer = create_alloc(builder, source.getLoc(), element_of(source), product(shape));
  const Size offset = std::inner_product(before.begin(), before.end(), strides.begin(), Size());
  WriteOp::create(builder, source.getLoc(), source, buffer, offset, strides);
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    Shape border = shape;
    border[dim] = before[dim];
    write_zeros(builder, buffer, border, 0, strides);
    const Size end = before[dim] + shape_of(source)[dim];
    border[dim] = shape[dim] - end;
    write_zeros(builder, buffer, border, end * strides[dim], strides);
  }
  return read_all(builder, buffer, shape, strides);
}

const Copies::value_type& share_arranged(mlir::OpBuilder& builder, Copies& copies, Value source,
                                         const Arrangement& arrangement) {
  const auto serves = [&](const Arrangement& other) {
    return other.order == arrangement.order && llvm::all_of(other.order, [&](int64_t dim) {
             return is_surely_at_most(arrangement.before[dim], other.before[dim]) &&
                    is_surely_at_most(arrangement.shape[dim] - arrangement.before[dim],
                                      other.shape[dim] - other.before[dim]);
           });
  };
  void* const name = source.getAsOpaquePointer();
  for (auto copy = copies.lower_bound({name, {}}); copy != copies.end() && copy->first.first == name;
       ++copy) {
    if (serves(copy->first.second)) return *copy;
  }
  return *copies.emplace(Copies::key_type(name, arrangement), store_arranged(builder, source, arrangement))
              .first;
}

Value view_arranged(mlir::OpBuilder& builder, ViewOp operand, Value copy, const Arrangement& arrangement) {
  if (copy.getType() == operand.getSource().getType()) {
    mlir::Operation* view = builder.clone(*operand);
    view->setOperand(0, copy);
    return view->getResult(0);
  }
  IndexMap map = map_of(operand);
  for (auto [index, before] : llvm::zip(map, arrangement.before)) index = index + before;
  return create_view(builder, copy, shape_of(operand), map);
}

Value view_past_loops(mlir::OpBuilder& builder, Value operand, const Shape& shape, const IndexMap& map) {
  auto view = operand.getDefiningOp<ViewOp>();
  const std::optional<IndexMap> composed = view && is_strided(view) && !are_constant(shape_of(view))
                                               ? substitute(map_of(view), map)
                                               : std::nullopt;
  return composed ? view_past_loops(builder, view.getSource(), shape, *composed)
                  : create_view(builder, operand, shape, map);
}

Value pack(mlir::OpBuilder& builder, mlir::Location location, Value operand, int64_t column_dim,
           int64_t columns, int64_t first_term) {
  const llvm::ArrayRef<Size> loops = shape_of(operand);
  const Access access = access_of(operand);
  const Size width = loops[column_dim];
  const Index panel = floor_div(width == columns ? Index() : Index::dim(column_dim), columns);

  Shape shape;
  IndexMap to_packed;
  IndexMap from_packed(loops.size());
  const auto add_dims = [&](int64_t first, int64_t end) {
    for (int64_t dim = first; dim < end; ++dim) {
      if (dim == column_dim || !access.depends_on(dim)) continue;
      from_packed[dim] = Index::dim(std::ssize(shape));
      shape.push_back(loops[dim]);
      to_packed.push_back(Index::dim(dim));
    }
  };
  add_dims(0, first_term);
  const int64_t panel_dim = std::ssize(shape);
  shape.push_back(ceil_div(width, columns));
  to_packed.push_back(panel);
  add_dims(first_term, std::ssize(loops));
  from_packed[column_dim] = Index::dim(panel_dim) * columns + Index::dim(std::ssize(shape));
  shape.emplace_back(columns);
  to_packed.push_back(Index::dim(column_dim) - panel * columns);

  const Shape strides = dense_strides(shape);
  const Value buffer = create_alloc(builder, location, element_of(operand), product(shape));
  Shape part = shape;
  part[panel_dim] = width / columns;
  WriteOp::create(builder, location, view_past_loops(builder, operand, part, from_packed), buffer, 0,
                  strides);
  // With a symbolic width, either write may have no elements.
  if (const Size rest = width % columns; rest != 0) {
    const Size offset = part[panel_dim] * strides[panel_dim];
    from_packed[column_dim] = from_packed[column_dim] + (width - rest);
    part[panel_dim] = 1;
    part.back() = rest;
    WriteOp::create(builder, location, view_past_loops(builder, operand, part, from_packed), buffer, offset,
                    strides);
  }
  return create_view(builder, read_all(builder, buffer, shape, strides), loops, to_packed);
}

void mark_prepared(Value copy) {
  behind_views(copy).getDefiningOp<ReadOp>().getBuffer().getDefiningOp<AllocOp>().setPrepared(true);
}

}  // namespace braze::passes
