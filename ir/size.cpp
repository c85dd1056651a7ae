#include "ir/size.h"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <tuple>
#include <utility>

#include "ir/polynomial.h"

namespace braze::ir {

using Kind = Size::Kind;

struct SizeScope::State {
  Ints symbols;
  Assumptions* assumptions = nullptr;
  State* outer = nullptr;
  // The passes ask the same few questions over and over.
  std::map<std::tuple<Kind, int64_t, int64_t>, Size> results;
  std::map<int64_t, bool> proofs;
};

namespace {

constexpr int kMaxRelaxations = 4;

thread_local SizeScope::State* scope = nullptr;

std::optional<int64_t> lower_bound(const Polynomial& terms);

std::optional<int64_t> lower_bound_of_atom(Size factor) {
  const auto [kind, first, second] = factor.parts();
  if (kind == Kind::Symbol) return kSmallestSymbol;
  const std::optional<int64_t> a = lower_bound(terms_of(first));
  const std::optional<int64_t> b = lower_bound(terms_of(second));
  if (kind == Kind::Maximum) return std::max(a, b);
  if (kind == Kind::Minimum) return std::min(a, b);
  if (a && second.is_constant()) return floor_div(*a, second.word());
  return a >= 0 ? std::optional<int64_t>(0) : std::nullopt;
}

/// Counts each factor from its own bound. No coefficient may then be negative.
std::optional<int64_t> lower_bound(const Polynomial& terms) {
  Polynomial shifted;
  for (const auto& [factors, coefficient] : terms) {
    Polynomial term = {{{}, coefficient}};
    for (const Size factor : factors) {
      const std::optional<int64_t> bound = lower_bound_of_atom(factor);
      if (!bound) return std::nullopt;
      Polynomial from_bound = terms_of(*bound);
      from_bound[{factor}] = 1;
      add_product(term, Polynomial(std::exchange(term, {})), from_bound);
    }
    add_product(shifted, term, terms_of(1));
  }
  const auto constant = shifted.extract(Monomial());
  if (std::ranges::any_of(shifted, [](const auto& term) { return term.second < 0; })) return std::nullopt;
  return constant ? constant.mapped() : 0;
}

/// floor(n / d) lies between (n - d + 1) / d and n / d. That relates a window's count to the size it covers.
bool proves_not_negative(const Polynomial& terms, int relaxations) {
  if (lower_bound(terms) >= 0) return true;
  if (relaxations == 0) return false;
  for (const auto& [factors, coefficient] : terms) {
    for (const Size factor : factors) {
      const auto [kind, numerator, divisor] = factor.parts();
      if (kind != Kind::Quotient || !divisor.is_constant()) continue;
      Polynomial rest = terms;
      const Size times = size_of(divide(rest, terms_of(factor)));
      const bool adds = lower_bound(terms_of(times)) >= 0;
      if (!adds && !(lower_bound(terms_of(-times)) >= 0)) continue;
      // An integer above -1 is not negative.
      const Size scaled = (times * (adds ? numerator - divisor + 1 : numerator)) + (size_of(rest) * divisor);
      return proves_not_negative(terms_of(scaled + divisor - 1), relaxations - 1);
    }
  }
  return false;
}

/// No coefficient of `terms` is a multiple of `divisor`, and it is not constant.
Size quotient_by_constant(Polynomial terms, int64_t divisor) {
  const auto constant = terms.extract(Monomial());
  const int64_t offset = constant ? constant.mapped() : 0;
  int64_t common = divisor;
  for (const auto& [factors, coefficient] : terms) common = std::gcd(common, coefficient);
  const int64_t whole = floor_div(offset, divisor);
  const int64_t rest = (offset - (whole * divisor)) / common;
  for (auto& [factors, coefficient] : terms) coefficient /= common;
  const Size variable = size_of(terms);
  divisor /= common;
  // Strided layers in a row stay one quotient.
  if (const Size::Parts inner = variable.parts(); inner.kind == Kind::Quotient && inner.second.is_constant())
    return ((inner.first + (inner.second * rest)) / (inner.second * divisor)) + whole;
  return atom({Kind::Quotient, variable + rest, divisor}) + whole;
}

Size quotient(Size dividend, Size divisor) {
  if (divisor == 0) return 0;
  Polynomial terms = terms_of(dividend);
  const Size whole = size_of(divide(terms, terms_of(divisor)));
  const Size rest = size_of(terms);
  if (are_constant(rest, divisor)) return whole + (rest / divisor);
  if (divisor.is_constant()) return whole + quotient_by_constant(std::move(terms), divisor.word());
  if (rest == 0 || (is_never_negative(rest) && is_surely_below(rest, divisor))) return whole;
  // Long division may have traded a plain quotient for one of a negative number.
  if (!is_never_negative(rest)) return atom({Kind::Quotient, dividend, divisor});
  return whole + atom({Kind::Quotient, rest, divisor});
}

Size combine(Kind kind, Size a, Size b) {
  if (kind == Kind::Quotient) return quotient(a, b);
  if (kind == Kind::Sum || kind == Kind::Product) {
    Polynomial terms = kind == Kind::Sum ? terms_of(a) : Polynomial();
    add_product(terms, terms_of(kind == Kind::Sum ? 1 : a), terms_of(b));
    return size_of(terms);
  }
  if (is_surely_at_most(a, b)) return kind == Kind::Minimum ? a : b;
  if (is_surely_at_most(b, a)) return kind == Kind::Minimum ? b : a;
  return a.text() < b.text() ? atom({kind, a, b}) : atom({kind, b, a});
}

void assume_not_negative(Size size) {
  if (is_never_negative(size)) return;
  if (scope->assumptions == nullptr) throw std::logic_error("code depends on the sign of " + size.text());
  if (std::ranges::find(*scope->assumptions, size) == scope->assumptions->end())
    scope->assumptions->push_back(size);
}

}  // namespace

Size Size::symbol(int64_t number) { return atom({Kind::Symbol, number}); }

Size Size::from_word(int64_t word) {
  Size size;
  size.word_ = word;
  return size;
}

Size Size::from_parts(const Parts& parts) {
  const auto [kind, a, b] = parts;
  if (kind == Kind::Constant) return a;
  if (kind == Kind::Symbol) return symbol(a.word_);
  if (are_constant(a, b)) return apply(kind, a.word_, b.word_);
  if (scope == nullptr) return combine(kind, a, b);
  const std::tuple key(kind, a.word_, b.word_);
  if (const auto known = scope->results.find(key); known != scope->results.end()) return known->second;
  return scope->results.emplace(key, combine(kind, a, b)).first->second;
}

Size::Parts Size::parts() const {
  return is_constant() ? Parts{Kind::Constant, *this} : expression_of(*this).parts;
}

int64_t Size::constant_term() const {
  if (is_constant()) return word_;
  const auto& [factors, coefficient] = *expression_of(*this).terms.rbegin();
  return factors.empty() ? coefficient : 0;
}

std::string Size::text() const { return is_constant() ? std::to_string(word_) : expression_of(*this).text; }

int64_t Size::evaluate(Ints symbols) const {
  const auto& [kind, first, second] = expression_of(*this).parts;
  if (kind != Kind::Symbol) return apply(kind, first.at(symbols), second.at(symbols));
  if (first.word_ >= std::ssize(symbols)) throw std::logic_error(text() + " has no value");
  return symbols[first.word_];
}

int64_t Size::current() const { return is_constant() ? word_ : evaluate(SizeScope::symbols()); }

int64_t Size::hint() const { return is_constant() ? word_ : std::max(kSmallestSymbol, current()); }

int64_t Size::pinned() const {
  if (is_constant()) return word_;
  const int64_t value = current();
  assume_not_negative(*this - value);
  assume_not_negative(value - *this);
  return value;
}

bool is_never_negative(Size size) {
  if (size.is_constant()) return size.word() >= 0;
  const auto prove = [&] { return proves_not_negative(expression_of(size).terms, kMaxRelaxations); };
  if (scope == nullptr) return prove();
  if (const auto known = scope->proofs.find(size.word()); known != scope->proofs.end()) return known->second;
  return scope->proofs.emplace(size.word(), prove()).first->second;
}

bool operator<(Size a, Size b) {
  if (are_constant(a, b)) return a.word() < b.word();
  const bool is_below = a.current() < b.current();
  assume_not_negative(is_below ? b - a - 1 : a - b);
  return is_below;
}

bool hold(const Assumptions& assumptions, Ints symbols) {
  return std::ranges::all_of(assumptions, [&](Size size) { return size.at(symbols) >= 0; });
}

SizeScope::SizeScope(Ints symbols, Assumptions* assumptions)
    : state_(std::make_unique<State>(symbols, assumptions, scope)) {
  scope = state_.get();
}

SizeScope::~SizeScope() { scope = state_->outer; }

Ints SizeScope::symbols() { return scope == nullptr ? Ints() : scope->symbols; }

std::string spell_sizes(std::string text) {
  constexpr std::string_view kFirstDigits = "90000000000";
  if (SizeScope::symbols().empty()) return text;
  std::string spelled;
  size_t done = 0;
  for (size_t start = text.find(kFirstDigits); start != std::string::npos;) {
    int64_t word = 0;
    const size_t end = std::from_chars(&text[start], text.data() + text.size(), word).ptr - text.data();
    if (const Expression* expression = find_expression(word)) {
      spelled.append(text, done, start - done).append("{" + expression->text + "}");
      done = end;
    }
    start = text.find(kFirstDigits, end);
  }
  return spelled.append(text, done);
}

}  // namespace braze::ir
