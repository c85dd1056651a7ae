#include "codegen/cpu/kernel.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>

namespace braze::codegen {

void KernelWriter::add_phase(int64_t tasks, bool parallel,
                             llvm::function_ref<void(const Frame&, Value)> task) {
  const std::string symbol = name_ + "_" + std::to_string(plan_.phases.size());
  plan_.phases.push_back({symbol, tasks, parallel && tasks > 1});

  Emitter emit(mlir::UnknownLoc::get(module_.getContext()), module_.getContext());
  emit.setInsertionPointToEnd(module_.getBody());
  const mlir::Type pointer = mlir::LLVM::LLVMPointerType::get(emit.getContext());
  auto function = emit.make<mlir::func::FuncOp>(
      symbol, emit.getFunctionType({pointer, emit.getI64Type(), emit.getI64Type()}, {}));
  emit.setInsertionPointToStart(function.addEntryBlock());
  const Frame frame(emit, body_, function.getArgument(0));
  emit.loop(function.getArgument(1), function.getArgument(2), 1, [&](Value number) { task(frame, number); });
  emit.make<mlir::func::ReturnOp>();
}

KernelPlan KernelWriter::write() {
  if (body_.contraction) {
    write_contraction(*this);
  } else if (body_.reductions.empty()) {
    write_elementwise(*this);
  } else {
    write_reduction(*this);
  }
  return std::move(plan_);
}

}  // namespace braze::codegen
