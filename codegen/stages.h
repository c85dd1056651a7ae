#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

#include "codegen/compile.h"
#include "codegen/cpu/kernel_library.h"

namespace braze::codegen {

/// Turns the complaints that MLIR would print into part of an exception.
void with_diagnostics(mlir::MLIRContext& context, llvm::function_ref<void()> work);

/// Takes a graph through the passes when it is constructed.
class Stages {
 public:
  Stages(mlir::ModuleOp module, const Machine& machine, const CompileOptions& options);

  llvm::ArrayRef<ir::KernelOp> kernels() const { return kernels_; }
  LoadedKernels load() const { return load_kernels(kernels_, machine_, dump_, disk_, loading_); }
  Compilation finish(const LoadedKernels& loaded) const;

 private:
  const Machine& machine_;
  Dump dump_;
  DiskCache disk_;
  Loading loading_;
  mlir::func::FuncOp function_;
  llvm::SmallVector<ir::KernelOp> kernels_;
  std::string tuning_note_;
};

}  // namespace braze::codegen
