#include "passes/fusion/groups.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

/// The part of its buffer that a read or a write touches.
struct Part {
  Linear placement;
  llvm::ArrayRef<Size> shape;
};

std::optional<Part> part_of(Operation* op) {
  if (auto read = llvm::dyn_cast<ReadOp>(op)) return Part{placement_of(read), shape_of(read)};
  if (auto write = llvm::dyn_cast<WriteOp>(op)) return Part{placement_of(write), shape_of(write.getValue())};
  return std::nullopt;
}

Group start_group(Operation* root, int64_t position) {
  Group group{.position = position, .is_call = llvm::isa<CallOp, KernelOp>(root)};
  if (group.is_call) return group;
  group.contraction = llvm::dyn_cast<ContractOp>(root);
  if (auto reduce = llvm::dyn_cast<ReduceOp>(root)) {
    group.reduced_axes = reduce.getAxes().vec();
    group.streams = reduce.getStream().has_value();
  }
  group.domain =
      shape_of(llvm::isa<WriteOp, ReduceOp>(root) ? root->getOperand(0) : root->getResult(0)).vec();
  return group;
}

void collect_inputs(const Grouping& grouping, Group& group, Operation* op) {
  for (const Value operand : op->getOperands()) {
    if (!llvm::isa<mlir::TensorType>(operand.getType())) continue;
    Operation* producer = operand.getDefiningOp();
    if (grouping.recomputed.contains(producer)) {
      collect_inputs(grouping, group, producer);
    } else if (!llvm::isa<ConstantOp, IotaOp>(producer) && grouping.group_of.lookup(producer) != &group) {
      group.inputs.insert(operand);
    }
  }
}

void collect_touches(Group& group) {
  Operation* root = group.ops.back();
  if (group.is_call) {
    for (const auto [position, buffer] : llvm::enumerate(root->getOperands())) {
      const bool writes = may_write(root, static_cast<int64_t>(position));
      group.touches.push_back({buffer, {0, size_of(buffer) - 1}, root, writes});
    }
  }
  for (const Value input : group.inputs) {
    auto read = behind_views(input).getDefiningOp<ReadOp>();
    if (!read) continue;
    Touch touch{read.getBuffer(), extent_of(read), read};
    const Access access = access_of(input);
    if (!group.contraction && access.is_strided()) touch.address = access.address;
    group.touches.push_back(std::move(touch));
  }
  if (auto write = llvm::dyn_cast<WriteOp>(root)) {
    group.touches.push_back({write.getBuffer(), extent_of(write), write, true, Index(placement_of(write))});
  }
}

}  // namespace

bool Touch::conflicts_with(const Touch& other) const {
  if (buffer != other.buffer || !(writes || other.writes) || !extent.overlaps(other.extent)) return false;
  const std::optional<Part> a = part_of(op);
  const std::optional<Part> b = part_of(other.op);
  return !a || !b || !are_interleaved(a->shape, a->placement, b->shape, b->placement);
}

Grouping form_groups(mlir::Block& block, const Target& target) {
  Grouping grouping;
  grouping.recomputed = find_recomputed(block, target);
  for (Operation& op : block) grouping.position_of[&op] = std::ssize(grouping.position_of);

  // For each op, the one group that uses it; null once there are several, or a user needs it in memory.
  llvm::DenseMap<Operation*, Group*> sole_user;
  for (Operation& op : llvm::reverse(block)) {
    Group* group = sole_user.lookup(&op);
    const bool computes = llvm::isa<MapOp, ReduceOp, ContractOp, WriteOp, CallOp, KernelOp>(op);
    if (computes && !grouping.recomputed.contains(&op)) {
      if (!llvm::isa<MapOp>(op) || group == nullptr || group->ops.size() >= kMaxGroupOps) {
        group = &grouping.groups.emplace_front(start_group(&op, grouping.position_of[&op]));
      }
      group->ops.push_back(&op);
      grouping.group_of[&op] = group;
    }
    if (needs_memory(&op)) group = nullptr;
    for (const Value operand : op.getOperands()) {
      const auto [entry, first] = sole_user.try_emplace(operand.getDefiningOp(), group);
      if (!first && entry->second != group) entry->second = nullptr;
    }
  }

  for (Group& group : grouping.groups) {
    std::ranges::reverse(group.ops);
    for (Operation* op : group.ops) collect_inputs(grouping, group, op);
    collect_touches(group);
  }
  return grouping;
}

TouchesByBuffer touches_by_buffer(const Grouping& grouping) {
  TouchesByBuffer touches;
  for (const Group& group : grouping.groups) {
    for (const Touch& touch : group.touches) touches[touch.buffer].emplace_back(&touch, &group);
  }
  return touches;
}

llvm::SetVector<ReadOp> overtaken_reads(const Grouping& grouping) {
  llvm::SetVector<ReadOp> overtaken;
  for (const auto& [buffer, touches] : touches_by_buffer(grouping)) {
    for (const auto& [write, writer] : touches) {
      if (!write->writes) continue;
      for (const auto& [touch, reader] : touches) {
        auto read = llvm::dyn_cast<ReadOp>(touch->op);
        if (!read || !touch->conflicts_with(*write) || grouping.position_of.at(read) > writer->position)
          continue;
        const bool too_late = reader == writer ? !touch->updates_in_place(*write, reader->domain)
                                               : reader->position > writer->position;
        if (too_late) overtaken.insert(read);
      }
    }
  }
  return overtaken;
}

}  // namespace braze::passes
