#include "codegen/pass_runner.h"

#include <llvm/Support/FormatVariadic.h>
#include <mlir/IR/Verifier.h>

namespace braze::codegen {

PassRunner::PassRunner(mlir::ModuleOp module, const Dump& dump) : module_(module), dump_(dump) {
  finish_stage("lower");
}

void PassRunner::run(llvm::ArrayRef<passes::Pass> passes, const passes::Target& target) {
  for (const passes::Pass& pass : passes) {
    pass.run(function(), target);
    finish_stage(pass.name);
  }
}

void PassRunner::finish_stage(llvm::StringRef name) {
  dump_.write(llvm::formatv("{0,0+2}-{1}.mlir", stage_++, name), [&](llvm::raw_ostream& out) {
    std::string text;
    llvm::raw_string_ostream stream(text);
    module_.print(stream, mlir::OpPrintingFlags().enableDebugInfo().useLocalScope());
    out << ir::spell_sizes(std::move(text));
  });
  if (mlir::failed(mlir::verify(module_))) throw std::runtime_error("invalid IR after " + name.str());
}

}  // namespace braze::codegen
