#include "frontend/replay/watchlist.h"

#include "frontend/replay/optimizers.h"

namespace braze::internal {
namespace {

namespace optim = torch::optim;

void add_module(const torch::nn::Module& module, Flat& guards) {
  guards.add_identity(&module);
  guards.add_integer(module.is_training() ? 1 : 0);
  for (const auto& tensors :
       {module.named_parameters(/*recurse=*/false), module.named_buffers(/*recurse=*/false)}) {
    for (const auto& item : tensors) guards.tensors.push_back(item.value());
  }
  for (const auto& child : module.named_children()) add_module(*child.value(), guards);
}

/// For each parameter: its rate, its momentum and its count.
constexpr size_t kNumbersOfUpdate = 3;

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
  }
  const bool are_free = are_settings_free_;
  guards.add_integer(are_free ? 1 : 0);
  for_each_update([&](const Update& update) {
    guards.tensors.push_back(update.parameter);
    guards.add_identity(update.state);
    for (const double setting : update.other_settings) guards.add_real(setting);
    for (const auto& [name, tensor] : update.tensors) guards.tensors.push_back(*tensor);
    if (!are_free) flatten(guards, std::pair(update.rate, update.momentum));
    const auto count = static_cast<double>(update.count != nullptr ? *update.count : 0);
    guards.numbers.insert(guards.numbers.end(), {{update.rate}, {update.momentum}, {count, true}});
  });
}

void Watchlist::for_each_update(c10::function_ref<void(const Update&)> visit) const {
  for (const Watched& watched : watched_) {
    if (watched.optimizer_ != nullptr) internal::for_each_update(*watched.optimizer_, visit);
  }
}

void Watchlist::store(std::span<const HostNumber> finals) const {
  size_t end = 0;
  for_each_update([&](const Update& update) {
    end += kNumbersOfUpdate;
    if (update.count != nullptr) *update.count = static_cast<int64_t>(finals[end - 1].value);
  });
}

bool Watchlist::free_changed_settings() const {
  size_t hash = 0;
  for_each_update([&](const Update& update) { hash = c10::get_hash(hash, update.rate, update.momentum); });
  const size_t last = last_settings_.exchange(hash);
  return last == 0 ? hash != 0 : last != hash && !are_settings_free_.exchange(true);
}

Training Watchlist::training(std::span<const HostNumber> before) const {
  Training training;
  for (const Watched& watched : watched_) {
    if (watched.module_)
      std::ranges::copy(watched.module_->parameters(), std::back_inserter(training.parameters));
    if (watched.script_) {
      for (const at::Tensor& parameter : watched.script_->parameters())
        training.parameters.push_back(parameter);
    }
  }
  Tape& tape = training.tape;
  tape.is_model = true;
  for_each_update([&](const Update& update) {
    training.optimized.push_back(update.parameter);
    // Otherwise the key has changed too.
    if (before.size() < tape.finals.size() + kNumbersOfUpdate) return;
    const auto input = [&](const char* name) {
      return tape.finals.emplace_back(tape.input(before[tape.finals.size()], name));
    };
    const Tape::Id rate = input("the learning rate");
    const Tape::Id momentum = input("the momentum");
    const Tape::Id count = input("the step count");
    const double steps = update.count != nullptr ? static_cast<double>(*update.count) - tape.value(count) : 0;
    if (tape.value(rate) != update.rate || tape.value(momentum) != update.momentum ||
        (steps != 0 && steps != 1))
      training.obstacle = "it changes a setting of an optimizer, or steps one twice";
    if (steps == 1)
      tape.finals.back() = tape.apply(Operation::Add, count, tape.constant({1, true})).value_or(count);
    update.add_to(tape, rate, momentum, tape.finals.back());
  });
  return training;
}

int64_t* Watchlist::step_count_of(const at::Tensor& parameter) const {
  for (const Watched& watched : watched_) {
    if (watched.optimizer_ == nullptr) continue;
    const auto state = watched.optimizer_->state().find(parameter.unsafeGetTensorImpl());
    if (state == watched.optimizer_->state().end()) continue;
    if (auto* adam = dynamic_cast<optim::AdamParamState*>(state->second.get())) return &adam->step();
    if (auto* adam = dynamic_cast<optim::AdamWParamState*>(state->second.get())) return &adam->step();
    if (auto* adagrad = dynamic_cast<optim::AdagradParamState*>(state->second.get())) return &adagrad->step();
    if (auto* rmsprop = dynamic_cast<optim::RMSpropParamState*>(state->second.get())) return &rmsprop->step();
  }
  return nullptr;
}

}  // namespace braze::internal
