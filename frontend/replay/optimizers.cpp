#include "frontend/replay/optimizers.h"

namespace braze::internal {
namespace {

namespace optim = torch::optim;

template <typename Options, typename State>
void describe(const Options& options, State* state, Update& update) {
  const auto add = [&](auto... settings) {
    update.other_settings.append({static_cast<double>(settings)...});
  };
  add(options.weight_decay());
  if constexpr (requires { options.betas(); }) {
    update.momentum = std::get<0>(options.betas());
    add(std::get<1>(options.betas()), options.eps(), options.amsgrad());
    if (state != nullptr)
      update.tensors = {{"exp_avg", &state->exp_avg()},
                        {"exp_avg_sq", &state->exp_avg_sq()},
                        {"max_exp_avg_sq", &state->max_exp_avg_sq()}};
  } else if constexpr (requires { options.centered(); }) {
    update.momentum = options.momentum();
    add(options.alpha(), options.eps(), options.centered());
    if (state != nullptr)
      update.tensors = {{"square_avg", &state->square_avg()},
                        {"momentum_buffer", &state->momentum_buffer()},
                        {"grad_avg", &state->grad_avg()}};
  } else if constexpr (requires { options.lr_decay(); }) {
    add(options.lr_decay(), options.eps());
    if (state != nullptr) update.tensors = {{"sum", &state->sum()}};
  } else {
    update.momentum = options.momentum();
    add(options.dampening(), options.nesterov());
    if (state != nullptr) update.tensors = {{"momentum_buffer", &state->momentum_buffer()}};
  }
  if constexpr (requires { state->step(); }) update.count = state != nullptr ? &state->step() : nullptr;
}

template <typename Optimizer, typename Options, typename State>
void for_each_update_as(optim::Optimizer& optimizer, c10::function_ref<void(const Update&)> visit) {
  if (typeid(optimizer) != typeid(Optimizer)) return;
  for (optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    const auto& options = static_cast<const Options&>(group.options());
    for (const at::Tensor& parameter : group.params()) {
      const auto found = optimizer.state().find(parameter.unsafeGetTensorImpl());
      auto* state = found == optimizer.state().end() ? nullptr : static_cast<State*>(found->second.get());
      Update update{parameter, options, state, options.lr()};
      describe(options, state, update);
      visit(update);
    }
  }
}

/// A step of a tape, unless it has failed.
struct Term {
  Tape& tape;
  std::optional<Tape::Id> step;

  Term with(Operation operation, const Term& other) const {
    return {tape, step && other.step ? tape.apply(operation, *step, *other.step) : std::nullopt};
  }
  Term operator+(const Term& other) const { return with(Operation::Add, other); }
  Term operator-(const Term& other) const { return with(Operation::Subtract, other); }
  Term operator*(const Term& other) const { return with(Operation::Multiply, other); }
  Term operator/(const Term& other) const { return with(Operation::Divide, other); }
  Term operator-() const { return with(Operation::Negate, *this); }
};

}  // namespace

void for_each_update(optim::Optimizer& optimizer, c10::function_ref<void(const Update&)> visit) {
  for_each_update_as<optim::SGD, optim::SGDOptions, optim::SGDParamState>(optimizer, visit);
  for_each_update_as<optim::Adam, optim::AdamOptions, optim::AdamParamState>(optimizer, visit);
  for_each_update_as<optim::AdamW, optim::AdamWOptions, optim::AdamWParamState>(optimizer, visit);
  for_each_update_as<optim::RMSprop, optim::RMSpropOptions, optim::RMSpropParamState>(optimizer, visit);
  for_each_update_as<optim::Adagrad, optim::AdagradOptions, optim::AdagradParamState>(optimizer, visit);
}

void Update::add_to(Tape& tape, Tape::Id rate_step, Tape::Id momentum_step, Tape::Id count_step) const {
  const auto fixed = [&](double value) { return Term{tape, tape.constant({value})}; };
  const auto sink = [&](std::initializer_list<Term> terms) {
    for (const Term& term : terms) {
      if (term.step) tape.sink(*term.step);
    }
  };
  const Term lr{tape, rate_step};
  const Term beta{tape, momentum_step};
  const Term steps{tape, count_step};
  const Term one = fixed(1);
  const std::type_info& type = typeid(options);
  if (type == typeid(optim::AdamOptions) || type == typeid(optim::AdamWOptions)) {
    const Term correction = one - fixed(other_settings[1]).with(Operation::Power, steps);
    sink({beta, one - beta, -(lr / (one - beta.with(Operation::Power, steps))),
          correction.with(Operation::Sqrt, correction), one - (lr * fixed(other_settings[0]))});
  } else if (type == typeid(optim::AdagradOptions)) {
    sink({-(lr / (one + ((steps - one) * fixed(other_settings[1]))))});
  } else {
    sink({-lr, beta});
    const std::optional<Tape::Id> has_momentum = fixed(0).with(Operation::Less, beta).step;
    if (has_momentum) tape.pin(*has_momentum, [] { return ""; });
  }
}

}  // namespace braze::internal
