// a; b(a); c -> a; c joins; b(a). So an optimizer updates many parameters at once, and a bias's gradient is
// summed beside the work of the layer before. A kernel that moves keeps memory for longer, so it passes the
// steps of other kinds only to reach the nearest launch.

#include "ir/access.h"
#include "ir/builder.h"
#include "passes/bands/band.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Operation;

// More than 4 KiB of parameters are allowed in a launch, but have crashed drivers in a graph's node.
constexpr size_t kMaxBuffers = 500;

/// Other moves may take several launches.
bool can_join(Operation* op) {
  auto kernel = llvm::dyn_cast<KernelOp>(op);
  return kernel && llvm::all_of(kernel.getOps<MoveOp>(),
                                [](MoveOp move) { return move.getKind() == MoveKind::Gather; });
}

/// A check that fails here ends the GPU's context, after which nobody can tell what has been written.
bool can_fail(Operation* op) {
  auto call = llvm::dyn_cast<CallOp>(op);
  return call && !op->hasAttr(kSettingsAttribute) && call.getCallee() != "check" &&
         call.getCallee() != llvm::StringRef(kAttentionCallee);
}

/// A launch that kernels can join, or any other kernel or call.
struct Step {
  explicit Step(Operation* first)
      : ops(step_from(first)), is_open(can_join(first)), may_fail(can_fail(first)) {
    for (Operation* op : ops) {
      for (mlir::OpOperand& use : op->getOpOperands())
        is_written[use.get()] |= may_write(op, use.getOperandNumber());
    }
  }

  bool is_independent_of(const Step& other) const {
    return !other.may_fail && llvm::none_of(is_written, [&](const auto& use) {
      const auto theirs = other.is_written.find(use.first);
      return theirs != other.is_written.end() && (use.second || theirs->second);
    });
  }

  bool has_room_for(const Step& other) const {
    return is_open && is_written.size() + other.is_written.size() <= kMaxBuffers;
  }

  void take(const Step& other) {
    other.ops.front()->setAttr(kJoinsAttribute, mlir::UnitAttr::get(ops.front()->getContext()));
    for (Operation* op : other.ops) {
      op->moveAfter(ops.back());
      ops.push_back(op);
    }
    for (const auto& [buffer, written] : other.is_written) is_written[buffer] |= written;
  }

  llvm::SmallVector<Operation*> ops;
  bool is_open;
  bool may_fail;
  llvm::DenseMap<mlir::Value, bool> is_written;  ///< For each of its buffers.
};

/// The furthest of these steps that `moving` can reach and join, or null.
template <typename Steps>
Step* find_launch(const Step& moving, Steps&& steps) {
  Step* found = nullptr;
  bool has_passed_others = false;
  for (Step& step : steps) {
    if (!moving.is_open || !moving.is_independent_of(step)) break;
    if (step.has_room_for(moving)) found = &step;
    if (step.is_open && has_passed_others) break;
    has_passed_others = has_passed_others || !step.is_open;
  }
  return found;
}

}  // namespace

void join_launches(FuncOp function, const Target& /*target*/) {
  hoist_allocs(function.front());
  std::vector<Step> given;
  for (Operation& op : function.front()) {
    auto kernel = llvm::dyn_cast<KernelOp>(op);
    if (kernel ? !kernel.getPrepares() && !continues_step(&op) : llvm::isa<CallOp>(op))
      given.emplace_back(&op);
  }
  std::vector<Step> steps;
  for (Step& step : given) {
    Step* earlier = find_launch(step, llvm::reverse(steps));
    earlier != nullptr ? earlier->take(step) : steps.push_back(std::move(step));
  }
  // A launch that nothing is waiting for can go with a later one.
  for (size_t i = 0; i < steps.size(); ++i) {
    if (Step* later = find_launch(steps[i], std::span(steps).subspan(i + 1))) later->take(steps[i]);
  }
}

}  // namespace braze::passes
