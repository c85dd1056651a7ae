// Gathers, scatters and running sums. Each is a kernel of its own, between buffers.
#include <stdexcept>

#include "ir/builder_state.h"

namespace braze::ir {
namespace {

struct Stored {
  Buffer buffer;
  Linear placement;
};

Stored allocate(Graph& graph, std::optional<Element> element, const Shape& shape) {
  return {graph.temporary({.element = element, .size = product(shape)}), {0, dense_strides(shape)}};
}

Stored copy_of(Value value) {
  const Stored copy = allocate(value.graph(), value.element(), value.shape());
  value.graph().write(value, copy.buffer, copy.placement);
  return copy;
}

/// A table of embeddings is used where it lies.
Stored in_memory(Value value) {
  const auto& reads = value.graph().state().reads;
  const auto read = reads.find(value.handle());
  return read != reads.end() ? Stored{read->second.first, read->second.second} : copy_of(value);
}

Stored seen_through(const Stored& stored, const IndexMap& map) {
  const std::optional<Index> address = substitute(Index(stored.placement), map);
  if (!address || !address->is_linear()) throw std::invalid_argument("its coordinates are not linear");
  return {stored.buffer, address->linear};
}

/// What the indices add to the addresses of a tensor with this placement.
Stored offsets_into(const Linear& placement, const Shape& shape, const Indexing& indexing) {
  Value offsets;
  for (const auto& [dim, index] : indexing.indices) {
    // The move runs before any check of the indices can stop the program.
    const Value inside = minimum(maximum(cast(index, Element::I64), 0), shape[dim] - 1);
    const Value offset = inside * inside.graph().number(Element::I64, placement.step(dim));
    offsets = offsets ? offsets + offset : offset;
  }
  return seen_through(copy_of(offsets), indexing.index_position);
}

void add_move(Graph& graph, MoveKind kind, const Shape& sizes, const Stored& source, const Stored& target,
              const std::optional<Stored>& offsets) {
  Graph::State& state = graph.state();
  llvm::SmallVector<mlir::Value> buffers = {unwrap(source.buffer), unwrap(target.buffer)};
  if (offsets) buffers.push_back(unwrap(offsets->buffer));
  mlir::Block& body = *create_kernel(state.builder, state.origin, buffers).getBody();
  auto inside = mlir::OpBuilder::atBlockBegin(&body);
  const auto listed = [&](const Linear& placement) {
    Shape numbers = {placement.offset};
    for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) numbers.push_back(placement.step(dim));
    return numbers;
  };
  MoveOp::create(inside, state.origin, kind, sizes, body.getArgument(0), listed(source.placement),
                 body.getArgument(1), listed(target.placement), offsets ? body.getArgument(2) : nullptr,
                 offsets ? to_attribute(inside, listed(offsets->placement)) : nullptr);
}

std::function<void()> plan_scatter(Value target, const Stored& stored, Value updates,
                                   const Indexing& indexing, bool adds) {
  if (updates.element() != target.element() || (adds && target.element() == Element::Bool))
    throw std::invalid_argument("it is not generated for this type");
  Graph& graph = target.graph();
  const Stored offsets = offsets_into(stored.placement, target.shape(), indexing);
  // Updates broadcast as the operands of a map do.
  const Shape shape = updates.shape();
  Stored source = allocate(graph, stored.buffer.element, shape);
  graph.write(updates, source.buffer, source.placement);
  for (size_t dim = 0; dim < shape.size(); ++dim) source.placement.steps[dim] *= shape[dim] == 1 ? 0 : 1;
  source.placement.steps.insert(source.placement.steps.begin(), indexing.loops.size() - shape.size(), 0);
  return [&graph, adds, loops = indexing.loops, source, places = seen_through(stored, indexing.coordinates),
          offsets] {
    add_move(graph, adds ? MoveKind::Scatter_Add : MoveKind::Scatter, loops, source, places, offsets);
  };
}

Value run_along(MoveKind kind, Value input, int64_t axis) {
  if (input.element() == Element::Bool) throw std::invalid_argument("it is not generated for this type");
  const Shape shape = input.shape();
  if (shape.empty()) return input;
  Dims order = sequence(input.rank());
  move_inward(order, axis);
  IndexMap map(order.size());
  for (int64_t dim = 0; dim < input.rank(); ++dim) map[order[dim]] = Index::dim(dim);
  const Stored source = copy_of(input);
  const Stored target = allocate(input.graph(), input.element(), shape);
  add_move(input.graph(), kind, select(shape, order), seen_through(source, map), seen_through(target, map),
           std::nullopt);
  return input.graph().read(target.buffer, shape, target.placement);
}

}  // namespace

Value running_sum(Value input, int64_t axis) { return run_along(MoveKind::Running_Sum, input, axis); }
Value running_product(Value input, int64_t axis) { return run_along(MoveKind::Running_Product, input, axis); }

Value gather(Value source, const Indexing& indexing) {
  Graph& graph = source.graph();
  const Stored table = in_memory(source);
  const Stored offsets = offsets_into(table.placement, source.shape(), indexing);
  const Stored target = allocate(graph, table.buffer.element, indexing.loops);
  add_move(graph, MoveKind::Gather, indexing.loops, seen_through(table, indexing.coordinates), target,
           offsets);
  return graph.read(target.buffer, indexing.loops, target.placement);
}

Value scatter(Value target, Value updates, const Indexing& indexing, bool adds) {
  const Stored result = copy_of(target);
  plan_scatter(target, result, updates, indexing, adds)();
  return target.graph().read(result.buffer, target.shape(), result.placement);
}

std::function<void()> scatter_in_place(Value target, Value updates, const Indexing& indexing, bool adds) {
  return plan_scatter(target, in_memory(target), updates, indexing, adds);
}

}  // namespace braze::ir
