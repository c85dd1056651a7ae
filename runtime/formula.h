#pragma once

#include <algorithm>
#include <cstdint>

namespace braze::runtime {

/// One of a list that gives a program's sizes from the symbols of a call.
struct Formula {
  enum class Kind : uint8_t { Constant, Symbol, Sum, Product, Quotient, Minimum, Maximum };

  Kind kind = Kind::Constant;
  /// The constant, the symbol's number, or the places of two earlier formulas.
  int64_t first = 0;
  int64_t second = 0;
};

constexpr int64_t floor_div(int64_t a, int64_t b) { return (a / b) - (a % b < 0 ? 1 : 0); }

/// For the kinds that have two operands.
constexpr int64_t apply(Formula::Kind kind, int64_t a, int64_t b) {
  if (kind == Formula::Kind::Sum) return a + b;
  if (kind == Formula::Kind::Product) return a * b;
  // Only work of no elements divides by zero.
  if (kind == Formula::Kind::Quotient) return b == 0 ? 0 : floor_div(a, b);
  return kind == Formula::Kind::Minimum ? std::min(a, b) : std::max(a, b);
}

}  // namespace braze::runtime
