#include <mlir/IR/IRMapping.h>

#include "passes/fusion/groups.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

/// Where each value waits between the kernel that computes it and those that use it.
using Homes = llvm::DenseMap<Value, Place>;

class KernelBuilder {
 public:
  KernelBuilder(mlir::MLIRContext* context, const Grouping& grouping, const Homes& homes)
      : grouping_(grouping), homes_(homes), builder_(context) {
    builder_.setInsertionPointToStart(body_.get());
  }

  void add(Operation* op) {
    for (const Value operand : op->getOperands()) bring_in(operand);
    builder_.clone(*op, mapping_);
  }

  void store(Value value, const Place& home) {
    WriteOp::create(builder_, value.getLoc(), mapping_.lookup(value), bring_in(home.buffer),
                    home.placement.offset, home.placement.steps);
  }

  void finish(mlir::OpBuilder& outer, mlir::Location location) {
    KernelOp::create(outer, location, mlir::TypeRange(), buffers_).getRegion().push_back(body_.release());
  }

 private:
  Value bring_in(Value value) {
    if (const Value known = mapping_.lookupOrNull(value)) return known;
    if (llvm::isa<mlir::MemRefType>(value.getType())) {
      buffers_.push_back(value);
      mapping_.map(value, body_->addArgument(value.getType(), builder_.getUnknownLoc()));
    } else if (grouping_.group_of.contains(value.getDefiningOp())) {
      const Place& home = homes_.at(value);
      mapping_.map(value, ReadOp::create(builder_, value.getLoc(), value.getType(), bring_in(home.buffer),
                                         home.placement.offset, home.placement.steps));
    } else {
      add(value.getDefiningOp());
    }
    return mapping_.lookup(value);
  }

  const Grouping& grouping_;
  const Homes& homes_;
  std::unique_ptr<mlir::Block> body_ = std::make_unique<mlir::Block>();
  mlir::OpBuilder builder_;
  mlir::IRMapping mapping_;
  llvm::SmallVector<Value> buffers_;
};

/// A buffer that the group writes `value` to anyway, in its own layout, and where it then stays.
std::optional<Place> lasting_copy(Value value, const Group& group, const TouchesByBuffer& touches) {
  for (const Touch& touch : group.touches) {
    auto write = llvm::dyn_cast<WriteOp>(touch.op);
    if (!write || write.getValue() != value) continue;
    const Linear placement = placement_of(write);
    const bool overwritten = llvm::any_of(touches.find(touch.buffer)->second, [&](const auto& entry) {
      return entry.first->writes && entry.first->conflicts_with(touch) &&
             entry.second->position > group.position;
    });
    if (!overwritten &&
        same_over(shape_of(value), Index(placement), Index(placement_of(value)) + placement.offset)) {
      return Place{touch.buffer, placement};
    }
  }
  return std::nullopt;
}

}  // namespace

void outline_groups(mlir::Block& block, const Grouping& grouping) {
  llvm::SmallVector<const Group*> groups;
  llvm::DenseSet<Value> loaded;
  for (const Group& group : grouping.groups) {
    if (!group.ops.empty()) groups.push_back(&group);
    for (const Value input : group.inputs) loaded.insert(behind_views(input));
  }
  llvm::sort(groups, [](const Group* a, const Group* b) { return a->position < b->position; });
  const TouchesByBuffer touches = touches_by_buffer(grouping);
  const auto old_ops = llvm::to_vector(llvm::make_pointer_range(block.without_terminator()));

  auto builder = mlir::OpBuilder::atBlockTerminator(&block);
  Homes homes;
  for (const Group* group : groups) {
    if (group->is_call) {
      builder.clone(*group->ops.front());
      continue;
    }
    KernelBuilder kernel(builder.getContext(), grouping, homes);
    llvm::SmallVector<mlir::Location> locations;
    for (Operation* op : group->ops) {
      kernel.add(op);
      locations.push_back(op->getLoc());
      if (op->getNumResults() == 0 || !loaded.contains(op->getResult(0))) continue;
      const Value value = op->getResult(0);
      std::optional<Place> home = lasting_copy(value, *group, touches);
      if (!home) {
        home = {create_alloc(builder, op->getLoc(), element_of(value), size_of(value)), placement_of(value)};
        kernel.store(value, *home);
      }
      homes[value] = *home;
    }
    kernel.finish(builder, builder.getFusedLoc(locations));
  }
  for (Operation* op : llvm::reverse(old_ops)) {
    if (op->use_empty()) op->erase();
  }
}

}  // namespace braze::passes
