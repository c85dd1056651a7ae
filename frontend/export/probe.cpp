#include "frontend/export/probe.h"

namespace braze::internal {
namespace {

/// Past the first steps, in which an optimizer may work in another way.
constexpr int64_t kLeastCount = 8;
/// Powers of a beta soon become too small to tell counts apart.
constexpr int64_t kCounts = 37;

bool is_count(const NamedTensor& state) { return state.name == "step" && state.tensor.numel() == 1; }

}  // namespace

Probe::Probe(int number, const Holdings& holdings) : number(number) {
  for (size_t group = 0; group < holdings.groups.size(); ++group) {
    const double divisor = std::sqrt(static_cast<double>(group + 2));
    learning_rates.push_back((number == 0 ? 1.3e-3 : 2.9e-3) / divisor);
    momenta.push_back(1 - ((number == 0 ? 0.17 : 0.11) / divisor));
  }
}

int64_t Probe::count(int64_t parameter) const {
  const int64_t shift = number == 0 ? 0 : 1 + (parameter / kCounts % (kCounts - 1));
  return kLeastCount + ((parameter + shift) % kCounts);
}

void Probe::apply(const Subject& subject, const Holdings& holdings) const {
  subject.set_learning_rates(learning_rates);
  subject.set_momenta(momenta);
  int64_t position = 0;
  for (const ParameterGroup& group : holdings.groups) {
    for (const OptimizedParameter& parameter : group.parameters) {
      const int64_t steps = count(position++);
      if (parameter.count != nullptr) *parameter.count = steps;
      if (const auto state = std::ranges::find_if(parameter.state, is_count); state != parameter.state.end())
        state->tensor.fill_(steps);
    }
  }
}

bool keeps_other_numbers(const Holdings& holdings) {
  return std::ranges::any_of(holdings.groups, [](const ParameterGroup& group) {
    return std::ranges::any_of(group.parameters, [](const OptimizedParameter& optimized) {
      return std::ranges::any_of(optimized.state, [&](const NamedTensor& state) {
        return state.tensor.dim() == 0 && optimized.parameter.dim() > 0 && !is_count(state);
      });
    });
  });
}

}  // namespace braze::internal
