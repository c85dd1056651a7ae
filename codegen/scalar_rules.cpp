#include "codegen/scalar_rules.h"

#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/TypeUtilities.h>

#include "codegen/library_functions.h"
#include "codegen/math_functions.h"
#include "codegen/philox.h"

namespace braze::codegen {
namespace {

namespace arith = mlir::arith;
namespace math = mlir::math;
using arith::CmpFPredicate;
using arith::CmpIPredicate;
using ir::MapKind;

mlir::Type element(Value value) { return mlir::getElementTypeOrSelf(value); }
bool is_real(Value value) { return llvm::isa<mlir::FloatType>(element(value)); }

template <typename RealOp, typename IntegerOp, typename... Operands>
Value by_type(Emitter& emit, Value first, Operands... others) {
  if (is_real(first)) return emit.make<RealOp>(first, others...);
  return emit.make<IntegerOp>(first, others...);
}

Value compare(Emitter& emit, Value a, Value b, CmpFPredicate real, CmpIPredicate integer,
              CmpIPredicate boolean) {
  if (is_real(a)) return emit.make<arith::CmpFOp>(real, a, b);
  return emit.make<arith::CmpIOp>(element(a).isInteger(1) ? boolean : integer, a, b);
}

Value less(Emitter& emit, Value a, Value b) {
  return compare(emit, a, b, CmpFPredicate::OLT, CmpIPredicate::slt, CmpIPredicate::ult);
}

Value unequal(Emitter& emit, Value a, Value b) {
  return compare(emit, a, b, CmpFPredicate::UNE, CmpIPredicate::ne, CmpIPredicate::ne);
}

/// `a` if it wins or is NaN; a NaN in `b` makes the comparison false, and so is kept too.
Value extremum(Emitter& emit, Value a_wins, Value a, Value b) {
  // This form is one instruction.
  const Value winner = emit.make<arith::SelectOp>(a_wins, a, b);
  return is_real(a) ? emit.make<arith::SelectOp>(unequal(emit, a, a), a, winner) : winner;
}

/// float32 is computed inline; float64 goes to the C library.
Value transcendental(Emitter& emit, MapKind kind, Value x, Value (*inline_float32)(Emitter&, Value)) {
  return element(x).isF32() ? inline_float32(emit, x) : call_library(emit, stringifyMapKind(kind), {x});
}

/// The processor would trap on a zero divisor, and on the lowest integer over -1.
Value divide(Emitter& emit, Value a, Value b) {
  if (is_real(a)) return emit.make<arith::DivFOp>(a, b);
  const auto number = [&](double value) { return emit.number(a.getType(), value); };
  const Value negates = emit.make<arith::CmpIOp>(CmpIPredicate::eq, b, number(-1));
  const Value traps =
      emit.make<arith::OrIOp>(negates, emit.make<arith::CmpIOp>(CmpIPredicate::eq, b, number(0)));
  const Value quotient = emit.make<arith::DivSIOp>(a, emit.make<arith::SelectOp>(traps, number(1), b));
  return emit.make<arith::SelectOp>(negates, emit.subtract(number(0), a), quotient);
}

/// A count that is negative or too large shifts all bits out.
Value shift(Emitter& emit, MapKind kind, Value a, Value count) {
  const Value highest = emit.number(a.getType(), element(a).getIntOrFloatBitWidth() - 1);
  const Value limited = emit.make<arith::MinUIOp>(count, highest);
  if (kind == MapKind::Shr) return emit.make<arith::ShRSIOp>(a, limited);
  return emit.make<arith::SelectOp>(emit.make<arith::CmpIOp>(CmpIPredicate::ule, count, highest),
                                    emit.make<arith::ShLIOp>(a, limited), emit.number(a.getType(), 0));
}

/// C++ leaves NaN and values out of range undefined. Like x86, this gives the lowest integer for them.
Value truncate_to_integer(Emitter& emit, Value input, mlir::Type type) {
  const double limit =
      std::ldexp(1.0, static_cast<int>(mlir::getElementTypeOrSelf(type).getIntOrFloatBitWidth()) - 1);
  const Value fits = less(emit, emit.make<math::AbsFOp>(input), emit.number(input.getType(), limit));
  return emit.make<arith::FPToSIOp>(
      type, emit.make<arith::SelectOp>(fits, input, emit.number(input.getType(), -limit)));
}

mlir::Type like(Value model, mlir::Type scalar) { return shaped_like(model.getType(), scalar); }

/// A bfloat16 is the upper half of a float32.
Value from_bfloat16(Emitter& emit, Value bits) {
  const Value wide = emit.make<arith::ExtUIOp>(like(bits, emit.getI32Type()), bits);
  return emit.make<arith::BitcastOp>(like(bits, emit.getF32Type()),
                                     emit.make<arith::ShLIOp>(wide, emit.number(wide.getType(), 16)));
}

/// Rounds to the nearest, and to even on a tie. The processors' own instruction would flush subnormals.
Value to_bfloat16(Emitter& emit, Value x) {
  constexpr double kBelowHalf = 0x7FFF;
  constexpr double kQuietNan = 0x7FC00000;
  const Value bits = emit.make<arith::BitcastOp>(like(x, emit.getI32Type()), x);
  const auto number = [&](double value) { return emit.number(bits.getType(), value); };
  const Value odd = emit.make<arith::AndIOp>(emit.make<arith::ShRUIOp>(bits, number(16)), number(1));
  const Value raised = emit.make<arith::AddIOp>(bits, emit.make<arith::AddIOp>(odd, number(kBelowHalf)));
  const Value rounded = emit.make<arith::SelectOp>(unequal(emit, x, x), number(kQuietNan), raised);
  return emit.make<arith::TruncIOp>(like(x, emit.getI16Type()),
                                    emit.make<arith::ShRUIOp>(rounded, number(16)));
}

Value from_float16(Emitter& emit, Value bits) {
  const Value half = emit.make<arith::BitcastOp>(like(bits, emit.getF16Type()), bits);
  return emit.make<arith::ExtFOp>(like(bits, emit.getF32Type()), half);
}

Value to_float16(Emitter& emit, Value x) {
  return emit.make<arith::BitcastOp>(like(x, emit.getI16Type()),
                                     emit.make<arith::TruncFOp>(like(x, emit.getF16Type()), x));
}

}  // namespace

Value emit_cast(Emitter& emit, Value input, mlir::Type to) {
  const mlir::Type from = element(input);
  const mlir::Type type = shaped_like(input.getType(), to);
  if (from == to) return input;
  if (to.isInteger(1)) return unequal(emit, input, emit.number(input.getType(), 0));
  if (from.isInteger(1)) return emit.make<arith::SelectOp>(input, emit.number(type, 1), emit.number(type, 0));
  if (from.isInteger() != to.isInteger()) {
    return to.isInteger() ? truncate_to_integer(emit, input, type) : emit.make<arith::SIToFPOp>(type, input);
  }
  if (from.getIntOrFloatBitWidth() < to.getIntOrFloatBitWidth()) {
    return to.isInteger() ? Value(emit.make<arith::ExtSIOp>(type, input))
                          : emit.make<arith::ExtFOp>(type, input);
  }
  return to.isInteger() ? Value(emit.make<arith::TruncIOp>(type, input))
                        : emit.make<arith::TruncFOp>(type, input);
}

Value emit_map(Emitter& emit, MapKind kind, const Values& inputs, mlir::Type result_element) {
  const Value a = inputs.front();
  const Value b = inputs.size() > 1 ? inputs[1] : nullptr;
  // clang-format off
  switch (kind) {
    case MapKind::Add: return by_type<arith::AddFOp, arith::AddIOp>(emit, a, b);
    case MapKind::Sub: return by_type<arith::SubFOp, arith::SubIOp>(emit, a, b);
    case MapKind::Mul: return by_type<arith::MulFOp, arith::MulIOp>(emit, a, b);
    case MapKind::Div: return divide(emit, a, b);
    case MapKind::Max: return extremum(emit, less(emit, b, a), a, b);
    case MapKind::Min: return extremum(emit, less(emit, a, b), a, b);
    case MapKind::And: return emit.make<arith::AndIOp>(a, b);
    case MapKind::Or: return emit.make<arith::OrIOp>(a, b);
    case MapKind::Xor: return emit.make<arith::XOrIOp>(a, b);
    case MapKind::Shl: case MapKind::Shr: return shift(emit, kind, a, b);
    case MapKind::Eq: return compare(emit, a, b, CmpFPredicate::OEQ, CmpIPredicate::eq, CmpIPredicate::eq);
    case MapKind::Ne: return unequal(emit, a, b);
    case MapKind::Lt: return less(emit, a, b);
    case MapKind::Le: return compare(emit, a, b, CmpFPredicate::OLE, CmpIPredicate::sle, CmpIPredicate::ule);
    case MapKind::Select: return emit.make<arith::SelectOp>(a, b, inputs[2]);
    case MapKind::Fma: return emit.make<math::FmaOp>(a, b, inputs[2]);
    case MapKind::Cast: return emit_cast(emit, a, result_element);
    case MapKind::From_BF16: return from_bfloat16(emit, a);
    case MapKind::From_F16: return from_float16(emit, a);
    case MapKind::To_BF16: return to_bfloat16(emit, a);
    case MapKind::To_F16: return to_float16(emit, a);
    case MapKind::Neg:
      if (is_real(a)) return emit.make<arith::NegFOp>(a);
      return emit.subtract(emit.number(a.getType(), 0), a);
    case MapKind::Abs: return by_type<math::AbsFOp, math::AbsIOp>(emit, a);
    case MapKind::Philox: return philox(emit, a, b, inputs[2], inputs[3]);
    case MapKind::Sqrt: return emit.make<math::SqrtOp>(a);
    case MapKind::Floor: return emit.make<math::FloorOp>(a);
    case MapKind::Ceil: return emit.make<math::CeilOp>(a);
    case MapKind::Trunc: return emit.make<math::TruncOp>(a);
    case MapKind::Round: return emit.make<math::RoundEvenOp>(a);
    case MapKind::Exp: return transcendental(emit, kind, a, exp_float32);
    case MapKind::Log: return transcendental(emit, kind, a, log_float32);
    case MapKind::Tanh: return transcendental(emit, kind, a, tanh_float32);
    case MapKind::Erf: return transcendental(emit, kind, a, erf_float32);
    case MapKind::Copysign: return emit.make<math::CopySignOp>(a, b);
    default: return call_library(emit, stringifyMapKind(kind), inputs);
  }
  // clang-format on
}

Value emit_identity(Emitter& emit, ir::ReduceKind kind, mlir::Type type) {
  if (kind == ir::ReduceKind::Sum) return emit.number(type, 0);
  if (kind == ir::ReduceKind::Product) return emit.number(type, 1);
  const mlir::Type scalar = mlir::getElementTypeOrSelf(type);
  const bool lowest = kind == ir::ReduceKind::Max;
  if (!scalar.isInteger()) return emit.number(type, lowest ? -HUGE_VAL : HUGE_VAL);
  const unsigned bits = scalar.getIntOrFloatBitWidth();
  return emit.constant(type, emit.getIntegerAttr(scalar, lowest ? llvm::APInt::getSignedMinValue(bits)
                                                                : llvm::APInt::getSignedMaxValue(bits)));
}

Value emit_combine(Emitter& emit, ir::ReduceKind kind, Value a, Value b) {
  constexpr std::array kCombiners = {MapKind::Add, MapKind::Max, MapKind::Min, MapKind::Mul};
  return emit_map(emit, kCombiners.at(static_cast<size_t>(kind)), {a, b}, element(a));
}

Value emit_combine_lanes(Emitter& emit, ir::ReduceKind kind, Value vector) {
  for (int64_t half = ir::size_of(vector).pinned() / 2; half > 0; half /= 2) {
    const auto part = [&](int64_t first) -> Value {
      return emit.make<mlir::vector::ShuffleOp>(vector, vector,
                                                llvm::to_vector(llvm::seq(first, first + half)));
    };
    const Value low = part(0);
    vector = emit_combine(emit, kind, low, part(half));
  }
  return vector;
}

}  // namespace braze::codegen
