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
  Value to_bits(Value x) { return emit_.make<arith::BitcastOp>(bits_, x); }
  Value from_bits(Value bits) { return emit_.make<arith::BitcastOp>(real_, bits); }

  Value polynomial(Value x, std::initializer_list<double> coefficients) {
    Value sum;
    for (const double coefficient : coefficients)
      sum = sum ? fma(sum, x, number(coefficient)) : number(coefficient);
    return sum;
  }

  Value power_of_two(Value exponent) {
    return from_bits(
        emit_.make<arith::ShLIOp>(emit_.add(exponent, integer(kExponentBias)), integer(kMantissaBits)));
  }

 private:
  Emitter& emit_;
  mlir::Type real_;
  mlir::Type bits_;
};

/// exp(x) = 2^n exp(r), with |r| <= ln(2) / 2. Gives exp(r) and the integer n.
std::pair<Value, Value> exp_in_parts(Emitter& emit, Value x) {
  Floats f(emit, x);
  // Adding this rounds to an integer, which is left in the low bits.
  const Value shifter = f.number(0x1.8p23);
  const Value shifted = f.fma(x, f.number(std::numbers::log2e), shifter);
  const Value n = f.sub(shifted, shifter);
  const Value r = f.fma(n, f.number(-kLn2Low), f.fma(n, f.number(-kLn2High), x));
  const Value scaled =
      f.polynomial(r, {0.00138146259, 0.00836873688, 0.0416683891, 0.166665205, 0.499999934, 1, 1});
  return {scaled, emit.subtract(f.to_bits(shifted), f.to_bits(shifter))};
}

/// For results that are normal numbers or NaN.
Value moderate_exp(Emitter& emit, Value x) {
  Floats f(emit, x);
  const auto [scaled, exponent] = exp_in_parts(emit, x);
  return f.mul(scaled, f.power_of_two(exponent));
}

}  // namespace

Value exp_float32(Emitter& emit, Value input) {
  Floats f(emit, input);
  // Masked scores are common, and a product that underflows is slow on some processors.
  const Value vanishes = f.is(input, CmpFPredicate::OLT, -104);
  const auto [scaled, exponent] = exp_in_parts(emit, f.at_most(f.where(vanishes, f.number(0), input), 89));
  // Two factors reach the denormals and infinity.
  const Value half = emit.make<arith::ShRSIOp>(exponent, f.integer(1));
  const Value result =
      f.mul(f.mul(scaled, f.power_of_two(half)), f.power_of_two(emit.subtract(exponent, half)));
  return f.where(vanishes, f.number(0), result);
}

Value softmax_exp_float32(Emitter& emit, Value input) {
  Floats f(emit, input);
  return f.where(f.is(input, CmpFPredicate::OLT, -87), f.number(0), moderate_exp(emit, f.at_most(input, 88)));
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

// An odd polynomial up to 0.625, and 1 - 2 / (exp(2x) + 1) beyond
Value tanh_float32(Emitter& emit, Value input) {
  Floats f(emit, input);
  const Value x = emit.make<math::AbsFOp>(input);
  const Value z = f.mul(x, x);
  const Value series =
      f.polynomial(z, {-0.00571704451, 0.0206505868, -0.0537434979, 0.133314913, -0.333332839});
  const Value near = f.fma(f.mul(series, z), x, x);
  const Value growth = moderate_exp(emit, f.at_most(f.add(x, x), 40));
  const Value far = f.sub(f.number(1), f.div(f.number(2), f.add(growth, f.number(1))));
  return emit.make<math::CopySignOp>(f.where(f.is(x, CmpFPredicate::OLT, 0.625), near, far), input);
}

// An odd polynomial up to 1; up to 4, a polynomial for log(1 - erf(x)); 1 beyond
Value erf_float32(Emitter& emit, Value input) {
  Floats f(emit, input);
  const Value x = f.at_most(emit.make<math::AbsFOp>(input), 4);
  const Value excess = f.polynomial(f.mul(x, x), {7.88912286e-05, -0.000802084228, 0.00518953545,
                                                  -0.0268544446, 0.112836002, -0.376126271, 0.12837917});
  const Value log_rest = f.polynomial(x, {0.000185574071, -0.00293960789, 0.0218053206, -0.103037373,
                                          -0.638225672, -1.12704004, -0.00035371876});
  const Value far = f.sub(f.number(1), moderate_exp(emit, log_rest));
  return emit.make<math::CopySignOp>(f.where(f.is(x, CmpFPredicate::OLT, 1), f.fma(excess, x, x), far),
                                     input);
}

}  // namespace braze::codegen
