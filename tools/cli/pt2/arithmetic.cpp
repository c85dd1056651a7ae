#include "tools/cli/pt2/arithmetic.h"

#include "tools/cli/files.h"

namespace braze::cli {
namespace {

using Wide = __int128;

[[noreturn]] void refuse(std::string_view name) {
  fail("Braze cannot compute '", name, "' of these sizes. Export the model with static shapes.");
}

double real_of(const c10::IValue& value) { return value.toScalar().toDouble(); }

template <typename T>
std::optional<bool> compare(std::string_view name, T a, T b) {
  const std::pair<std::string_view, bool> answers[] = {{"eq", a == b}, {"ne", a != b}, {"lt", a < b},
                                                       {"le", a <= b}, {"gt", a > b},  {"ge", a >= b}};
  for (const auto& [known, answer] : answers) {
    if (known == name) return answer;
  }
  return std::nullopt;
}

template <typename T>
std::optional<T> combine(std::string_view name, T a, T b) {
  if (name == "add") return a + b;
  if (name == "sub") return a - b;
  if (name == "mul") return a * b;
  if (name == "max") return std::max(a, b);
  if (name == "min") return std::min(a, b);
  return std::nullopt;
}

std::optional<Wide> on_integers(std::string_view name, Wide a, Wide b) {
  if (name == "and_") return a & b;
  if (name == "or_") return a | b;
  if (name == "xor_") return a ^ b;
  if (b != 0 && (name == "floordiv" || name == "mod")) {
    const Wide rest = ((a % b) + b) % b;
    return name == "mod" ? rest : (a - rest) / b;
  }
  if (b < 0 || b > 62) return combine(name, a, b);
  if (name == "lshift") return a * (Wide{1} << b);
  if (name == "rshift") return a >> b;
  if (name != "pow") return combine(name, a, b);
  Wide power = 1;
  for (; b > 0 && power == static_cast<int64_t>(power); --b) power *= a;
  return power;
}

c10::IValue on_two(std::string_view name, const c10::IValue& a, const c10::IValue& b) {
  if (!a.isDouble() && !b.isDouble() && name != "truediv") {
    const int64_t x = a.toScalar().toLong();
    const int64_t y = b.toScalar().toLong();
    if (const std::optional<bool> answer = compare(name, x, y)) return *answer;
    const std::optional<Wide> result = on_integers(name, x, y);
    if (!result || *result != static_cast<int64_t>(*result)) refuse(name);
    if (a.isBool() && b.isBool() && name.ends_with('_')) return *result != 0;
    return static_cast<int64_t>(*result);
  }
  if (const std::optional<bool> answer = compare(name, real_of(a), real_of(b))) return *answer;
  if (const std::optional<double> result = combine(name, real_of(a), real_of(b))) return *result;
  if (name == "pow") return std::pow(real_of(a), real_of(b));
  if (real_of(b) == 0 || (name != "truediv" && name != "floordiv")) refuse(name);
  return name == "truediv" ? real_of(a) / real_of(b) : std::floor(real_of(a) / real_of(b));
}

c10::IValue on_one(std::string_view name, const c10::IValue& a) {
  if (name == "pos") return a;
  if (name == "neg") return on_two("mul", a, -1);
  if (name == "abs") return on_two("max", a, on_one("neg", a));
  if (name == "not") return real_of(a) == 0;
  if (name == "float") return real_of(a);
  if (name == "sqrt") return std::sqrt(real_of(a));
  if (name == "log2") return std::log2(real_of(a));
  if (name == "round") return on_one("int", a.isDouble() ? c10::IValue(std::nearbyint(a.toDouble())) : a);
  if (name != "int" && name != "trunc" && name != "floor" && name != "ceil") refuse(name);
  if (!a.isDouble()) return a.toScalar().toLong();
  const double toward = name == "floor" ? std::floor(a.toDouble()) : std::ceil(a.toDouble());
  if (!(std::abs(toward) < 0x1p62)) refuse(name);
  return static_cast<int64_t>(name == "floor" || name == "ceil" ? toward : a.toDouble());
}

}  // namespace

c10::IValue calculate(std::string_view name, c10::ArrayRef<c10::IValue> operands) {
  const auto is_number = [](const c10::IValue& value) {
    return value.isInt() || value.isDouble() || value.isBool();
  };
  if (operands.empty() || !std::ranges::all_of(operands, is_number)) refuse(name);
  if (name == "ite" && operands.size() == 3) return operands[real_of(operands[0]) != 0 ? 1 : 2];
  if (operands.size() == 1) return on_one(name, operands[0]);
  c10::IValue result = operands[0];
  for (const c10::IValue& operand : operands.slice(1)) result = on_two(name, result, operand);
  return result;
}

}  // namespace braze::cli
