#pragma once

#include <llvm/Support/MemoryBuffer.h>
#include <mlir/IR/BuiltinOps.h>

#include "codegen/cpu/machine.h"
#include "codegen/dump.h"

namespace llvm {
class Module;
}

namespace braze::codegen {

/// Loads what kernels and their lowering need. Call it before several threads share the context.
void load_kernel_dialects(mlir::MLIRContext& context);

enum class CodeForm : uint8_t { LlvmIr, Assembly, Object };

/// Turns a module of loops and vectors into code. `name` is the stem of its dumps.
std::unique_ptr<llvm::MemoryBuffer> lower_kernels(mlir::ModuleOp module, const Machine& machine,
                                                  const Dump& dump, const std::string& name,
                                                  CodeForm form = CodeForm::Object);

/// The module must have the machine's triple and data layout, and may be changed.
llvm::SmallString<0> emit_code(llvm::Module& module, llvm::TargetMachine& machine, CodeForm form);

}  // namespace braze::codegen
