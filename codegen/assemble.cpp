#include "codegen/assemble.h"

#include <llvm/ADT/SetVector.h>

namespace braze::codegen {
namespace {

using mlir::func::FuncOp;

constexpr int64_t kWorkspaceAlignment = 64;

class Assembler {
 public:
  explicit Assembler(FuncOp function) {
    for (const mlir::BlockArgument argument : function.getArguments())
      numbers_[argument] = program_.argument_count++;
    for (ir::AllocOp alloc : function.getOps<ir::AllocOp>()) {
      if (!alloc.getPrepared()) continue;
      numbers_[alloc] = program_.argument_count++;
      program_.prepared_offsets.push_back(alloc.getOffsetAttr().getInt());
      program_.prepared_bytes = std::max(program_.prepared_bytes, end_of(alloc));
    }
    for (ir::AllocOp alloc : function.getOps<ir::AllocOp>()) {
      if (alloc.getPrepared()) continue;
      numbers_[alloc] = add_temporary(alloc.getOffsetAttr().getInt());
      grow_arena(end_of(alloc));
    }
    // One workspace serves all kernels, since none needs it beyond its own phases.
    workspace_ = add_temporary(ir::round_up(program_.arena_bytes, kWorkspaceAlignment));
  }

  void add(ir::CallOp call) {
    program_.steps.push_back({.call = call.getIdAttr().getInt(), .operands = operands_of(call)});
    sources_.push_back(call);
  }

  void add(ir::KernelOp op, const std::shared_ptr<const LoadedKernel>& kernel) {
    std::vector<int32_t> operands = operands_of(op);
    if (kernel->plan.workspace_bytes > 0) {
      operands.push_back(workspace_);
      grow_arena(program_.temporary_offsets.back() + kernel->plan.workspace_bytes);
    }
    for (const auto [phase, function] : llvm::zip(kernel->plan.phases, kernel->functions)) {
      (op.getPrepares() ? program_.preparation : program_.steps)
          .push_back({.kernel = function,
                      .tasks = phase.tasks,
                      .parallel = phase.parallel,
                      .operands = operands,
                      .conditional = op.getConditional()});
    }
    sources_.resize(program_.steps.size(), op);
    program_.code.push_back(kernel);
  }

  Assembly finish() { return {std::move(program_), std::move(sources_)}; }

 private:
  static int64_t end_of(ir::AllocOp alloc) {
    return alloc.getOffsetAttr().getInt() + (ir::size_of(alloc) * ir::bytes_of(ir::element_of(alloc)));
  }

  int32_t add_temporary(int64_t offset) {
    program_.temporary_offsets.push_back(offset);
    return program_.argument_count + static_cast<int32_t>(program_.temporary_offsets.size()) - 1;
  }

  void grow_arena(int64_t bytes) { program_.arena_bytes = std::max(program_.arena_bytes, bytes); }

  std::vector<int32_t> operands_of(mlir::Operation* op) const {
    std::vector<int32_t> operands;
    for (const Value buffer : op->getOperands()) operands.push_back(numbers_.at(buffer));
    return operands;
  }

  runtime::Program program_;
  std::vector<mlir::Operation*> sources_;
  llvm::DenseMap<Value, int32_t> numbers_;
  int32_t workspace_ = 0;
};

}  // namespace

Assembly assemble(FuncOp function, const LoadedKernels& loaded) {
  Assembler assembler(function);
  auto next_kernel = loaded.kernels.begin();
  for (mlir::Operation& op : function.front()) {
    if (auto call = llvm::dyn_cast<ir::CallOp>(op)) assembler.add(call);
    if (auto kernel = llvm::dyn_cast<ir::KernelOp>(op)) assembler.add(kernel, *next_kernel++);
  }
  return assembler.finish();
}

std::string describe_step(mlir::Operation* source) {
  std::string text;
  llvm::raw_string_ostream out(text);
  if (auto kernel = llvm::dyn_cast<ir::KernelOp>(source)) {
    Body body(kernel);
    const char* loops = body.reductions.empty() ? "elementwise" : "reduction";
    const char* kind = body.contraction ? "contraction" : loops;
    std::erase(body.domain, 1);
    out << (kernel.getConditional() ? "conditional " : "") << (body.move ? "move" : kind) << " [";
    llvm::interleave(body.domain, out, "x");
    out << "]";
  } else {
    out << "call";
  }
  llvm::SmallSetVector<llvm::StringRef, 8> origins;
  source->getLoc()->walk([&](mlir::Location location) {
    if (auto name = llvm::dyn_cast<mlir::NameLoc>(location))
      origins.insert(name.getName().strref().rsplit(':').second);
    return mlir::WalkResult::advance();
  });
  out << " of ";
  llvm::interleaveComma(origins, out);
  return text;
}

}  // namespace braze::codegen
