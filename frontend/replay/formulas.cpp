#include "frontend/replay/formulas.h"

#include <ATen/Dispatch.h>

namespace braze::internal {
namespace {

/// The sinks that have been equal in all samples. The first is known soonest.
struct Group {
  std::vector<Tape::Id> sinks;
  bool is_bound = false;
  /// It may have become a tensor whose type hides its changes so far.
  bool is_in_doubt = false;
};

/// Filling a tensor of another type can fail.
bool is_bindable(const NumberUse& use, const Tape::Step& step) {
  return use.type == c10::kDouble || use.type == c10::kFloat ||
         (use.type == c10::kLong && step.number.is_integer);
}

/// Those that have not changed get a check instead.
std::vector<Group> group_sinks(const Tape& tape, std::span<const Sample> samples, Formulas& formulas) {
  const auto always = [&](const auto& holds) { return std::ranges::all_of(samples, holds); };
  std::vector<Tape::Id> sinks = tape.sinks();
  std::ranges::stable_sort(sinks, {}, [&](Tape::Id sink) { return tape.steps()[sink].reads_before; });
  std::vector<Group> groups;
  for (const Tape::Id sink : sinks) {
    if (always([&](const Sample& s) { return same_bits(s.steps[sink], tape.value(sink)); })) {
      formulas.checks.push_back({sink});
      continue;
    }
    const auto group = std::ranges::find_if(groups, [&](const Group& g) {
      return always([&](const Sample& s) { return same_bits(s.steps[sink], s.steps[g.sinks.front()]); });
    });
    (group != groups.end() ? *group : groups.emplace_back()).sinks.push_back(sink);
  }
  return groups;
}

}  // namespace

std::vector<double> values_of(const Tape& tape) {
  std::vector<double> values;
  for (const Tape::Step& step : tape.steps()) values.push_back(step.number.value);
  return values;
}

Number number_for(const NumberUse& use, double value) {
  if (use.type == c10::kDouble) return {.real = value};
  Number number{.integer = 0};
  AT_DISPATCH_ALL_TYPES_AND3(c10::kHalf, c10::kBFloat16, c10::kBool, use.type, "a host number", [&] {
    const auto converted = c10::convert<scalar_t>(value);
    std::memcpy(&number, &converted, sizeof(converted));
  });
  return number;
}

Formulas find_formulas(const Tape& tape, std::span<const NumberUse> uses, std::span<const Sample> samples,
                       double tolerance) {
  const auto always = [&](const auto& holds) { return std::ranges::all_of(samples, holds); };
  Formulas formulas;
  std::vector<Group> groups = group_sinks(tape, samples, formulas);
  for (size_t number = 0; number < uses.size(); ++number) {
    const NumberUse& use = uses[number];
    const bool is_constant =
        always([&](const Sample& s) { return s.uses[number].integer == samples[0].uses[number].integer; });
    if (use.type == c10::ScalarType::Undefined || (is_constant && !use.is_tensor)) continue;
    std::vector<Group*> matches;
    for (Group& group : groups) {
      if (always([&](const Sample& s) {
            const double value = s.steps[group.sinks.front()];
            return number_for(use, value).integer == s.uses[number].integer ||
                   (use.type == c10::kDouble &&
                    std::abs(s.uses[number].real - value) < tolerance * std::abs(value));
          }))
        matches.push_back(&group);
    }
    if (is_constant) {
      for (Group* group : matches) group->is_in_doubt = true;
      continue;
    }
    const Tape::Step* step = matches.size() == 1 ? &tape.steps()[matches[0]->sinks.front()] : nullptr;
    if (step == nullptr || step->reads_before > use.reads_before || !is_bindable(use, *step))
      return {.unexplained = number};
    matches[0]->is_bound = true;
    formulas.bindings.push_back({number, matches[0]->sinks.front()});
  }

  for (const Group& group : groups) {
    if (!group.is_bound && tape.is_model) continue;
    if (!group.is_bound && !group.is_in_doubt) formulas.has_lost_sink = true;
    if (group.is_in_doubt) formulas.checks.push_back({group.sinks.front()});
    for (const Tape::Id sink : std::span(group.sinks).subspan(1))
      formulas.checks.push_back({sink, group.sinks.front()});
  }
  return formulas;
}

}  // namespace braze::internal
