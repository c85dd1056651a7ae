#include "codegen/compile.h"

#include <mutex>

#include <llvm/Support/FormatVariadic.h>
#include <mlir/IR/Verifier.h>

#include "codegen/assemble.h"
#include "codegen/tuning/tune.h"
#include "passes/passes.h"

namespace braze::codegen {
namespace {

using passes::FuncOp;

Compilation compile_module(mlir::ModuleOp module, const CompileOptions& options) {
  const Machine machine(options.cpu, options.threads);
  const Dump dump(options.dump_folder);
  const DiskCache disk(options.cache_folder, options.cache_bytes);
  FuncOp function = *module.getOps<FuncOp>().begin();

  int stage = 0;
  const auto finish_stage = [&](llvm::StringRef name) {
    dump.write(llvm::formatv("{0,0+2}-{1}.mlir", stage++, name), [&](llvm::raw_ostream& out) {
      module.print(out, mlir::OpPrintingFlags().enableDebugInfo().useLocalScope());
    });
    if (mlir::failed(mlir::verify(module))) throw std::runtime_error("invalid IR after " + name.str());
  };
  finish_stage("lower");
  const auto run = [&](llvm::ArrayRef<passes::Pass> stages) {
    for (const passes::Pass& pass : stages) {
      pass.run(function, machine.target());
      finish_stage(pass.name);
    }
  };
  run(passes::pipeline().drop_back(passes::placing_passes().size()));
  const std::string tuning_note =
      options.tuning.seconds > 0 ? tune(function, machine, disk, options.tuning) : "";
  run(passes::placing_passes());

  const LoadedKernels loaded =
      load_kernels(llvm::to_vector(function.getOps<ir::KernelOp>()), machine, dump, disk);
  Assembly assembly = assemble(function, loaded);
  Compilation compilation{std::move(assembly.program), std::ssize(loaded.kernels), loaded.reused,
                          tuning_note};
  if (options.describes_steps)
    std::ranges::transform(assembly.sources, std::back_inserter(compilation.step_descriptions),
                           describe_step);
  return compilation;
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
