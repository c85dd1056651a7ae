// Except in log, the polynomials are weighted minimax fits on the stated intervals, highest power first.
#include "codegen/math_functions.h"

#include <numbers>

#include <mlir/Dialect/Math/IR/Math.h>

namespace braze::codegen {
namespace {

namespace arith = mlir::arith;
namespace math = mlir::math;
using arith::CmpFPredicate;

constexpr int kMantissaBits = 23;
constexpr int kExponentBias = 127;
// ln 2 in two parts. The first is short, so its product with an exponent is exact.
constexpr double kLn2High = 0x1.62e4p-1;  // NOLINT(modernize-use-std-numbers)
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

/// Arithmetic on float32 values of one shape, and on their bits.
class Floats {
 public:
  Floats(Emitter& emit, Value model)
      : emit_(emit), real_(model.getType()), bits_(shaped_like(real_, emit.getI32Type())) {}

  Value number(double value) { return emit_.number(real_, value); }
  Value integer(int32_t value) { return emit_.number(bits_, value); }
  Value add(Value a, Value b) { return emit_.make<arith::AddFOp>(a, b); }
  Value sub(Value a, Value b) { return emit_.make<arith::SubFOp>(a, b); }
  Value mul(Value a, Value b) { return emit_.make<arith::MulFOp>(a, b); }
  Value div(Value a, Value b) { return emit_.make<arith::DivFOp>(a, b); }
  Value fma(Value a, Value b, Value c) { return emit_.make<math::FmaOp>(a, b, c); }
  Value is(Value a, CmpFPredicate predicate, double b) {
    return emit_.make<arith::CmpFOp>(predicate, a, number(b));
  }
  Value where(Value condition, Value a, Value b) { return emit_.make<arith::SelectOp>(condition, a, b); }
  Value at_most(Value x, double limit) { return where(is(x, CmpFPredicate::OGT, limit), number(limit), x); }
  Value at_least(Value x, double limit) { return where(is(x, CmpFPredicate::OLT, limit), number(limit), x); }
  Value to_bits(Value x) { return emit_.make<arith::BitcastOp>(bits_, x); }
  Value from_bits(Value bits) { return emit_.make<arith::BitcastOp>(real_, bits); }

  Value polynomial(Value x, std::initializer_list<double> coefficients) {
    Value sum;
    for (const double coefficient : coefficients)
      sum = sum ? fma(sum, x, number(coefficient)) : number(coefficient);
    return sum;
  }

 private:
  Emitter& emit_;
  mlir::Type real_;
  mlir::Type bits_;
};

/// The integer n that is nearest to x times `factor`, and 2^n. That is zero for the lowest n, which is -127.
std::pair<Value, Value> nearest_power(Emitter& emit, Value x, double factor) {
  Floats f(emit, x);
  // Adding this rounds to an integer, which is left in the low bits.
  const Value shifter = f.number(0x1.8p23 + kExponentBias);
  const Value shifted = f.fma(x, f.number(factor), shifter);
  return {f.sub(shifted, shifter),
          f.from_bits(emit.make<arith::ShLIOp>(f.to_bits(shifted), f.integer(kMantissaBits)))};
}

/// exp(x) = 2^n (1 + q), for x from -88 to 88. Gives 2^n and q.
std::pair<Value, Value> exp_in_parts(Emitter& emit, Value x) {
  Floats f(emit, x);
  const auto [n, power] = nearest_power(emit, x, std::numbers::log2e);
  // Up to ln(2) / 2
  const Value r = f.fma(n, f.number(-std::numbers::ln2), x);
  return {power,
          f.fma(f.mul(r, r),
                f.polynomial(r, {0.00138682162, 0.00836643577, 0.0416674614, 0.16666545, 0.49999997}), r)};
}

Value moderate_expm1(Emitter& emit, Value x) {
  Floats f(emit, x);
  const auto [power, excess] = exp_in_parts(emit, x);
  return f.fma(power, excess, f.sub(power, f.number(1)));
}

}  // namespace

// exp(x) = exp(r) 2^n 2^n, with |r| <= ln(2). Two factors reach the denormals and infinity.
Value exp_float32(Emitter& emit, Value input) {
  Floats f(emit, input);
  // Masked scores are common, and a product that underflows is slow on some processors. Here a factor is
  // zero.
  const Value x = f.at_most(f.at_least(input, -176), 89);
  const auto [n, power] = nearest_power(emit, x, std::numbers::log2e / 2);
  const Value r = f.fma(n, f.number(-2 * kLn2Low), f.fma(n, f.number(-2 * kLn2High), x));
  const Value scaled = f.polynomial(
      r, {0.000196330715, 0.00141056534, 0.00833595544, 0.0416611917, 0.166666165, 0.500000358, 1, 1});
  return f.mul(f.mul(scaled, power), power);
}

Value softmax_exp_float32(Emitter& emit, Value input) {
  Floats f(emit, input);
  const auto [power, excess] = exp_in_parts(emit, f.at_most(f.at_least(input, -88), 88));
  return f.fma(power, excess, power);
}

// log(2^n m) = n ln(2) + 2 atanh(s), with s = (m - 1) / (m + 1) and m within a factor sqrt(2) of 1
Value log_float32(Emitter& emit, Value input) {
  Floats f(emit, input);
  const Value denormal = f.is(input, CmpFPredicate::OLT, 0x1p-126);
  const Value bits = f.to_bits(f.where(denormal, f.mul(input, f.number(0x1p23)), input));
  const Value above_lowest = emit.subtract(bits, f.to_bits(f.number(std::numbers::sqrt2 / 2)));
  const Value exponent = emit.make<arith::ShRSIOp>(above_lowest, f.integer(kMantissaBits));
  const Value m =
      f.from_bits(emit.subtract(bits, emit.make<arith::ShLIOp>(exponent, f.integer(kMantissaBits))));
  const Value n = f.sub(emit.make<arith::SIToFPOp>(input.getType(), exponent),
                        f.where(denormal, f.number(kMantissaBits), f.number(0)));

  // With d = m - 1, which is exact, 2s = d - sd. That keeps the rounding of s out of the leading term.
  const Value d = f.sub(m, f.number(1));
  const Value s = f.div(d, f.add(m, f.number(1)));
  const Value z = f.mul(s, s);
  const Value series = f.polynomial(z, {2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3});
  const Value log_m = f.fma(s, f.sub(f.mul(z, series), d), d);
  const Value result = f.fma(n, f.number(kLn2High), f.fma(n, f.number(kLn2Low), log_m));

  const Value not_positive = f.where(f.is(input, CmpFPredicate::OEQ, 0), f.number(-HUGE_VAL), f.number(NAN));
  const Value finite = f.where(f.is(input, CmpFPredicate::OGT, 0), result, not_positive);
  return f.where(f.is(input, CmpFPredicate::OEQ, HUGE_VAL), input, finite);
}

// tanh(x) = (exp(2x) - 1) / (exp(2x) + 1). Above a half it is 1 - 2 / (exp(2x) + 1), as the first form
// reaches 1 too soon, and its gradient 0.

Value tanh_float32(Emitter& emit, Value input) {
  Floats f(emit, input);
  const Value x = f.at_most(emit.make<math::AbsFOp>(input), 10);
  const Value growth = moderate_expm1(emit, f.add(x, x));
  const Value ratio = f.div(f.at_most(growth, 2), f.add(growth, f.number(2)));
  return emit.make<math::CopySignOp>(
      f.where(f.is(growth, CmpFPredicate::OGT, 2), f.sub(f.number(1), ratio), ratio), input);
}

// A polynomial for log(1 - erf(x)) up to 4, and 1 beyond
Value erf_float32(Emitter& emit, Value input) {
  Floats f(emit, input);
  const Value x = f.at_most(emit.make<math::AbsFOp>(input), 4);
  const Value excess = f.polynomial(x, {-3.94338967e-05, 0.000373030693, -0.00123286294, -0.000227033772,
                                        0.0193335395, -0.102817386, -0.63661623, -0.128379211});
  return emit.make<math::CopySignOp>(moderate_expm1(emit, f.fma(x, excess, emit.make<arith::NegFOp>(x))),
                                     input);
}

}  // namespace braze::codegen
