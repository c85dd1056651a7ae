#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

#include "codegen/cpu/kernel_library.h"
#include "runtime/program.h"

namespace braze::codegen {

struct Assembly {
  runtime::Program program;
  std::vector<mlir::Operation*> sources;  ///< The kernel or call behind each step.
};

/// Lists the steps and buffers of a function that has been through all passes.
Assembly assemble(mlir::func::FuncOp function, const LoadedKernels& loaded);

}  // namespace braze::codegen
