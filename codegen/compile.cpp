#include "codegen/compile.h"

#include <llvm/TargetParser/Host.h>

#include "codegen/assemble.h"
#include "codegen/pass_runner.h"
#include "codegen/stages.h"
#include "codegen/tuning/tune.h"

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
      loading_{options.reuses_kernels, options.uses_one_core, options.kernel_prefix},
      function_(*module.getOps<passes::FuncOp>().begin()) {
  PassRunner runner(module, dump_);
  runner.run(passes::pipeline().drop_back(passes::placing_passes().size()), machine.target());
  if (options.tuning.seconds > 0) tuning_note_ = tune(function_, machine, disk_, options.tuning);
  runner.run(passes::placing_passes(), machine.target());
  kernels_ = llvm::to_vector(function_.getOps<ir::KernelOp>());
}

Compilation Stages::finish(const LoadedKernels& loaded) const {
  Assembly assembly = assemble(function_, loaded);
  std::vector<StepSummary> steps = summarize_steps(assembly.sources);
  for (const auto [summary, step] : llvm::zip(steps, assembly.program.steps)) {
    if (assembly.program.formulas.empty()) summary.tasks = step.is_parallel() ? step.tasks : 1;
    summary.free_steps = step.free_steps;
  }
  return {
      std::move(assembly.program),  std::ssize(loaded.kernels), loaded.reused, tuning_note_, std::move(steps),
      find_probes(assembly.sources)};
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

bool host_has_amx() { return llvm::sys::getHostCPUFeatures().lookup("amx-bf16"); }

}  // namespace braze::codegen
