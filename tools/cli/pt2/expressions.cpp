#include <charconv>

#include "tools/cli/files.h"
#include "tools/cli/pt2/arithmetic.h"

namespace braze::cli {
namespace {

constexpr int kMaxDepth = 100;

struct Operator {
  std::string_view sign;
  std::string_view function;
  int rank;
};
constexpr int kComparison = 3;
constexpr int kUnary = 9;
// A sign comes before any that it starts with.
constexpr Operator kOperators[] = {
    {"or ", "or_", 1},     {"and ", "and_", 2}, {"==", "eq", 3}, {"!=", "ne", 3},   {"<=", "le", 3},
    {">=", "ge", 3},       {"<", "lt", 3},      {">", "gt", 3},  {"|", "or_", 4},   {"^", "xor_", 5},
    {"&", "and_", 6},      {"+", "add", 7},     {"-", "sub", 7}, {"**", "pow", 10}, {"*", "mul", 8},
    {"//", "floordiv", 8}, {"/", "truediv", 8}, {"%", "mod", 8}};

class Parser {
 public:
  Parser(std::string_view text, Lookup lookup) : text_(text), rest_(text), lookup_(lookup) {}

  c10::IValue parse() {
    c10::IValue value = expression(0);
    if (!accept("") || !rest_.empty()) refuse();
    return value;
  }

 private:
  [[noreturn]] void refuse() const {
    fail("Braze cannot evaluate '", text_.substr(0, 100), "'. Export the model with static shapes.");
  }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(' ')));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::string_view take(size_t length) {
    if (length > rest_.size()) refuse();
    return std::exchange(rest_, rest_.substr(length)).substr(0, length);
  }
  std::string_view take_through(std::string_view end) {
    const size_t position = rest_.find(end);
    return take(position == std::string_view::npos ? position : position + end.size());
  }

  c10::IValue expression(int lowest_rank) {
    if (++depth_ > kMaxDepth) refuse();
    c10::IValue left = operand();
    std::optional<c10::IValue> compared;
    while (accept("")) {
      const auto* found =
          std::ranges::find_if(kOperators, [&](const Operator& op) { return rest_.starts_with(op.sign); });
      if (found == std::end(kOperators) || found->rank < lowest_rank) break;
      take(found->sign.size());
      const c10::IValue right = expression(found->rank + (found->rank > kUnary ? 0 : 1));
      if (found->rank < kComparison) {
        left = calculate("ite",
                         {left, found->sign == "or " ? left : right, found->sign == "or " ? right : left});
      } else if (found->rank == kComparison && compared) {
        left = calculate("and_", {left, calculate(found->function, {*compared, right})});
      } else {
        left = calculate(found->function, {left, right});
      }
      compared = found->rank == kComparison ? std::optional(right) : std::nullopt;
    }
    --depth_;
    return left;
  }

  c10::IValue operand() {
    if (accept("not ")) return calculate("not", expression(kComparison));
    if (accept("-")) return calculate("neg", expression(kUnary));
    if (accept("(")) {
      c10::IValue value = expression(0);
      if (!accept(")")) refuse();
      return value;
    }
    if (accept("Symbol('")) {
      const std::string_view name = take_through("'");
      take_through(")");
      return lookup_(std::string(name.substr(0, name.size() - 1)));
    }
    if (rest_.starts_with("L[")) {
      std::string path(take_through("()"));
      return lookup_(rest_.starts_with('[') ? path.append(take_through("]")) : path);
    }
    const auto ends_word = [](unsigned char c) { return std::isalnum(c) == 0 && c != '_' && c != '.'; };
    const std::string_view word = rest_.substr(0, std::ranges::find_if(rest_, ends_word) - rest_.begin());
    if (word.empty()) refuse();
    if (std::isdigit(static_cast<unsigned char>(word.front())) != 0)
      return word.find_first_of(".e") == std::string_view::npos ? number<int64_t>() : number<double>();
    take(word.size());
    if (word == "math.inf") return HUGE_VAL;
    if (word == "True" || word == "False") return word == "True";
    return accept("(") ? call(word) : lookup_(std::string(word));
  }

  template <typename T>
  c10::IValue number() {
    T value{};
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) refuse();
    take(end - rest_.data());
    return value;
  }

  c10::IValue call(std::string_view callee) {
    std::vector<c10::IValue> operands;
    for (; !accept(")"); accept(",")) operands.push_back(expression(0));
    std::string name(callee.substr(callee.rfind('.') + 1));
    if (const size_t prefix = name.find("sym_"); prefix <= 1) name.erase(0, prefix + 4);
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    return calculate(name == "integer" ? "int" : name, operands);
  }

  std::string_view text_;
  std::string_view rest_;
  Lookup lookup_;
  int depth_ = 0;
};

}  // namespace

c10::IValue evaluate(std::string_view expression, Lookup lookup) {
  return Parser(expression, lookup).parse();
}

}  // namespace braze::cli
