// attention(q, k, v, plain results) -> kernel { attention(q, k, v) } on a CPU, and the plain results on a
// GPU.
#include "ir/access.h"
#include "ir/marks.h"
#include "passes/passes.h"
#include "passes/tile_model.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Value;

/// A backward task owns the gradients of one head's keys. Few heads are split into parts, which are added up.
int64_t parts_for(AttentionOp op, const Target& target) {
  const AttentionOp::Sizes sizes = op.sizes();
  const int64_t heads = (sizes.batch * shape_of(op.operand(AttentionOp::kKey))[1]).hint();
  const int64_t most =
      (sizes.batch * sizes.heads).hint() / heads * ceil_div(sizes.queries.hint(), kAttentionBlock);
  int64_t parts = 1;
  while (parts < most && !target.is_balanced(heads * parts)) ++parts;
  return parts;
}

/// Whether nothing has changed what the read saw, by the time of `op`.
bool is_current(ReadOp read, mlir::Operation* op) {
  return llvm::none_of(read.getBuffer().getUses(), [&](mlir::OpOperand& use) {
    mlir::Operation* user = use.getOwner();
    return !llvm::isa<ReadOp>(user) && read->isBeforeInBlock(user) && user->isBeforeInBlock(op);
  });
}

class Fuser {
 public:
  Fuser(AttentionOp op, const Target& target)
      : op_(op), builder_(op), parts_(op.is_backward() ? parts_for(op, target) : 1) {}

  void fuse() {
    std::vector<Place> places;
    for (const Value input : op_.inputs()) places.push_back(place_of_input(input));
    llvm::SmallVector<mlir::Type> types;
    for (const mlir::OpResult result : op_.getResults()) {
      Shape shape = shape_of(result).vec();
      if (result.getResultNumber() > 0) shape[1] *= parts_;
      types.push_back(tensor_type(shape, element_of(result)));
      places.push_back(place_of_result(result, shape));
    }
    add_kernel(places, types);
    for (auto [result, type, place] :
         llvm::zip(op_.getResults(), types, llvm::ArrayRef(places).take_back(types.size()))) {
      const Value value = read(builder_, type, place.buffer, place);
      if (result == op_.getResult(0)) pass_mark(op_, value.getDefiningOp());
      result.replaceAllUsesWith(type == result.getType() ? value : sum_of_parts(value, shape_of(result)));
    }
    op_.erase();
  }

 private:
  Value read(mlir::OpBuilder& builder, mlir::Type type, Value buffer, const Place& place) const {
    return ReadOp::create(builder, op_->getLoc(), type, buffer, place.placement.offset,
                          place.placement.steps);
  }

  /// The query, the key and the value are often parts of one projection, which is stored once.
  Place place_of_input(Value input) {
    if (is_uniform(input)) {
      const Value number = create_view(builder_, input, {}, IndexMap(rank_of(input)));
      return {materialize(builder_, number, {}).getBuffer(), {0, Shape(rank_of(input))}};
    }
    if (!can_resolve(input) || !access_of(input).is_strided())
      input = materialize(builder_, input, sequence(rank_of(input)));
    Access access = access_of(input);
    Linear& placement = access.address.linear;
    placement.steps.resize(rank_of(input));
    auto source = access.source.getDefiningOp<ReadOp>();
    if (source && is_current(source, op_)) return {source.getBuffer(), placement};
    if (source) return place_of_input(materialize(builder_, input, sequence(rank_of(input))));
    Value& buffer = stored_[access.source];
    if (!buffer) buffer = materialize(builder_, access.source, sequence(rank_of(access.source))).getBuffer();
    return {buffer, placement};
  }

  /// A temporary that the result would be the first to be copied to, or else a new one.
  Place place_of_result(Value result, const Shape& shape) {
    for (mlir::Operation* user : result.getUsers()) {
      auto write = llvm::dyn_cast<WriteOp>(user);
      auto alloc = write ? write.getBuffer().getDefiningOp<AllocOp>() : nullptr;
      if (!alloc || shape != shape_of(result).vec() ||
          llvm::any_of(alloc->getUsers(),
                       [&](mlir::Operation* other) { return other->isBeforeInBlock(write); }) ||
          !taken_.insert(alloc).second)
        continue;
      if (op_->isBeforeInBlock(alloc)) alloc->moveBefore(op_);
      Place place{alloc, placement_of(write)};
      write.erase();
      return place;
    }
    // The heads go next to the features, where the next layer wants them.
    const Dims order = shape.size() == 4 ? Dims{0, 2, 1, 3} : Dims{0, 1, 2};
    return {create_alloc(builder_, op_.getLoc(), element_of(result), product(shape)),
            {0, dense_strides(shape, order)}};
  }

  void add_kernel(const std::vector<Place>& places, mlir::TypeRange types) {
    const auto buffers = llvm::map_to_vector(places, [](const Place& place) { return place.buffer; });
    mlir::Block& body = *create_kernel(builder_, op_.getLoc(), buffers).getBody();
    auto inside = mlir::OpBuilder::atBlockBegin(&body);
    llvm::SmallVector<Value> inputs;
    for (const auto [input, buffer, place] : llvm::zip(op_.inputs(), body.getArguments(), places))
      inputs.push_back(read(inside, input.getType(), buffer, place));
    auto fused = AttentionOp::create(inside, op_.getLoc(), types, inputs, op_.getScale(), op_.getCausal(),
                                     op_.getMasked());
    for (const mlir::OpResult result : fused.getResults()) {
      const size_t position = inputs.size() + result.getResultNumber();
      const Linear& placement = places[position].placement;
      WriteOp::create(inside, op_.getLoc(), result, body.getArgument(position), placement.offset,
                      placement.steps);
    }
  }

  Value sum_of_parts(Value parts, llvm::ArrayRef<Size> shape) {
    Shape split = shape.vec();
    split.emplace_back(parts_);
    IndexMap map = identity_map(4);
    map[1] = Index::dim(1) * parts_ + Index::dim(4);
    return create_reduce(builder_, op_.getLoc(), ReduceKind::Sum, create_view(builder_, parts, split, map),
                         Dims{4});
  }

  AttentionOp op_;
  mlir::OpBuilder builder_;
  int64_t parts_;
  llvm::DenseMap<Value, Value> stored_;
  llvm::DenseSet<mlir::Operation*> taken_;
};

}  // namespace

void fuse_attention(FuncOp function, const Target& target) {
  const auto ops = llvm::to_vector(function.getOps<AttentionOp>());
  for (AttentionOp op : ops) {
    if (target.is_gpu) {
      op->replaceAllUsesWith(op.getValues().take_back(op.getNumResults()));
      op.erase();
    } else {
      Fuser(op, target).fuse();
    }
  }
  if (!ops.empty()) remove_dead_writes(function, target);
}

}  // namespace braze::passes
