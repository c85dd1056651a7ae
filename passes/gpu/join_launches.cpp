// a; b(a); c -> a; c joins; b(a), for a run of elementwise kernels. So an optimizer updates all parameters at
// once.
#include "ir/access.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;

// A kernel's parameters may take 32,764 bytes.
constexpr size_t kMaxBuffers = 4000;

bool can_join(KernelOp kernel) {
  return !kernel.getPrepares() && !kernel.getBand() &&
         llvm::none_of(*kernel.getBody(), llvm::IsaPred<ReduceOp, MoveOp, ContractOp>);
}

/// Each kernel goes into the first launch after all that it has to wait for.
void join(llvm::ArrayRef<KernelOp> run) {
  if (run.empty()) return;
  struct Waits {
    size_t to_read = 0;
    size_t to_write = 0;
  };
  llvm::DenseMap<mlir::Value, Waits> waits;
  std::vector<llvm::SmallVector<KernelOp>> launches;
  for (const KernelOp kernel : run) {
    size_t launch = 0;
    for (mlir::OpOperand& use : kernel->getOpOperands())
      launch = std::max(launch, may_write(kernel, use.getOperandNumber()) ? waits[use.get()].to_write
                                                                          : waits[use.get()].to_read);
    for (mlir::OpOperand& use : kernel->getOpOperands()) {
      Waits& next = waits[use.get()];
      next.to_write = std::max(next.to_write, launch + 1);
      if (may_write(kernel, use.getOperandNumber())) next.to_read = launch + 1;
    }
    launches.resize(std::max(launches.size(), launch + 1));
    launches[launch].push_back(kernel);
  }
  mlir::Operation* end = run.back()->getNextNode();
  for (const auto& launch : launches) {
    size_t buffers = kMaxBuffers;
    for (const KernelOp kernel : launch) {
      kernel->moveBefore(end);
      buffers += kernel->getNumOperands();
      if (buffers <= kMaxBuffers) {
        kernel->setAttr(kJoinsAttribute, mlir::UnitAttr::get(kernel->getContext()));
      } else {
        buffers = kernel->getNumOperands();
      }
    }
  }
}

}  // namespace

void join_launches(FuncOp function, const Target& /*target*/) {
  llvm::SmallVector<KernelOp> run;
  for (mlir::Operation& op : llvm::make_early_inc_range(function.front())) {
    auto kernel = llvm::dyn_cast<KernelOp>(op);
    if (kernel && can_join(kernel)) {
      run.push_back(kernel);
    } else if (!llvm::isa<AllocOp>(op) && !(kernel && kernel.getPrepares())) {
      join(std::exchange(run, {}));
    }
  }
}

}  // namespace braze::passes
