#include "frontend/export/optimizer_numbers.h"

namespace braze::internal {
namespace {

constexpr Formula kFormulas[] = {Formula::Rate,      Formula::NegatedRate, Formula::Decay,
                                 Formula::Momentum,  Formula::Remainder,   Formula::StepSize,
                                 Formula::Correction};

double power(double base, double exponent) { return std::pow(base, exponent); }
ir::Value power(double base, ir::Value exponent) { return ir::map("pow", {base, exponent}); }
ir::Value power(ir::Value base, ir::Value exponent) { return ir::map("pow", {base, exponent}); }

template <typename Real>
Real evaluate(Formula formula, const ParameterGroup& group, Real rate, Real momentum, Real count) {
  using std::sqrt;
  const auto [beta1, beta2] = group.betas.value_or(std::pair(0., 0.));
  // clang-format off
  switch (formula) {
    case Formula::Rate: return rate;
    case Formula::NegatedRate: return -rate;
    case Formula::Decay: return 1 - (rate * group.weight_decay);
    case Formula::Momentum: return momentum;
    case Formula::Remainder: return 1 - momentum;
    case Formula::StepSize:
      return -(rate / (1 - (group.cycles_momentum ? power(momentum, count) : power(beta1, count))));
    case Formula::Correction: break;
  }
  // clang-format on
  return sqrt(1 - power(beta2, count));
}

/// Tells which parameter an op of the optimizer works for: that of its first tensor that is a
/// parameter, its state, or something computed from those.
class Owners {
 public:
  Owners(const Holdings& holdings, const Trace& trace) {
    for (size_t group = 0; group < holdings.groups.size(); ++group) {
      for (const OptimizedParameter& optimized : holdings.groups[group].parameters) {
        const auto add = [&](const at::Tensor& tensor) {
          const int32_t slot = is_plain_on_cpu(tensor) ? trace.slots.find(storage_of(tensor)) : -1;
          if (slot >= 0)
            owners_[{slot, tensor.storage_offset() - trace.slots[slot].origin}] = {{}, group, &optimized};
        };
        add(optimized.parameter);
        for (const auto& [name, tensor] : optimized.state) add(tensor);
      }
    }
  }

  /// Takes the ops in order.
  const DerivedNumber* visit(const RecordedOp& op) {
    for (const Item& item : op.arguments) {
      if (item.tensors.empty()) continue;
      const auto owner =
          owners_.find({item.tensors.front().slot, item.tensors.front().placement.offset.pinned()});
      if (owner == owners_.end()) continue;
      op.for_each_result([&](int32_t slot, ir::Size) { owners_[{slot, 0}] = owner->second; });
      return &owner->second;
    }
    return nullptr;
  }

 private:
  std::map<std::pair<int32_t, int64_t>, DerivedNumber> owners_;
};

}  // namespace

Probe::Probe(int number, const Holdings& holdings) : count(number == 0 ? 2 : 6) {
  for (size_t group = 0; group < holdings.groups.size(); ++group) {
    const double divisor = std::sqrt(static_cast<double>(group + 2));
    learning_rates.push_back((number == 0 ? 1.3e-3 : 2.9e-3) / divisor);
    momenta.push_back(1 - ((number == 0 ? 0.17 : 0.11) / divisor));
  }
}

void Probe::apply(const Subject& subject, const Holdings& holdings) const {
  subject.set_learning_rates(learning_rates);
  subject.set_momenta(momenta);
  for (const ParameterGroup& group : holdings.groups) {
    for (const OptimizedParameter& parameter : group.parameters) {
      if (parameter.count != nullptr) *parameter.count = count;
      if (const at::Tensor tensor = count_tensor(group, parameter); tensor.defined()) tensor.fill_(count);
    }
  }
}

at::Tensor count_tensor(const ParameterGroup& group, const OptimizedParameter& parameter) {
  const auto found = std::ranges::find(parameter.state, "step", &NamedTensor::name);
  return group.betas && found != parameter.state.end() ? found->tensor : at::Tensor();
}

ir::Value DerivedNumber::build(const Holdings& holdings, ir::Value rate, ir::Value momentum,
                               ir::Value count) const {
  return evaluate(formula, holdings.groups[group], rate, momentum, count);
}

std::map<size_t, DerivedNumber> explain_numbers(const Holdings& holdings, const Trace& first,
                                                const Trace& second) {
  const std::array probes = {std::pair(Probe(0, holdings), &first), std::pair(Probe(1, holdings), &second)};
  std::map<size_t, DerivedNumber> derived;
  Owners owners(holdings, second);
  for (const RecordedOp* op : second.record) {
    const DerivedNumber* owner = owners.visit(*op);
    for (const Item& item : op->arguments) {
      if (item.kind != Item::Kind::Number ||
          first.numbers[item.position].integer == second.numbers[item.position].integer)
        continue;
      const auto fits = [&](Formula formula) {
        const bool is_of_momentum = formula == Formula::Momentum || formula == Formula::Remainder;
        return owner != nullptr && (!is_of_momentum || holdings.groups[owner->group].cycles_momentum) &&
               item.constant.isDouble() && std::ranges::all_of(probes, [&](const auto& entry) {
                 const auto& [probe, trace] = entry;
                 const double wanted =
                     evaluate(formula, holdings.groups[owner->group], probe.learning_rates[owner->group],
                              probe.momenta[owner->group], static_cast<double>(probe.count + 1));
                 // Python takes the root as a power, which may round the other way.
                 return std::abs(trace->numbers[item.position].real - wanted) <= 1e-15 * std::abs(wanted);
               });
      };
      const Formula* formula = std::ranges::find_if(kFormulas, fits);
      if (formula == std::end(kFormulas)) {
        throw std::runtime_error(
            "a number that the host code gives to " + op->info->name +
            " changes from call to call. Pass it as a tensor; in C++, list the optimizer in `watch`.");
      }
      derived[item.position] = {*formula, owner->group, owner->parameter};
    }
  }
  return derived;
}

}  // namespace braze::internal
