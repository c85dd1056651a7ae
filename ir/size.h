#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "runtime/formula.h"

// Sizes, strides and offsets that may depend on symbols, whose values come with each call.
namespace braze::ir {

using Ints = std::span<const int64_t>;

/// No symbol stands for less: sizes of 0 and 1 change what ops do.
inline constexpr int64_t kSmallestSymbol = 2;

/// An integer, or a polynomial of symbols and of their quotients, minima and maxima. Either is one word, so
/// it fits wherever MLIR keeps a size.
///
/// `==` compares forms: sizes that differ by it may still be equal in some call. The other comparisons answer
/// for the scope's symbols, and note an assumption there unless their answer holds for all.
class Size {
 public:
  using Kind = runtime::Formula::Kind;
  struct Parts;

  Size() = default;
  Size(int64_t constant) : word_(constant) {  // NOLINT(google-explicit-constructor)
    if (!is_constant()) throw std::invalid_argument("it has a size beyond any tensor's");
  }
  template <std::floating_point Real>
  Size(Real) = delete;
  static Size symbol(int64_t number);
  static Size from_word(int64_t word);
  static Size from_parts(const Parts& parts);

  bool is_constant() const { return static_cast<uint64_t>(word_) - kFirstWord >= kMaxExpressions; }
  int64_t word() const { return word_; }
  /// Its outermost operation. A constant or a symbol has its number as the first operand.
  Parts parts() const;
  int64_t constant_term() const;
  /// Such as "384*s0 + 1".
  std::string text() const;

  int64_t at(Ints symbols) const { return is_constant() ? word_ : evaluate(symbols); }
  /// Its value in this thread's scope.
  int64_t current() const;
  /// The same for choices that affect only speed: a symbolic size counts as at least 2.
  int64_t hint() const;
  /// The same, with the assumption that it never has another.
  int64_t pinned() const;

  bool operator==(const Size&) const = default;

  static constexpr uint64_t kFirstWord = 9'000'000'000'000'000'000;
  static constexpr uint64_t kMaxExpressions = 1 << 24;

 private:
  int64_t evaluate(Ints symbols) const;

  int64_t word_ = 0;
};

struct Size::Parts {
  Kind kind = Kind::Constant;
  Size first;
  Size second;
};

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
using runtime::floor_div;

inline bool are_constant(Size a, Size b) { return a.is_constant() && b.is_constant(); }

inline Size operator+(Size a, Size b) {
  return are_constant(a, b) ? a.word() + b.word() : Size::from_parts({Size::Kind::Sum, a, b});
}
inline Size operator*(Size a, Size b) {
  return are_constant(a, b) ? a.word() * b.word() : Size::from_parts({Size::Kind::Product, a, b});
}
/// Without this, the product could be an Index too.
template <std::integral Integer>
Size operator*(Integer a, Size b) {
  return Size(a) * b;
}
inline Size operator-(Size a) { return a * -1; }
inline Size operator-(Size a, Size b) { return a + -b; }
/// Divisors are positive.
inline Size floor_div(Size a, Size b) { return Size::from_parts({Size::Kind::Quotient, a, b}); }
inline Size operator/(Size a, Size b) { return floor_div(a, b); }
inline Size operator%(Size a, Size b) { return a - (a / b * b); }
inline Size ceil_div(Size a, Size b) { return (a + b - 1) / b; }
inline Size round_up(Size a, Size b) { return ceil_div(a, b) * b; }
inline Size smaller(Size a, Size b) { return Size::from_parts({Size::Kind::Minimum, a, b}); }
inline Size larger(Size a, Size b) { return Size::from_parts({Size::Kind::Maximum, a, b}); }

inline Size& operator+=(Size& a, Size b) { return a = a + b; }
inline Size& operator-=(Size& a, Size b) { return a = a - b; }
inline Size& operator*=(Size& a, Size b) { return a = a * b; }
inline Size& operator/=(Size& a, Size b) { return a = a / b; }

/// False also where that holds but cannot be proved.
bool is_never_negative(Size size);
inline bool is_surely_at_most(Size a, Size b) {
  return are_constant(a, b) ? a.word() <= b.word() : is_never_negative(b - a);
}
inline bool is_surely_below(Size a, Size b) {
  return are_constant(a, b) ? a.word() < b.word() : is_never_negative(b - a - 1);
}

bool operator<(Size a, Size b);
inline bool operator>(Size a, Size b) { return b < a; }
inline bool operator<=(Size a, Size b) { return !(b < a); }
inline bool operator>=(Size a, Size b) { return !(a < b); }

/// Sizes that must not be negative for some code to be right.
using Assumptions = std::vector<Size>;
bool hold(const Assumptions& assumptions, Ints symbols);

/// Gives the symbols values on this thread while it lives. Without a place for `assumptions`, making one is
/// an error.
class SizeScope {
 public:
  explicit SizeScope(Ints symbols, Assumptions* assumptions = nullptr);
  SizeScope(const SizeScope&) = delete;
  SizeScope& operator=(const SizeScope&) = delete;
  ~SizeScope();

  /// Empty if this thread has no scope.
  static Ints symbols();

  struct State;

 private:
  std::unique_ptr<State> state_;
};

/// Printed IR, with each symbolic size written out in braces.
std::string spell_sizes(std::string text);

}  // namespace braze::ir
