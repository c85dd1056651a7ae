#include "frontend/replay/arithmetic.h"

namespace braze::internal {

Arithmetic::Arithmetic(const Tape& tape, Formulas formulas, size_t reads)
    : tape_(tape), formulas_(std::move(formulas)), constants_(values_of(tape)), reads_(reads) {
  for (Tape::Id id = 0; id < tape.steps().size(); ++id) {
    const Tape::Step& step = tape.steps()[id];
    if (step.operation == Operation::Input) inputs_.push_back(id);
    if (step.operation == Operation::Read) reads_[step.a] = id;
    if (step.has_operands()) computed_.push_back(id);
    if (tape.may_fail(id)) last_risk_ = std::max(last_risk_, step.reads_before);
  }
  for (const Tape::Pin& pin : tape.pins()) formulas_.checks.push_back({pin.step});
  std::ranges::stable_sort(computed_, {}, [&](Tape::Id step) { return reads_before(step); });
  std::ranges::sort(formulas_.checks, {}, [&](const Formulas::Check& check) { return reads_before(check); });
  std::ranges::sort(formulas_.bindings, {}, [&](const Formulas::Binding& b) { return reads_before(b.step); });
  if (!formulas_.checks.empty()) last_risk_ = std::max(last_risk_, reads_before(formulas_.checks.back()));
}

bool Arithmetic::Run::start(std::span<const HostNumber> inputs) {
  if (inputs.size() != arithmetic_.inputs_.size()) return false;
  for (size_t number = 0; number < inputs.size(); ++number)
    values_[arithmetic_.inputs_[number]] = inputs[number].value;
  return advance();
}

bool Arithmetic::Run::add_read(double value) {
  const Tape::Id id = arithmetic_.reads_[reads_++];
  values_[id] = value;
  return arithmetic_.tape_.steps()[id].compute(value, value).has_value() && advance();
}

bool Arithmetic::Run::advance() {
  const Arithmetic& of = arithmetic_;
  for (; next_step_ < of.computed_.size() && of.reads_before(of.computed_[next_step_]) <= reads_;
       ++next_step_) {
    const Tape::Step& step = of.tape_.steps()[of.computed_[next_step_]];
    const std::optional<double> value = step.compute(values_[step.a], values_[step.b]);
    if (!value) return false;
    values_[of.computed_[next_step_]] = *value;
  }
  const std::vector<Formulas::Check>& checks = of.formulas_.checks;
  for (; next_check_ < checks.size() && of.reads_before(checks[next_check_]) <= reads_; ++next_check_) {
    const auto& [step, other] = checks[next_check_];
    if (!same_bits(values_[step], other ? values_[*other] : of.constants_[step])) return false;
  }
  return true;
}

void Arithmetic::Run::bind(Bind to) {
  const std::vector<Formulas::Binding>& bindings = arithmetic_.formulas_.bindings;
  for (; next_binding_ < bindings.size() && arithmetic_.reads_before(bindings[next_binding_].step) <= reads_;
       ++next_binding_)
    to(bindings[next_binding_].use, values_[bindings[next_binding_].step]);
}

std::vector<HostNumber> Arithmetic::Run::finals_for(std::span<const HostNumber> inputs) {
  bool are_others = false;
  for (size_t number = 0; number < std::min(inputs.size(), arithmetic_.inputs_.size()); ++number) {
    if (!same_bits(std::exchange(values_[arithmetic_.inputs_[number]], inputs[number].value),
                   inputs[number].value))
      are_others = true;
  }
  for (const Tape::Id id : are_others ? std::span(arithmetic_.computed_) : std::span<const Tape::Id>()) {
    const Tape::Step& step = arithmetic_.tape_.steps()[id];
    values_[id] = step.compute(values_[step.a], values_[step.b]).value_or(values_[id]);
  }
  return numbers_of(arithmetic_.tape_.finals);
}

std::vector<HostNumber> Arithmetic::Run::numbers_of(std::span<const Tape::Id> steps) const {
  std::vector<HostNumber> numbers;
  numbers.reserve(steps.size());
  for (const Tape::Id step : steps)
    numbers.push_back({values_[step], arithmetic_.tape_.steps()[step].number.is_integer});
  return numbers;
}

}  // namespace braze::internal
