#include "codegen/probes.h"

#include "ir/access.h"
#include "ir/marks.h"

namespace braze::codegen {
namespace {

using mlir::Operation;
using mlir::Value;

class Finder {
 public:
  void add_step(size_t step, Operation* source) {
    const llvm::SmallVector<Operation*> members = ir::step_from(source);
    llvm::DenseMap<Value, int> writers;
    for (Operation* member : members) {
      for (mlir::OpOperand& use : member->getOpOperands())
        writers[use.get()] += ir::may_write(member, use.getOperandNumber()) ? 1 : 0;
    }
    for (Operation* member : members) {
      auto kernel = llvm::dyn_cast<ir::KernelOp>(member);
      if (!kernel) continue;
      // A library's result is marked where it is read.
      for (ir::ReadOp read : kernel.getOps<ir::ReadOp>()) {
        if (const auto call = written_in_.find(outer(kernel, read.getBuffer())); call != written_in_.end())
          add(call->second, kernel, read, read.getBuffer(), ir::placement_of(read.getResult()));
      }
      for (ir::WriteOp write : kernel.getOps<ir::WriteOp>()) {
        if (writers[outer(kernel, write.getBuffer())] == 1)
          add(step, kernel, write.getValue().getDefiningOp(), write.getBuffer(), ir::placement_of(write));
      }
    }
    for (const auto [buffer, count] : writers) {
      if (count == 0) continue;
      written_in_[buffer] = step;
      if (auto argument = llvm::dyn_cast<mlir::BlockArgument>(buffer))
        found.last_writers[argument.getArgNumber()] = step;
    }
  }

  Probes found;

 private:
  static size_t position_of(Value inner) { return llvm::cast<mlir::BlockArgument>(inner).getArgNumber(); }
  static Value outer(ir::KernelOp kernel, Value inner) { return kernel.getBuffers()[position_of(inner)]; }

  void add(size_t step, ir::KernelOp kernel, Operation* op, Value inner, ir::Linear placement) {
    std::optional<ir::Mark> mark = ir::mark_of(op);
    const Value buffer = outer(kernel, inner);
    auto alloc = buffer.getDefiningOp<ir::AllocOp>();
    if (!mark || (alloc && (alloc.getPerThread() || alloc.getPrepared())) ||
        !names_.insert(mark->name).second)
      return;
    if (kernel.getStarts()) placement.offset += ir::as_sizes(kernel.getStartsAttr())[position_of(inner)];
    found.values.push_back({step, alloc ? -1 : static_cast<int64_t>(position_of(buffer)),
                            alloc ? ir::offset_of(alloc) : 0, std::move(placement), mark->name,
                            std::move(mark->shape), std::move(mark->view)});
  }

  llvm::DenseMap<Value, size_t> written_in_;
  llvm::DenseSet<int64_t> names_;
};

}  // namespace

Probes find_probes(std::span<Operation* const> sources) {
  Finder finder;
  for (size_t step = 0; step < sources.size(); ++step) {
    if (step + 1 == sources.size() || sources[step + 1] != sources[step])
      finder.add_step(step, sources[step]);
  }
  return std::move(finder.found);
}

}  // namespace braze::codegen
