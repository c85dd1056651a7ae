#include "codegen/compile.h"

#include <mutex>

#include <llvm/Support/FormatVariadic.h>
#include <mlir/IR/Verifier.h>

#include "codegen/cpu/kernel_library.h"
#include "passes/passes.h"

namespace braze::codegen {
namespace {

using passes::FuncOp;

constexpr int64_t kWorkspaceAlignment = 64;

void run_passes(mlir::ModuleOp module, FuncOp function, const passes::Target& target, const Dump& dump) {
  int stage = 0;
  const auto finish_stage = [&](llvm::StringRef name) {
    dump.write(llvm::formatv("{0,0+2}-{1}.mlir", stage++, name), [&](llvm::raw_ostream& out) {
      module.print(out, mlir::OpPrintingFlags().enableDebugInfo().useLocalScope());
    });
    if (mlir::failed(mlir::verify(module))) throw std::runtime_error("invalid IR after " + name.str());
  };
  finish_stage("lower");
  for (const passes::Pass& pass : passes::pipeline()) {
    pass.run(function, target);
    finish_stage(pass.name);
  }
}

class Assembler {
 public:
  explicit Assembler(FuncOp function) {
    program_.argument_count = static_cast<int32_t>(function.getNumArguments());
    for (const mlir::BlockArgument argument : function.getArguments())
      numbers_[argument] = static_cast<int32_t>(argument.getArgNumber());
    for (ir::AllocOp alloc : function.getOps<ir::AllocOp>()) {
      const int64_t offset = alloc.getOffsetAttr().getInt();
      numbers_[alloc] = add_temporary(offset);
      grow_arena(offset + (ir::size_of(alloc) * ir::bytes_of(ir::element_of(alloc))));
    }
    // One workspace serves all kernels, since none needs it beyond its own phases.
    workspace_ = add_temporary(ir::round_up(program_.arena_bytes, kWorkspaceAlignment));
  }

  void add(ir::CallOp call) {
    program_.steps.push_back({.call = call.getIdAttr().getInt(), .operands = operands_of(call)});
  }

  void add(ir::KernelOp op, const std::shared_ptr<const LoadedKernel>& kernel) {
    std::vector<int32_t> operands = operands_of(op);
    if (kernel->plan.workspace_bytes > 0) {
      operands.push_back(workspace_);
      grow_arena(program_.temporary_offsets.back() + kernel->plan.workspace_bytes);
    }
    for (const auto [phase, function] : llvm::zip(kernel->plan.phases, kernel->functions)) {
      program_.steps.push_back(
          {.kernel = function, .tasks = phase.tasks, .parallel = phase.parallel, .operands = operands});
    }
    program_.code.push_back(kernel);
  }

  runtime::Program finish() { return std::move(program_); }

 private:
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
  llvm::DenseMap<Value, int32_t> numbers_;
  int32_t workspace_ = 0;
};

Compilation compile_module(mlir::ModuleOp module, const CompileOptions& options) {
  const Machine machine(options.cpu, options.threads);
  const Dump dump(options.dump_folder);
  FuncOp function = *module.getOps<FuncOp>().begin();
  run_passes(module, function, machine.target(), dump);

  const LoadedKernels loaded = load_kernels(llvm::to_vector(function.getOps<ir::KernelOp>()), machine, dump,
                                            {options.cache_folder, options.cache_bytes});
  Assembler assembler(function);
  auto next_kernel = loaded.kernels.begin();
  for (mlir::Operation& op : function.front()) {
    if (auto call = llvm::dyn_cast<ir::CallOp>(op)) assembler.add(call);
    if (auto kernel = llvm::dyn_cast<ir::KernelOp>(op)) assembler.add(kernel, *next_kernel++);
  }
  return {assembler.finish(), std::ssize(loaded.kernels), loaded.reused};
}

}  // namespace

Compilation compile(ir::Graph& graph, const CompileOptions& options) {
  mlir::ModuleOp module = graph.module();
  // MLIR would print its complaints; they belong in the exception. It calls handlers under a lock.
  std::string first_error;
  const mlir::ScopedDiagnosticHandler handler(module.getContext(), [&](mlir::Diagnostic& diagnostic) {
    if (first_error.empty() && diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error) {
      llvm::raw_string_ostream(first_error) << diagnostic.str() << " at " << diagnostic.getLocation();
    }
  });
  try {
    return compile_module(module, options);
  } catch (const std::exception& error) {
    if (first_error.empty()) throw;
    throw std::runtime_error(error.what() + (": " + first_error));
  }
}

}  // namespace braze::codegen
