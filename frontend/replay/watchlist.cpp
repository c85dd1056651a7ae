#include "frontend/replay/watchlist.h"

#include "frontend/replay/optimizers.h"

namespace braze::internal {
namespace {

void add_module(const torch::nn::Module& module, Flat& guards) {
  guards.add_identity(&module);
  guards.add_integer(module.is_training() ? 1 : 0);
  for (const auto& tensors :
       {module.named_parameters(/*recurse=*/false), module.named_buffers(/*recurse=*/false)}) {
    for (const auto& item : tensors) guards.tensors.push_back(item.value());
  }
  for (const auto& child : module.named_children()) add_module(*child.value(), guards);
}

void add_optimizer(optim::Optimizer& optimizer, Flat& guards) {
  for_each_parameter(optimizer, [&](const auto& options, const at::Tensor& parameter, const auto* state) {
    guards.tensors.push_back(parameter);
    guards.add_identity(state);
    flatten(guards, std::tuple(options.lr(), options.weight_decay()));
    if constexpr (requires { options.betas(); }) {
      flatten(guards, std::tuple(options.betas(), options.eps(), options.amsgrad()));
      if (state != nullptr)
        flatten(guards, std::tie(state->exp_avg(), state->exp_avg_sq(), state->max_exp_avg_sq()));
    } else {
      flatten(guards, std::tuple(options.momentum(), options.dampening(), options.nesterov()));
      if (state != nullptr) guards.tensors.push_back(state->momentum_buffer());
    }
  });
}

}  // namespace

void add_script_object(const c10::ivalue::Object& object, Flat& guards) {
  guards.add_identity(&object);
  for (const c10::IValue& attribute : object.slots()) {
    attribute.isModule() ? add_script_object(attribute.toObjectRef(), guards) : flatten(guards, attribute);
  }
}

void Watchlist::add_to(Flat& guards) const {
  for (const Watched& watched : watched_) {
    if (watched.module_) add_module(*watched.module_, guards);
    if (watched.script_) add_script_object(*watched.script_->_ivalue(), guards);
    if (watched.optimizer_ != nullptr) add_optimizer(*watched.optimizer_, guards);
  }
}

Training Watchlist::training() const {
  Training training;
  for (const Watched& watched : watched_) {
    if (watched.module_)
      std::ranges::copy(watched.module_->parameters(), std::back_inserter(training.parameters));
    if (watched.script_) {
      for (const at::Tensor& parameter : watched.script_->parameters())
        training.parameters.push_back(parameter);
    }
    if (watched.optimizer_ == nullptr) continue;
    for_each_parameter(*watched.optimizer_,
                       [&](const auto& options, const at::Tensor& parameter, auto* state) {
                         auto& adam = training.optimized.emplace_back(parameter, std::nullopt).second;
                         if constexpr (requires { options.betas(); }) {
                           const auto [beta1, beta2] = options.betas();
                           if (state != nullptr) adam = {options.lr(), beta1, beta2, &state->step()};
                         }
                       });
  }
  return training;
}

int64_t* Watchlist::step_count_of(const at::Tensor& parameter) const {
  for (const Watched& watched : watched_) {
    if (watched.optimizer_ == nullptr) continue;
    const auto state = watched.optimizer_->state().find(parameter.unsafeGetTensorImpl());
    if (state == watched.optimizer_->state().end()) continue;
    if (auto* adam = dynamic_cast<optim::AdamParamState*>(state->second.get())) return &adam->step();
    if (auto* adam = dynamic_cast<optim::AdamWParamState*>(state->second.get())) return &adam->step();
  }
  return nullptr;
}

}  // namespace braze::internal
