#include "codegen/cuda/block.h"

#include <mlir/Dialect/GPU/IR/GPUDialect.h>
#include <mlir/Dialect/LLVMIR/NVVMDialect.h>

namespace braze::codegen::cuda {

namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;

// Fewer are better spread over more threads.
constexpr int64_t kElementsWorthVectors = 1024;

Pointer Block::shared(mlir::Type element, int64_t bytes_before) const {
  return {Pointer{shared_memory, emit.getI8Type()}.plus(emit, bytes_before).address, element};
}

void Block::for_own_item(ir::Size count, llvm::function_ref<void(Value)> work) const {
  const Value item = emit.add(emit.multiply(number, kThreads), thread);
  emit.when(is_below(emit, item, count), [&] { work(item); });
}

void Block::barrier() const { emit.make<mlir::gpu::BarrierOp>(); }

Value Block::is_last_of(int64_t count, Value counter) const {
  const mlir::Type word = emit.getI32Type();
  const auto fence = [&] { emit.make<mlir::NVVM::MembarOp>(mlir::NVVM::MemScopeKind::GPU); };
  const auto constant = [&](int64_t value) { return emit.number(word, static_cast<double>(value)); };
  fence();
  barrier();
  emit.when(emit.equals(thread, 0), [&] {
    // It wraps to zero, ready for the next launch.
    const Value before = emit.make<LLVM::AtomicRMWOp>(
        LLVM::AtomicBinOp::uinc_wrap, Pointer{counters, word}.plus(emit, counter).address,
        constant(count - 1), LLVM::AtomicOrdering::monotonic, "device");
    fence();
    store_scalar(emit, shared(word), before);
  });
  barrier();
  const Value is_last = emit.make<arith::CmpIOp>(arith::CmpIPredicate::eq, load_scalar(emit, shared(word)),
                                                 constant(count - 1));
  barrier();
  return is_last;
}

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

/// As many as fill an access of the narrowest type. Bytes count as words, or a mask would make them too many.
int64_t lanes_for(const Body& body, const ir::Shape& sizes, int64_t dim, Grain grain) {
  int64_t lanes = 2;
  for (const Transfer& transfer : llvm::concat<const Transfer>(body.loads, body.stores)) {
    if (!transfer.access.is_streamed_along(dim)) return 1;
    const int64_t bytes = ir::bytes_of(ir::element_of(transfer.value));
    if (transfer.access.depends_on(dim))
      lanes = std::max(lanes, runtime::cuda::kWidestAccess / (bytes == 1 ? 4 : bytes));
  }
  if (grain == Grain::Fine || ir::product(sizes).hint() < kElementsWorthVectors) return 1;
  while (sizes[dim] % lanes != 0) lanes /= 2;
  return lanes;
}

Pointer moved_at(const Frame& frame, const Transfer& moved, const Position& position) {
  return frame.pointer(moved).plus(frame.emit(), frame.emit().evaluate(moved.access.address, position));
}

void store_scalar(Emitter& emit, const Pointer& pointer, Value scalar) {
  store_vector(emit, pointer, emit.splat(scalar, 1));
}

}  // namespace braze::codegen::cuda
