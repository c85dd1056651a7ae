#pragma once

#include <llvm/ADT/SmallString.h>
#include <llvm/IR/Module.h>
#include <mlir/IR/BuiltinOps.h>

namespace llvm {
class TargetMachine;
}
namespace mlir {
class LLVMTypeConverter;
}

// The way from loops and vectors to code, for any of LLVM's targets.
namespace braze::codegen {

/// Loads what kernels and their lowering need. Call it before several threads share the context.
void load_kernel_dialects(mlir::MLIRContext& context);

using MorePatterns = llvm::function_ref<void(const mlir::LLVMTypeConverter&, mlir::RewritePatternSet&)>;

/// Leaves `module` in the LLVM dialect.
std::unique_ptr<llvm::Module> translate(mlir::ModuleOp module, llvm::LLVMContext& llvm_context,
                                        const llvm::TargetMachine& machine, MorePatterns more_patterns = {});

void optimize(llvm::Module& module, llvm::TargetMachine& machine, llvm::StringRef pipeline);

enum class CodeForm : uint8_t { LlvmIr, Assembly, Object };

/// The module must have the machine's triple and data layout, and may be changed.
llvm::SmallString<0> emit_code(llvm::Module& module, llvm::TargetMachine& machine, CodeForm form);

}  // namespace braze::codegen
