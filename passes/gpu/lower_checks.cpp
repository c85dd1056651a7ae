// call "check"(verdict); kernel -> kernel(status, verdict); conditional kernel(status). The host is not asked
// in the middle of a GPU's work. The function gets one more argument, a runtime::cuda::Status.
#include "ir/access.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Value;

void replace_check(CallOp check, Value status) {
  mlir::OpBuilder builder(check);
  const mlir::Location location = check.getLoc();
  KernelOp kernel = create_kernel(builder, location, {status, check.getBuffers().front()});
  kernel.setConditional(true);
  mlir::Block& body = *kernel.getBody();
  builder.setInsertionPointToStart(&body);
  const auto number = [&](int64_t value) {
    return create_constant(builder, location, {}, builder.getI32IntegerAttr(static_cast<int32_t>(value)));
  };
  const Value zero = number(0);
  const Value verdict = ReadOp::create(builder, location, zero.getType(), body.getArgument(1), 0, Shape());
  const Value passes = create_map(builder, location, MapKind::Eq, {verdict, zero});
  WriteOp::create(builder, location,
                  create_map(builder, location, MapKind::Select, {passes, number(1), zero}),
                  body.getArgument(0), 0, Shape());
  WriteOp::create(builder, location, number(check.getIdAttr().getInt()), body.getArgument(0), 1, Shape());
  check.erase();
}

}  // namespace

void lower_checks(FuncOp function, const Target& /*target*/) {
  const auto type = mlir::MemRefType::get({2}, mlir::IntegerType::get(function.getContext(), 32));
  (void)function.insertArgument(function.getNumArguments(), type, nullptr, function.getLoc());
  const Value status = function.getArguments().back();
  bool follows_check = false;
  for (mlir::Operation& op : llvm::make_early_inc_range(function.front())) {
    if (auto call = llvm::dyn_cast<CallOp>(op); call && call.getCallee() == "check") {
      replace_check(call, status);
      follows_check = true;
    } else if (auto kernel = llvm::dyn_cast<KernelOp>(op); kernel && follows_check && !kernel.getPrepares()) {
      // Even one that writes only temporaries: it might take addresses from one that was skipped.
      kernel->insertOperands(0, status);
      kernel.getBody()->insertArgument(0U, type, kernel.getLoc());
      kernel.setConditional(true);
      if (!kernel.getBand()) continue;
      Shape shifts(kernel.getCountsAttr().size());
      llvm::append_range(shifts, as_sizes(kernel.getShiftsAttr()));
      kernel.setShifts(llvm::ArrayRef(shifts));
    }
  }
}

}  // namespace braze::passes
