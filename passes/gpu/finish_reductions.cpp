// reduce(x, s); kernel(s) -> reduce(x, s); kernel(s) finishes. So batch norm gets its scales and its running
// statistics from the launch that sums. It serves for results that form one row.
#include "ir/access.h"
#include "passes/bands/band.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

constexpr int kMostPassedOver = 8;

/// A load or a store. With a `place`, it is at `first + second * i` for result i, and nowhere else.
struct Use {
  Value buffer;
  bool writes = false;
  std::optional<std::pair<Size, Size>> place;
};
using Uses = std::vector<Use>;

std::optional<std::pair<Size, Size>> place_in_row(const Access& access, llvm::ArrayRef<Size> shape,
                                                  Size count) {
  if (!access.is_strided() || product(shape) != count || (count != 1 && !llvm::is_contained(shape, count)))
    return std::nullopt;
  const Size stride = count == 1 ? 1 : access.stride(llvm::find(shape, count) - shape.begin());
  return stride != 0 ? std::optional(std::pair(access.address.linear.offset, stride)) : std::nullopt;
}

/// Of a reduction, only the results have places.
Uses uses_of(KernelOp kernel, Size count) {
  const bool reduces = !kernel.getOps<ReduceOp>().empty();
  const auto outer = [&](Value buffer) {
    return kernel.getBuffers()[llvm::cast<mlir::BlockArgument>(buffer).getArgNumber()];
  };
  Uses uses;
  if (kernel.getConditional()) uses.push_back({kernel.getBuffers().front()});
  for (Operation& op : *kernel.getBody()) {
    if (auto write = llvm::dyn_cast<WriteOp>(op)) {
      Use& use = uses.emplace_back(Use{outer(write.getBuffer()), true});
      if (!reduces || write.getValue().getDefiningOp<ReduceOp>())
        use.place = place_in_row({.address = Index(placement_of(write))}, shape_of(write.getValue()), count);
    } else if (llvm::isa<ReadOp, ViewOp>(op) && !llvm::all_of(op.getUsers(), llvm::IsaPred<ViewOp>)) {
      const Access access = access_of(op.getResult(0));
      Use& use = uses.emplace_back(Use{outer(access.source.getDefiningOp<ReadOp>().getBuffer())});
      if (!reduces) use.place = place_in_row(access, shape_of(op.getResult(0)), count);
    }
  }
  return uses;
}

bool conflict(const Use& a, const Use& b) { return a.buffer == b.buffer && (a.writes || b.writes); }

bool any_pair(const Uses& first, const Uses& second, llvm::function_ref<bool(const Use&, const Use&)> holds) {
  return llvm::any_of(
      first, [&](const Use& a) { return llvm::any_of(second, [&](const Use& b) { return holds(a, b); }); });
}

bool is_free(KernelOp kernel) { return !kernel.getBand() && !kernel.getPrepares(); }

/// Other blocks are still at other results, so it may share nothing with them but its own position.
bool can_finish(KernelOp kernel, const Uses& before, Size count) {
  if (!is_free(kernel) || llvm::any_of(*kernel.getBody(), llvm::IsaPred<ReduceOp, MoveOp>)) return false;
  const Uses uses = uses_of(kernel, count);
  return llvm::all_of(uses, [](const Use& use) { return !use.writes || use.place; }) &&
         any_pair(before, uses, conflict) && !any_pair(before, uses, [](const Use& a, const Use& b) {
           return conflict(a, b) && (!a.place || a.place != b.place);
         });
}

Uses whole_buffers_of(Operation* op) {
  Uses uses;
  for (mlir::OpOperand& use : op->getOpOperands())
    uses.push_back({use.get(), may_write(op, use.getOperandNumber())});
  return uses;
}

void gather_finishers(KernelOp reduction, ReduceOp reduce) {
  const Size count = size_of(reduce);
  if (count != 1 && !llvm::is_contained(shape_of(reduce), count)) return;
  Uses taken = uses_of(reduction, count);
  Uses passed;
  Operation* last = reduction;
  auto next = llvm::dyn_cast<KernelOp>(last->getNextNode());
  for (int passed_over = 0; next && passed_over <= kMostPassedOver;) {
    const KernelOp kernel = std::exchange(next, llvm::dyn_cast<KernelOp>(next->getNextNode()));
    if (!can_finish(kernel, taken, count) || any_pair(passed, whole_buffers_of(kernel), conflict)) {
      llvm::append_range(passed, whole_buffers_of(kernel));
      ++passed_over;
      continue;
    }
    llvm::append_range(taken, uses_of(kernel, count));
    kernel->moveAfter(std::exchange(last, kernel));
    kernel->setAttr(kFinishesAttribute, mlir::UnitAttr::get(kernel->getContext()));
  }
}

}  // namespace

void finish_reductions(FuncOp function, const Target& /*target*/) {
  for (Operation* op = hoist_allocs(function.front()); op != nullptr; op = op->getNextNode()) {
    auto kernel = llvm::dyn_cast<KernelOp>(op);
    if (kernel && is_free(kernel) && !kernel.getOps<ReduceOp>().empty())
      gather_finishers(kernel, *kernel.getOps<ReduceOp>().begin());
  }
}

}  // namespace braze::passes
