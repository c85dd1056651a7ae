#include "codegen/compile.h"

#include <llvm/Support/FormatVariadic.h>
#include <mlir/IR/Verifier.h>

#include "codegen/assemble.h"
#include "codegen/stages.h"
#include "codegen/tuning/tune.h"
#include "passes/passes.h"

namespace braze::codegen {

void with_diagnostics(mlir::MLIRContext& context, llvm::function_ref<void()> work) {
  // MLIR calls handlers under a lock.
  std::string first_error;
  const mlir::ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic& diagnostic) {
    if (first_error.empty() && diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error) {
      llvm::raw_string_ostream(first_error) << diagnostic.str() << " at " << diagnostic.getLocation();
    }
  });
  try {
    work();
  } catch (const std::exception& error) {
    if (first_error.empty()) throw;
    throw std::runtime_error(error.what() + (": " + first_error));
  }
}

Stages::Stages(mlir::ModuleOp module, const Machine& machine, const CompileOptions& options)
    : machine_(machine),
      dump_(options.dump_folder),
      disk_(options.cache_folder, options.cache_bytes),
      reuses_kernels_(options.reuses_kernels),
      function_(*module.getOps<passes::FuncOp>().begin()) {
  int stage = 0;
  const auto finish_stage = [&](llvm::StringRef name) {
    dump_.write(llvm::formatv("{0,0+2}-{1}.mlir", stage++, name), [&](llvm::raw_ostream& out) {
      module.print(out, mlir::OpPrintingFlags().enableDebugInfo().useLocalScope());
    });
    if (mlir::failed(mlir::verify(module))) throw std::runtime_error("invalid IR after " + name.str());
  };
  const auto run = [&](llvm::ArrayRef<passes::Pass> stages) {
    for (const passes::Pass& pass : stages) {
      pass.run(function_, machine.target());
      finish_stage(pass.name);
    }
  };
  finish_stage("lower");
  run(passes::pipeline().drop_back(passes::placing_passes().size()));
  if (options.tuning.seconds > 0) tuning_note_ = tune(function_, machine, disk_, options.tuning);
  run(passes::placing_passes());
  kernels_ = llvm::to_vector(function_.getOps<ir::KernelOp>());
}

Compilation Stages::finish(const LoadedKernels& loaded) const {
  Assembly assembly = assemble(function_, loaded);
  return {std::move(assembly.program), std::ssize(loaded.kernels), loaded.reused, tuning_note_,
          summarize_steps(assembly.sources)};
}

Compilation compile(ir::Graph& graph, const CompileOptions& options) {
  mlir::ModuleOp module = graph.module();
  Compilation compilation;
  with_diagnostics(*module.getContext(), [&] {
    const Machine machine(options.cpu, options.threads);
    const Stages stages(module, machine, options);
    compilation = stages.finish(stages.load());
  });
  return compilation;
}

}  // namespace braze::codegen
