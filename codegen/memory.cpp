#include "codegen/memory.h"

#include <bit>
#include <numeric>

#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/TypeUtilities.h>

#include "codegen/scalar_rules.h"

namespace braze::codegen {
namespace {

namespace LLVM = mlir::LLVM;
using mlir::arith::CmpIPredicate;

constexpr unsigned kCacheLine = 64;

mlir::Type stored_type(mlir::Type element) {
  return element.isInteger(1) ? mlir::IntegerType::get(element.getContext(), 8) : element;
}

unsigned alignment(const Pointer& pointer) { return ir::bytes_of(pointer.element); }

Value to_stored(Emitter& emit, Value value) {
  return emit_cast(emit, value, stored_type(mlir::getElementTypeOrSelf(value)));
}

Position with_lane_numbers(Emitter& emit, Position position, const Lanes& lanes) {
  position[lanes.dim] = emit.add(position[lanes.dim], emit.lane_numbers(lanes.width));
  return position;
}

Value full_mask(Emitter& emit, Value mask, int64_t width) {
  return emit.splat(mask ? mask : emit.number(emit.getI1Type(), 1), width);
}

/// The two loads overlap by one element, so that the second ends at the last that is wanted.
Value load_every_other(Emitter& emit, const Pointer& pointer, int64_t width) {
  const Value first = load_vector(emit, pointer, width);
  const Value second = load_vector(emit, pointer.plus(emit, width - 1), width);
  ir::Dims lanes;
  for (int64_t place = 0; place < 2 * width; place += 2) lanes.push_back(place < width ? place : place + 1);
  return emit.make<mlir::vector::ShuffleOp>(first, second, lanes);
}

}  // namespace

Pointer Pointer::plus(Emitter& emit, Value elements) const {
  const mlir::Type type = shaped_like(elements.getType(), address.getType());
  return {emit.make<LLVM::GEPOp>(type, stored_type(element), address, mlir::ValueRange{elements}), element};
}

Pointer emit_scratch(Emitter& emit, mlir::Type element, int64_t size) {
  const mlir::OpBuilder::InsertionGuard guard(emit);
  emit.setInsertionPointToStart(&emit.function().front());
  const auto pointer = LLVM::LLVMPointerType::get(emit.getContext());
  return {emit.make<LLVM::AllocaOp>(pointer, stored_type(element), emit.index(size), kCacheLine), element};
}

Value emit_mask(Emitter& emit, const Lanes& lanes) {
  if (lanes.count) {
    // In 32 bits, the comparison takes half the registers.
    const auto narrow = [&](Value value) { return emit_cast(emit, value, emit.getI32Type()); };
    return emit.make<mlir::arith::CmpIOp>(CmpIPredicate::slt, narrow(emit.lane_numbers(lanes.width)),
                                          emit.splat(narrow(lanes.count), lanes.width));
  }
  if (lanes.active == lanes.width) return {};
  return emit.compare(CmpIPredicate::ult, emit.lane_numbers(lanes.width), lanes.active);
}

Value emit_guards(Emitter& emit, std::span<const ir::Guard> guards, const Position& position) {
  Value inside;
  for (const ir::Guard& guard : guards) {
    // As an unsigned number, a negative index is above every limit.
    const Value index = emit.evaluate(guard.index, position);
    inside = emit.both(inside, emit.compare(CmpIPredicate::ult, index, guard.limit));
    if (guard.multiple > 1) inside = emit.both(inside, emit.equals(emit.remainder(index, guard.multiple), 0));
  }
  return inside;
}

Value load_scalar(Emitter& emit, const Pointer& pointer) {
  const Value stored =
      emit.make<LLVM::LoadOp>(stored_type(pointer.element), pointer.address, alignment(pointer));
  return emit_cast(emit, stored, pointer.element);
}

Value load_vector(Emitter& emit, const Pointer& pointer, int64_t width, Value mask, Value fill) {
  const auto type = mlir::VectorType::get({width}, stored_type(pointer.element));
  const bool scattered = llvm::isa<mlir::VectorType>(pointer.address.getType());
  if (!mask && !scattered) {
    return emit_cast(emit, emit.make<LLVM::LoadOp>(type, pointer.address, alignment(pointer)),
                     pointer.element);
  }
  mask = full_mask(emit, mask, width);
  fill = fill ? to_stored(emit, fill) : emit.number(type, 0);
  const Value stored =
      scattered ? Value(emit.make<LLVM::masked_gather>(type, pointer.address, mask, fill, alignment(pointer)))
                : emit.make<LLVM::MaskedLoadOp>(type, pointer.address, mask, fill, alignment(pointer));
  return emit_cast(emit, stored, pointer.element);
}

void store_vector(Emitter& emit, const Pointer& pointer, Value vector, Value mask) {
  vector = to_stored(emit, vector);
  if (llvm::isa<mlir::VectorType>(pointer.address.getType())) {
    emit.make<LLVM::masked_scatter>(vector, pointer.address,
                                    full_mask(emit, mask, ir::size_of(vector).pinned()), alignment(pointer));
  } else if (mask) {
    emit.make<LLVM::MaskedStoreOp>(vector, pointer.address,
                                   full_mask(emit, mask, ir::size_of(vector).pinned()), alignment(pointer));
  } else {
    emit.make<LLVM::StoreOp>(vector, pointer.address, alignment(pointer));
  }
}

void store_first_lanes(Emitter& emit, const Pointer& pointer, Value vector, int64_t count) {
  for (int64_t first = 0; first < count;) {
    ir::Dims piece(std::bit_floor(static_cast<uint64_t>(count - first)));
    std::iota(piece.begin(), piece.end(), first);
    store_vector(emit, pointer.plus(emit, first), emit.make<mlir::vector::ShuffleOp>(vector, vector, piece));
    first += std::ssize(piece);
  }
}

void prefetch(Emitter& emit, const Pointer& pointer, int64_t count, CacheLevel level) {
  for (int64_t offset = 0; offset < count; offset += kCacheLine / ir::bytes_of(pointer.element)) {
    emit.make<LLVM::Prefetch>(pointer.plus(emit, offset).address, /*rw=*/0, static_cast<int>(level),
                              /*cache=*/1);
  }
}

Value load(Emitter& emit, const Pointer& buffer, const ir::Access& access, const Position& position,
           const Lanes& lanes) {
  const auto at = [&](const Position& where) {
    return buffer.plus(emit, emit.evaluate(access.address, where));
  };
  const auto fill = [&] {
    return access.fill ? emit.constant(mlir::VectorType::get({lanes.width}, buffer.element), access.fill)
                       : Value();
  };
  const bool varies = lanes.dim >= 0 && access.depends_on(lanes.dim);
  if (varies && access.is_irregular_along(lanes.dim)) {
    const Position each = with_lane_numbers(emit, position, lanes);
    const Value mask = emit.both(emit_mask(emit, lanes), emit_guards(emit, access.guards, each));
    const bool consecutive = !access.address.divides(lanes.dim) && access.stride(lanes.dim) == 1;
    const Pointer pointer =
        consecutive ? at(position)
                    : buffer.plus(emit, emit.splat(emit.evaluate(access.address, each), lanes.width));
    return load_vector(emit, pointer, lanes.width, mask, fill());
  }
  const auto inside = [&]() -> Values {
    Pointer pointer = at(position);
    if (!varies) return {emit.splat(load_scalar(emit, pointer), lanes.width)};
    const Value mask = emit_mask(emit, lanes);
    const ir::Size stride = access.stride(lanes.dim);
    if (stride == 2 && !mask && !emit.calls_libdevice())
      return {load_every_other(emit, pointer, lanes.width)};
    if (stride != 1) pointer = pointer.plus(emit, emit.multiply(emit.lane_numbers(lanes.width), stride));
    return {load_vector(emit, pointer, lanes.width, mask)};
  };
  const Value guards = emit_guards(emit, access.guards, position);
  return (guards ? emit.choose(guards, inside, [&] { return Values{fill()}; }) : inside()).front();
}

void store(Emitter& emit, const Pointer& buffer, const ir::Index& address, const Position& position,
           const Lanes& lanes, Value vector) {
  Pointer pointer = buffer.plus(emit, emit.evaluate(address, position));
  if (lanes.width > 1 && address.linear.step(lanes.dim) != 1) {
    pointer =
        pointer.plus(emit, emit.multiply(emit.lane_numbers(lanes.width), address.linear.step(lanes.dim)));
  } else if (lanes.active < lanes.width && !lanes.count && !emit.calls_libdevice()) {
    return store_first_lanes(emit, pointer, vector, lanes.active);
  }
  store_vector(emit, pointer, vector, emit_mask(emit, lanes));
}

}  // namespace braze::codegen
