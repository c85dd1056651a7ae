#pragma once

#include <map>
#include <optional>

#include "ir/size.h"

// The normal form of symbolic sizes. Equal forms share one entry of a table that lasts as long as the
// process.
namespace braze::ir {

/// Symbols, quotients, minima and maxima, in the order of their texts.
using Monomial = std::vector<Size>;

/// By degree, and then by text. It does not depend on what a process has seen before, and survives
/// multiplication, as long division needs.
struct HighestFirst {
  bool operator()(const Monomial& a, const Monomial& b) const;
};

/// Has no coefficient of zero.
using Polynomial = std::map<Monomial, int64_t, HighestFirst>;

struct Expression {
  Size::Parts parts;
  Polynomial terms;
  std::string text;
};

/// Null if the word names none.
const Expression* find_expression(int64_t word);
const Expression& expression_of(Size size);

Polynomial terms_of(Size size);
Size size_of(const Polynomial& terms);
/// A factor that is not taken apart.
Size atom(const Size::Parts& parts);

void add_product(Polynomial& sum, const Polynomial& a, const Polynomial& b);
/// Leaves the remainder in `dividend`.
Polynomial divide(Polynomial& dividend, const Polynomial& divisor);

}  // namespace braze::ir
