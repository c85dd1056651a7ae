#pragma once

#include <llvm/Support/MemoryBuffer.h>

#include "codegen/cpu/machine.h"
#include "codegen/dump.h"
#include "codegen/llvm_code.h"

namespace braze::codegen {

/// Turns a module of loops and vectors into code. `name` is the stem of its dumps.
std::unique_ptr<llvm::MemoryBuffer> lower_kernels(mlir::ModuleOp module, const Machine& machine,
                                                  const Dump& dump, const std::string& name,
                                                  CodeForm form = CodeForm::Object);

}  // namespace braze::codegen
