#include "codegen/cpu/kernel.h"

#include <mlir/Dialect/LLVMIR/LLVMDialect.h>

#include "codegen/cpu/stream_plan.h"

namespace braze::codegen {

void KernelWriter::add_phase(ir::Size tasks, ir::Size parallel,
                             llvm::function_ref<void(const Frame&, Value)> task) {
  const std::string symbol = name_ + "_" + std::to_string(plan_.phases.size());
  plan_.phases.push_back({symbol, tasks, smaller(parallel, tasks - 1)});

  const mlir::Type pointer = mlir::LLVM::LLVMPointerType::get(module_.getContext());
  const mlir::Type integer = mlir::IntegerType::get(module_.getContext(), 64);
  llvm::SmallVector<mlir::Type> parameters = {pointer, integer, integer};
  const bool has_symbols = ir::has_symbols(body_.kernel);
  if (has_symbols) parameters.push_back(pointer);
  Emitter emit(module_, symbol, parameters);
  emit.set_vector_bytes(target_.vector_bytes);
  const mlir::ValueRange arguments = emit.function().getArguments();
  if (has_symbols) emit.set_symbols(arguments.back());
  const Frame frame(emit, body_, [&](int64_t number) -> Value {
    return emit.make<mlir::LLVM::LoadOp>(pointer, Pointer{arguments[0], pointer}.plus(emit, number).address);
  });
  emit.loop(arguments[1], arguments[2], 1, [&](Value number) { task(frame, number); });
}

KernelPlan KernelWriter::write() {
  if (body_.move) {
    write_move(*this);
  } else if (body_.attention) {
    write_attention(*this);
  } else if (body_.contraction) {
    write_contraction(*this);
  } else if (body_.reductions.empty()) {
    write_elementwise(*this);
  } else if (StreamPlan::applies_to(body_)) {
    write_stream(*this);
  } else {
    write_reduction(*this);
  }
  return std::move(plan_);
}

}  // namespace braze::codegen
