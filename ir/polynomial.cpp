#include "ir/polynomial.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <unordered_map>

namespace braze::ir {
namespace {

using Kind = Size::Kind;

/// Readers take no lock: an entry never moves or changes.
class Table {
 public:
  static Table& instance() {
    static auto* const table = new Table();
    return *table;
  }

  const Expression* find(uint64_t number) const {
    return number < count_.load(std::memory_order_acquire) ? entry(number).get() : nullptr;
  }

  std::optional<Size> find(const std::string& text) {
    const std::scoped_lock lock(mutex_);
    const auto known = by_text_.find(text);
    return known == by_text_.end() ? std::nullopt : std::optional(known->second);
  }

  /// Without terms, it is an atom.
  Size add(Expression expression) {
    const std::scoped_lock lock(mutex_);
    if (const auto known = by_text_.find(expression.text); known != by_text_.end()) return known->second;
    const uint64_t number = count_;
    if (number == Size::kMaxExpressions) throw std::length_error("there are too many symbolic sizes");
    const Size size = Size::from_word(static_cast<int64_t>(Size::kFirstWord + number));
    if (expression.terms.empty()) expression.terms.emplace(Monomial{size}, 1);
    if (number % kPageSize == 0) pages_.at(number / kPageSize) = std::make_unique<Page>();
    entry(number) = std::make_unique<const Expression>(std::move(expression));
    by_text_.emplace(entry(number)->text, size);
    count_.store(number + 1, std::memory_order_release);
    return size;
  }

 private:
  static constexpr uint64_t kPageSize = 4096;
  using Page = std::array<std::unique_ptr<const Expression>, kPageSize>;

  Page::reference entry(uint64_t number) const { return (*pages_[number / kPageSize])[number % kPageSize]; }

  std::mutex mutex_;
  std::array<std::unique_ptr<Page>, Size::kMaxExpressions / kPageSize> pages_;
  std::atomic<uint64_t> count_ = 0;
  std::unordered_map<std::string_view, Size> by_text_;
};

bool precedes(Size a, Size b) { return a != b && expression_of(a).text < expression_of(b).text; }

std::string text_of(const Polynomial& terms) {
  std::string text;
  for (const auto& [factors, coefficient] : terms) {
    if (coefficient < 0) text += text.empty() ? "-" : " - ";
    if (coefficient > 0 && !text.empty()) text += " + ";
    const char* times = "";
    if (std::abs(coefficient) != 1 || factors.empty()) {
      text += std::to_string(std::abs(coefficient));
      times = "*";
    }
    for (const Size factor : factors) text += std::exchange(times, "*") + expression_of(factor).text;
  }
  return text;
}

Size::Parts outermost_operation(Polynomial terms) {
  auto [factors, coefficient] = std::pair<Monomial, int64_t>(*terms.begin());
  terms.erase(terms.begin());
  if (!terms.empty()) return {Kind::Sum, size_of({{factors, coefficient}}), size_of(terms)};
  if (coefficient != 1) return {Kind::Product, size_of({{factors, 1}}), coefficient};
  const Size last = factors.back();
  factors.pop_back();
  return {Kind::Product, size_of({{factors, 1}}), last};
}

}  // namespace

bool HighestFirst::operator()(const Monomial& a, const Monomial& b) const {
  return a.size() != b.size() ? a.size() > b.size() : std::ranges::lexicographical_compare(a, b, precedes);
}

const Expression* find_expression(int64_t word) {
  return Table::instance().find(static_cast<uint64_t>(word) - Size::kFirstWord);
}

const Expression& expression_of(Size size) {
  const Expression* expression = find_expression(size.word());
  if (expression == nullptr) throw std::invalid_argument("it has a size beyond any tensor's");
  return *expression;
}

Polynomial terms_of(Size size) {
  if (!size.is_constant()) return expression_of(size).terms;
  return size == 0 ? Polynomial() : Polynomial{{{}, size.word()}};
}

Size size_of(const Polynomial& terms) {
  if (terms.empty()) return 0;
  if (terms.begin()->first.empty()) return terms.begin()->second;
  std::string text = text_of(terms);
  if (const std::optional<Size> known = Table::instance().find(text)) return *known;
  return Table::instance().add({outermost_operation(terms), terms, std::move(text)});
}

Size atom(const Size::Parts& parts) {
  const std::string first = parts.first.text();
  const std::string second = parts.second.text();
  const auto grouped = [](const std::string& text) {
    return text.find_first_of(" *") == std::string::npos ? text : "(" + text + ")";
  };
  std::string text = (parts.kind == Kind::Minimum ? "min(" : "max(") + first + ", " + second + ")";
  if (parts.kind == Kind::Symbol) text = "s" + first;
  if (parts.kind == Kind::Quotient) text = "floor(" + grouped(first) + "/" + grouped(second) + ")";
  return Table::instance().add({parts, {}, std::move(text)});
}

void add_product(Polynomial& sum, const Polynomial& a, const Polynomial& b) {
  for (const auto& [first, first_coefficient] : a) {
    for (const auto& [second, second_coefficient] : b) {
      Monomial factors;
      std::ranges::merge(first, second, std::back_inserter(factors), precedes);
      const auto term = sum.try_emplace(std::move(factors)).first;
      term->second += first_coefficient * second_coefficient;
      if (term->second == 0) sum.erase(term);
    }
  }
}

Polynomial divide(Polynomial& dividend, const Polynomial& divisor) {
  const auto& [leading, leading_coefficient] = *divisor.begin();
  Polynomial quotient;
  Polynomial remainder;
  while (!dividend.empty()) {
    const auto& [factors, coefficient] = *dividend.begin();
    if (coefficient % leading_coefficient != 0 || !std::ranges::includes(factors, leading, precedes)) {
      remainder.insert(dividend.extract(dividend.begin()));
      continue;
    }
    Monomial rest;
    std::ranges::set_difference(factors, leading, std::back_inserter(rest), precedes);
    const int64_t times = quotient[rest] = coefficient / leading_coefficient;
    add_product(dividend, {{rest, -times}}, divisor);
  }
  dividend = std::move(remainder);
  return quotient;
}

}  // namespace braze::ir
