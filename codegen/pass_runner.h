#pragma once

#include "codegen/dump.h"
#include "passes/passes.h"

namespace braze::codegen {

/// Verifies and dumps a graph at the start, and after each pass.
class PassRunner {
 public:
  PassRunner(mlir::ModuleOp module, const Dump& dump);

  passes::FuncOp function() const { return *mlir::ModuleOp(module_).getOps<passes::FuncOp>().begin(); }
  void run(llvm::ArrayRef<passes::Pass> passes, const passes::Target& target);

 private:
  void finish_stage(llvm::StringRef name);

  mlir::ModuleOp module_;
  const Dump& dump_;
  int stage_ = 0;
};

}  // namespace braze::codegen
