#include "codegen/cpu/lower_to_llvm.h"

#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Utils/Cloning.h>

namespace braze::codegen {
namespace {

// The emitters have already vectorised and unrolled, so this is all that is left to do.
constexpr llvm::StringLiteral kLlvmPipeline =
    "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(loop-rotate,licm),"
    "early-cse,simplifycfg)";

}  // namespace

std::unique_ptr<llvm::MemoryBuffer> lower_kernels(mlir::ModuleOp module, const Machine& machine,
                                                  const Dump& dump, const std::string& name, CodeForm form) {
  dump.write(name + ".mlir", [&](llvm::raw_ostream& out) { module.print(out); });
  const std::unique_ptr<llvm::TargetMachine> target = machine.create_target_machine();
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> code = translate(module, context, *target);
  for (llvm::Function& function : *code) {
    if (function.isDeclaration()) continue;
    function.setDoesNotThrow();
    // Intel's tunings would otherwise split 512-bit vectors.
    for (const char* name : {"prefer-vector-width", "min-legal-vector-width"})
      function.addFnAttr(name, std::to_string(8 * machine.target().vector_bytes));
  }
  optimize(*code, *target, kLlvmPipeline);
  dump.write(name + ".ll", [&](llvm::raw_ostream& out) { out << *code; });
  dump.write(name + ".s", [&](llvm::raw_ostream& out) {
    out << emit_code(*llvm::CloneModule(*code), *target, CodeForm::Assembly);
  });
  return llvm::MemoryBuffer::getMemBufferCopy(emit_code(*code, *target, form), name);
}

}  // namespace braze::codegen
