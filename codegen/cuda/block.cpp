#include "codegen/cuda/block.h"

#include <mlir/Dialect/GPU/IR/GPUDialect.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

namespace braze::codegen::cuda {

namespace arith = mlir::arith;

Pointer Block::shared(mlir::Type element, int64_t bytes_before) const {
  return {Pointer{shared_, emit.getI8Type()}.plus(emit, bytes_before).address, element};
}

void Block::for_own_item(ir::Size count, llvm::function_ref<void(Value)> work) const {
  const Value item = emit.add(emit.multiply(number, kThreads), thread);
  emit.when(is_below(emit, item, count), [&] { work(item); });
}

void Block::barrier() const { emit.make<mlir::gpu::BarrierOp>(); }

Value Block::exchange(Value scalar, int64_t bits) const {
  const auto shuffle = [&](Value word) -> Value {
    return emit
        .make<mlir::gpu::ShuffleOp>(word, static_cast<int32_t>(bits), kWarp, mlir::gpu::ShuffleMode::XOR)
        .getShuffleResult();
  };
  const mlir::Type type = scalar.getType();
  const mlir::Type word = emit.getI32Type();
  if (type.getIntOrFloatBitWidth() == 32)
    return emit.make<arith::BitcastOp>(type, shuffle(emit.make<arith::BitcastOp>(word, scalar)));
  const mlir::Type wide = emit.getI64Type();
  const Value whole = emit.make<arith::BitcastOp>(wide, scalar);
  const auto half = [&](int64_t shift) -> Value {
    const Value part = emit.make<arith::TruncIOp>(word, emit.make<arith::ShRUIOp>(whole, emit.index(shift)));
    return emit.make<arith::ShLIOp>(emit.make<arith::ExtUIOp>(wide, shuffle(part)), emit.index(shift));
  };
  const Value low = half(0);
  return emit.make<arith::BitcastOp>(type, emit.make<arith::OrIOp>(low, half(32)));
}

Value is_below(Emitter& emit, Value index, ir::Size limit) {
  return emit.compare(arith::CmpIPredicate::ult, index, limit);
}

Value only_lane(Emitter& emit, Value vector) { return emit.make<mlir::vector::ExtractOp>(vector, 0); }

void store_scalar(Emitter& emit, const Pointer& pointer, Value scalar) {
  store_vector(emit, pointer, emit.splat(scalar, 1));
}

}  // namespace braze::codegen::cuda
