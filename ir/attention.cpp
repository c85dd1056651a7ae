#include "ir/builder_state.h"

namespace braze::ir {

std::vector<Value> attention(const AttentionInputs& inputs, std::span<const Value> plain) {
  Graph& graph = inputs.tensors.front().graph();
  Graph::State& state = graph.state();
  llvm::SmallVector<mlir::Value> operands;
  for (const Value& tensor : inputs.tensors) operands.push_back(unwrap(tensor));
  if (inputs.mask) operands.push_back(unwrap(inputs.mask));
  for (const Value& result : plain) operands.push_back(unwrap(result));
  auto op = AttentionOp::create(
      state.builder, state.origin, mlir::ValueRange(operands).take_back(plain.size()).getTypes(), operands,
      llvm::APFloat(inputs.scale), inputs.is_causal, static_cast<bool>(inputs.mask));
  std::vector<Value> results;
  for (const mlir::Value result : op.getResults()) results.push_back(wrap(graph, result));
  return results;
}

AttentionOp::Sizes AttentionOp::sizes() {
  const llvm::ArrayRef<Size> query = shape_of(operand(kQuery));
  const llvm::ArrayRef<Size> value = shape_of(operand(kValue));
  return {query[0], query[1], query[2], value[2], query[3], value[3]};
}

mlir::LogicalResult AttentionOp::verify() {
  const size_t inputs =
      getValues().size() - (llvm::isa<KernelOp>((*this)->getParentOp()) ? 0 : getNumResults());
  if ((getNumResults() != 2 && !is_backward()) || inputs != input_count())
    return emitOpError("needs the operands and results of a forward or a backward pass");
  const mlir::Type element = element_of(operand(kQuery));
  const auto is_like = [&](mlir::Value value, const Shape& shape) {
    return value.getType() == tensor_type(shape, element);
  };
  if (!element.isFloat() || llvm::any_of(getValues().take_front(3), [](auto x) { return rank_of(x) != 4; }))
    return emitOpError("needs a query, a key and a value of four dims of floats");
  const auto [batch, heads, queries, keys, features, mixed] = sizes();
  const Size key_heads = shape_of(operand(kKey))[1];
  const Size parts = inputs == getValues().size() && is_backward() && rank_of(getResult(1)) == 4
                         ? shape_of(getResult(1))[1]
                         : key_heads;
  const Shape output = {batch, heads, queries, mixed};
  const Shape rows = {batch, heads, queries};
  std::vector<Shape> shapes = {
      {batch, heads, queries, features}, {batch, key_heads, keys, features}, {batch, key_heads, keys, mixed}};
  if (is_backward()) shapes.insert(shapes.end(), {output, rows, rows});
  if (getMasked()) shapes.push_back({batch, heads, queries, keys});
  const std::vector<Shape> results =
      is_backward()
          ? std::vector<Shape>{shapes[kQuery], {batch, parts, keys, features}, {batch, parts, keys, mixed}}
          : std::vector<Shape>{output, rows};
  if (inputs != getValues().size()) llvm::append_range(shapes, results);
  if (!llvm::equal(getValues(), shapes, is_like) || !llvm::equal(getResults(), results, is_like) ||
      key_heads == 0 || heads.current() % key_heads.current() != 0 ||
      parts.current() % key_heads.current() != 0)
    return emitOpError("has operands or results of mismatched types");
  if (!features.is_constant() || !mixed.is_constant() ||
      larger(features, mixed).pinned() * bytes_of(element) > most_attention_bytes(is_backward()))
    return emitOpError("has too many features");
  return mlir::success();
}

}  // namespace braze::ir
