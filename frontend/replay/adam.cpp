#include "frontend/replay/adam.h"

namespace braze::internal {
namespace {

constexpr size_t kDenominator = 2;
constexpr size_t kStepSize = 3;

double count_of(const AdamStep& step, std::span<const at::Tensor> inputs, int64_t ahead) {
  if (step.count != nullptr) return static_cast<double>(*step.count + ahead);
  const at::Tensor& tensor = inputs[step.count_input];
  return tensor.scalar_type() == c10::kFloat ? *tensor.const_data_ptr<float>() : tensor.item<double>();
}

bool is_real_number(const Item& item) { return item.kind == Item::Kind::Number && item.constant.isDouble(); }

/// Whether the op is `x / number` or `x.div_(number)`, and leaves its result in the slot.
bool divides_into(const RecordedOp& op, int32_t slot) {
  if (op.info->name != "aten::div" && op.info->name != "aten::div_") return false;
  const Item& target = op.written != 0 ? op.arguments.front() : op.results.front();
  return target.tensors.size() == 1 && target.tensors.front().slot == slot && is_real_number(op.arguments[1]);
}

}  // namespace

void set_numbers(const AdamStep& step, std::span<const at::Tensor> inputs, int64_t ahead,
                 std::span<Number> numbers) {
  const double count = count_of(step, inputs, ahead);
  numbers[step.step_size_number].real = -(step.learning_rate / (1 - std::pow(step.beta1, count)));
  numbers[step.correction_number].real = std::sqrt(1 - std::pow(step.beta2, count));
}

Updates::Updates(const Observation& observation) : observation_(observation), ops_(observation.record) {
  for (size_t position = 0; position < ops_.size(); ++position) {
    if (!ops_[position]->info->ends_adam_update) continue;
    const TensorRef& target = ops_[position]->arguments.front().tensors.front();
    const std::optional<Place> origin = target.has_data() ? observation.origins[target.slot] : std::nullopt;
    if (origin) by_target_.emplace(std::pair(origin->cell, place_of(target, *origin).offset), position);
  }
}

Updates::Outcome Updates::locate_numbers(const Place& parameter, std::span<const at::Tensor> inputs,
                                         AdamStep& step) const {
  const std::pair target(parameter.cell, parameter.offset);
  if (by_target_.count(target) != 1) return by_target_.contains(target) ? Outcome::Unusual : Outcome::Absent;
  size_t position = by_target_.find(target)->second;
  const RecordedOp& update = *ops_[position];
  if (!is_real_number(update.arguments[kStepSize])) return Outcome::Unusual;
  const int32_t denominator = update.arguments[kDenominator].tensors.front().slot;
  while (position > 0 && !divides_into(*ops_[position], denominator)) --position;
  if (!divides_into(*ops_[position], denominator)) return Outcome::Unusual;

  AdamStep trial = step;
  trial.step_size_number = 0;
  trial.correction_number = 1;
  std::array<Number, 2> expected{};
  set_numbers(trial, inputs, 0, expected);
  step.step_size_number = update.arguments[kStepSize].position;
  step.correction_number = ops_[position]->arguments[1].position;
  // Python takes the root as a power, which may round the other way.
  const auto is_close = [&](size_t number, Number wanted) {
    return std::abs(observation_.numbers[number].real - wanted.real) <= 1e-15 * std::abs(wanted.real);
  };
  return is_close(step.step_size_number, expected[0]) && is_close(step.correction_number, expected[1])
             ? Outcome::Found
             : Outcome::Unusual;
}

}  // namespace braze::internal
