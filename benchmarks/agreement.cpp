#include "benchmarks/agreement.h"

#include "benchmarks/timing.h"

namespace braze::benchmarks {
namespace {

namespace optim = torch::optim;
using torch::Tensor;

// Two float32 runs round differently, so neither can be asked to be the closer one.
constexpr double kTimesEagerError = 4;
constexpr double kRoundingFloor = 1e-6;
constexpr double kWorstRounding = 1e-5;
// One flip among the 16,384 activations of a late ResNet layer moves its gradient by about a hundredth.
constexpr double kFlippedRelus = 3e-2;

std::unique_ptr<optim::OptimizerParamState> converted(const optim::OptimizerParamState& state,
                                                      torch::Dtype dtype) {
  std::unique_ptr<optim::OptimizerParamState> copy = state.clone();
  const auto convert = [&](Tensor& tensor) {
    tensor = tensor.to(dtype, /*non_blocking=*/false, /*copy=*/true);
  };
  if (auto* adam = dynamic_cast<optim::AdamParamState*>(copy.get())) {
    convert(adam->exp_avg());
    convert(adam->exp_avg_sq());
  } else {
    convert(dynamic_cast<optim::SGDParamState&>(*copy).momentum_buffer());
  }
  return copy;
}

void copy_state(const Trainer& from, Trainer& to) {
  const torch::NoGradGuard no_grad;
  const std::vector<Tensor> sources = from.model->parameters();
  const std::vector<Tensor> targets = to.model->parameters();
  for (size_t i = 0; i < sources.size(); ++i) {
    targets[i].copy_(sources[i]);
    if (!from.optimizer) continue;
    const auto state = from.optimizer->state().find(sources[i].unsafeGetTensorImpl());
    if (state == from.optimizer->state().end()) continue;
    to.optimizer->state()[targets[i].unsafeGetTensorImpl()] =
        converted(*state->second, targets[i].scalar_type());
  }
  const std::vector<Tensor> buffers = from.model->buffers();
  const std::vector<Tensor> target_buffers = to.model->buffers();
  for (size_t i = 0; i < buffers.size(); ++i) target_buffers[i].copy_(buffers[i]);
  if (from.optimizer) {
    to.optimizer->param_groups().front().options().set_lr(
        from.optimizer->param_groups().front().options().get_lr());
  }
}

Tensor joined(const std::vector<Tensor>& tensors) {
  std::vector<Tensor> flat;
  for (const Tensor& tensor : tensors) {
    if (tensor.defined() && tensor.is_floating_point())
      flat.push_back(tensor.detach().flatten().to(torch::kDouble));
  }
  return flat.empty() ? Tensor() : torch::cat(flat);
}

using Results = std::map<std::string, Tensor>;

Results observe(const Trainer& trainer, const Step& step, const Batch& batch) {
  Results results = {{"output", joined({step(batch)})}};
  if (!trainer.optimizer) return results;
  std::vector<Tensor> gradients = {batch.input.grad()};
  for (const Tensor& parameter : trainer.model->parameters()) gradients.push_back(parameter.grad());
  results["gradients"] = joined(gradients);
  if (const Tensor buffers = joined(trainer.model->buffers()); buffers.defined())
    results["buffers"] = buffers;
  return results;
}

Tensor widened(const Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_floating_point()) return tensor;
  return tensor.detach().to(torch::kDouble).requires_grad_(tensor.requires_grad());
}

/// A NaN counts as the worst error.
double relative_error(const Tensor& got, const Tensor& want) {
  return ((got - want).norm() / want.norm()).nan_to_num(HUGE_VAL, HUGE_VAL).item<double>();
}

/// Takes one step with `trainer`. `exact` is a float64 trainer to work in.
std::map<std::string, double> errors_of_step(const Trainer& trainer, const Step& step, const Batch& batch,
                                             const Results& wanted, Trainer& exact) {
  copy_state(trainer, exact);
  const Tensor before = joined(trainer.model->parameters());
  std::map<std::string, double> errors;
  for (const auto& [kind, values] : observe(trainer, step, batch))
    errors[kind] = relative_error(values, wanted.at(kind));
  if (!trainer.optimizer) return errors;
  const std::vector<Tensor> parameters = trainer.model->parameters();
  const std::vector<Tensor> exact_parameters = exact.model->parameters();
  for (size_t i = 0; i < parameters.size(); ++i)
    exact_parameters[i].mutable_grad() = widened(parameters[i].grad());
  exact.optimizer->step();
  errors["updates"] = relative_error(joined(parameters) - before, joined(exact_parameters) - before);
  return errors;
}

}  // namespace

bool Error::is_acceptable() const {
  const double worst_allowance = kind == "gradients" ? kFlippedRelus : kWorstRounding;
  return std::ranges::min(compiled) <= (kTimesEagerError * median(eager)) + kRoundingFloor &&
         std::ranges::max(compiled) <= (kTimesEagerError * std::ranges::max(eager)) + worst_allowance;
}

std::vector<Error> measure_errors(const Workload& workload, Trainer& subject, const Step& step,
                                  const std::vector<Batch>& batches) {
  Trainer eager(workload, 0);
  Trainer exact(workload, 0, torch::kDouble);
  const Step eager_step = [&](const Batch& batch) { return eager.step(batch); };
  const Step exact_step = [&](const Batch& batch) { return exact.step(batch); };
  std::map<std::string, Error> by_kind;
  for (const Batch& batch : batches) {
    copy_state(subject, eager);
    copy_state(subject, exact);
    const Results wanted = observe(exact, exact_step, {widened(batch.input), widened(batch.target)});
    for (const auto& [kind, error] : errors_of_step(eager, eager_step, batch, wanted, exact))
      by_kind[kind].eager.push_back(error);
    for (const auto& [kind, error] : errors_of_step(subject, step, batch, wanted, exact))
      by_kind[kind].compiled.push_back(error);
  }
  std::vector<Error> errors;
  errors.reserve(by_kind.size());
  for (const auto& [kind, error] : by_kind) errors.push_back({kind, error.eager, error.compiled});
  return errors;
}

}  // namespace braze::benchmarks
