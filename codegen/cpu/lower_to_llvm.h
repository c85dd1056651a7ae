#pragma once

#include <llvm/Support/MemoryBuffer.h>
#include <mlir/IR/BuiltinOps.h>

#include "codegen/cpu/machine.h"
#include "codegen/dump.h"

namespace braze::codegen {

/// Loads what kernels and their lowering need. Call it before several threads share the context.
void load_kernel_dialects(mlir::MLIRContext& context);

/// Turns a module of loops and vectors into an object file. `name` is the stem of its dumps.
std::unique_ptr<llvm::MemoryBuffer> lower_to_object(mlir::ModuleOp module, const Machine& machine,
                                                    const Dump& dump, const std::string& name);

}  // namespace braze::codegen
