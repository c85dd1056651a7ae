#include "ir/marks.h"

#include "ir/access.h"
#include "ir/builder_state.h"

namespace braze::ir {

void set_mark(mlir::Operation* op, const Mark& mark) {
  Shape words = {mark.name, std::ssize(mark.shape)};
  llvm::append_range(words, mark.shape);
  words.push_back(mark.view.offset);
  llvm::append_range(words, mark.view.steps);
  op->setAttr(kMarkAttribute, to_attribute(mlir::Builder(op), words));
}

std::optional<Mark> mark_of(mlir::Operation* op) {
  const auto attribute = op->getAttrOfType<mlir::DenseI64ArrayAttr>(kMarkAttribute);
  if (!attribute) return std::nullopt;
  const llvm::ArrayRef<Size> words = as_sizes(attribute);
  const int64_t rank = words[1].word();
  return Mark{words[0].word(), words.slice(2, rank).vec(), to_linear(words.drop_front(2 + rank))};
}

void Graph::mark_last_write(int64_t name) {
  const mlir::Value value = llvm::cast<WriteOp>(*std::prev(state_->builder.getInsertionPoint())).getValue();
  const mlir::Value source = behind_views(value);
  mlir::Operation* op = source.getDefiningOp();
  if (!llvm::isa<MapOp, ReduceOp, ContractOp, AttentionOp>(op) || source != op->getResult(0) ||
      op->hasAttr(kMarkAttribute) || !can_resolve(value))
    return;
  // No pass has chosen an order for it yet.
  if (const Access access = access_of(value); access.is_strided())
    set_mark(op, {name, shape_of(source).vec(), access.address.linear});
}

}  // namespace braze::ir
