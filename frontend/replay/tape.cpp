#include "frontend/replay/tape.h"

namespace braze::internal {
namespace {

using enum Operation;

constexpr auto kLargest = static_cast<double>(kLargestHostInteger);

/// It has the sign of the divisor.
double remainder_of(double x, double y) {
  const double rest = std::fmod(x, y);
  if (rest == 0) return std::copysign(0., y);
  return (rest < 0) != (y < 0) ? rest + y : rest;
}

double evaluate(Operation operation, double x, double y) {
  // clang-format off
  switch (operation) {
    case Add: return x + y;
    case Subtract: return x - y;
    case Multiply: return x * y;
    case Divide: return x / y;
    case FloorDivide: return std::copysign(std::round((x - remainder_of(x, y)) / y), x / y);
    case Remainder: return remainder_of(x, y);
    case Power: return std::pow(x, y);
    case Less: return x < y ? 1 : 0;
    case LessOrEqual: return x <= y ? 1 : 0;
    case Equal: return x == y ? 1 : 0;
    case Min: return y < x ? y : x;
    case Max: return y > x ? y : x;
    case Negate: return -x;
    case Abs: return std::abs(x);
    case Truncate: return std::trunc(x);
    case Floor: return std::floor(x);
    case Ceil: return std::ceil(x);
    case Round: return std::nearbyint(x);
    case Sqrt: return std::sqrt(x);
    case Exp: return std::exp(x);
    case Log: return std::log(x);
    case Cos: return std::cos(x);
    case Sin: return std::sin(x);
    case Tanh: return std::tanh(x);
    case IsNan: return std::isnan(x) ? 1 : 0;
    case IsInf: return std::isinf(x) ? 1 : 0;
    default: return x;
  }
  // clang-format on
}

bool is_test(Operation operation) { return (operation >= Less && operation <= Equal) || operation >= IsNan; }

bool gives_integer(Operation operation, bool takes_integers) {
  if (is_test(operation) || (operation >= Truncate && operation <= Round)) return true;
  return takes_integers && operation != Divide && operation < ToReal;
}

/// Python raises for most of their results that are not finite.
bool needs_finite_result(Operation operation) {
  return (operation >= FloorDivide && operation <= Power) || (operation >= Sqrt && operation <= Sin);
}

}  // namespace

std::optional<double> Tape::Step::compute(double x, double y) const {
  const double result = evaluate(operation, x, y);
  if (number.is_integer) {
    if (!(std::abs(result) <= kLargest) || (operation == Power && y < 0)) return std::nullopt;
    // An integer has no negative zero.
    return result + 0.;
  }
  const bool fails = operation == Divide ? y == 0 : needs_finite_result(operation) && !std::isfinite(result);
  return fails ? std::nullopt : std::optional(result);
}

Tape::Id Tape::add(const Step& step) {
  const uint64_t bits = step.operation == Constant ? std::bit_cast<uint64_t>(step.number.value) : 0;
  const auto [entry, is_new] =
      known_.try_emplace({step.operation, step.a, step.b, bits, step.number.is_integer}, steps_.size());
  if (is_new) steps_.push_back(step);
  return entry->second;
}

Tape::Id Tape::input(HostNumber number, std::string name) {
  names_.push_back(std::move(name));
  return add({.operation = Input, .a = static_cast<Id>(names_.size() - 1), .number = number});
}

Tape::Id Tape::read(size_t position, HostNumber number) {
  return add({Read, static_cast<Id>(position), 0, number, position + 1});
}

Tape::Id Tape::constant(HostNumber number) { return add({.number = number}); }

std::optional<Tape::Id> Tape::apply(Operation operation, Id a, Id b) {
  const Step& x = steps_[a];
  const Step& y = steps_[b];
  Step step{operation,
            a,
            b,
            {0, gives_integer(operation, x.number.is_integer && y.number.is_integer)},
            std::max(x.reads_before, y.reads_before)};
  const std::optional<double> value = step.compute(x.number.value, y.number.value);
  if (!value) return std::nullopt;
  step.number.value = *value;
  return add(step);
}

void Tape::pin(Id step, c10::function_ref<std::string()> place) {
  if (steps_[step].operation != Constant && std::ranges::find(pins_, step, &Pin::step) == pins_.end())
    pins_.push_back({step, place()});
}

void Tape::sink(Id step) {
  if (std::ranges::find(sinks_, step) == sinks_.end()) sinks_.push_back(step);
}

bool Tape::has_read(size_t position) const {
  const auto entry = known_.lower_bound({Read, position, 0, 0, false});
  return entry != known_.end() && steps_[entry->second].reads_before == position + 1 &&
         steps_[entry->second].operation == Read;
}

bool Tape::may_fail(Id step) const {
  const Step& it = steps_[step];
  if (it.operation == Divide) return steps_[it.b].operation != Constant;
  return it.number.is_integer ? !is_test(it.operation) : needs_finite_result(it.operation);
}

std::vector<Tape::Id> Tape::sources_of(Id step) const {
  std::vector<bool> is_needed(step + 1);
  is_needed[step] = true;
  std::vector<Id> sources;
  for (Id id = step + 1; id-- > 0;) {
    if (!is_needed[id] || steps_[id].operation == Constant) continue;
    if (steps_[id].has_operands()) {
      is_needed[steps_[id].a] = is_needed[steps_[id].b] = true;
    } else {
      sources.insert(sources.begin(), id);
    }
  }
  return sources;
}

bool Tape::has_path_of(const Tape& other) const {
  return known_ == other.known_ && sinks_ == other.sinks_ && finals == other.finals &&
         results == other.results && std::ranges::equal(pins_, other.pins_, [&](const Pin& a, const Pin& b) {
           return a.step == b.step && same_bits(value(a.step), other.value(b.step));
         });
}

}  // namespace braze::internal
