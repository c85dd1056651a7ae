// What C++ modules and optimizers hold, for a Subject.
#include "frontend/export/subject.h"
#include "frontend/replay/optimizers.h"

namespace braze::internal {

class WatchedHoldings {
 public:
  explicit WatchedHoldings(const std::vector<Watched>& watch) {
    std::set<const void*> seen;
    for (const Watched& watched : watch) {
      TORCH_CHECK(static_cast<bool>(watched),
                  "braze: an entry of `watch` is an empty module. Construct the module first.");
      const void* script = watched.script_ ? watched.script_->_ivalue().get() : nullptr;
      if (watched.optimizer_ == nullptr) {
        if (seen.insert(watched.module_ ? watched.module_.get() : script).second) modules_.push_back(watched);
      } else if (seen.insert(watched.optimizer_).second) {
        optimizers_.push_back(watched.optimizer_);
        for (const auto& [key, state] : watched.optimizer_->state()) old_states_.insert(state.get());
        for (auto& group : watched.optimizer_->param_groups()) old_rates_.push_back(group.options().get_lr());
      }
    }
  }

  Holdings holdings() const {
    Holdings result;
    for (size_t number = 0; number < modules_.size(); ++number) {
      const std::string prefix = modules_.size() > 1 ? c10::str(number, ".") : "";
      const auto add = [&](const std::string& name, const at::Tensor& tensor) {
        if (tensor.defined()) result.tensors.push_back({prefix + name, tensor});
      };
      if (const std::optional<torch::jit::Module>& script = modules_[number].script_) {
        for (const auto& item : script->named_parameters()) add(item.name, item.value);
        for (const auto& item : script->named_buffers()) add(item.name, item.value);
      } else {
        for (const auto& item : modules_[number].module_->named_parameters()) add(item.key(), item.value());
        for (const auto& item : modules_[number].module_->named_buffers()) add(item.key(), item.value());
      }
    }
    for (torch::optim::Optimizer* optimizer : optimizers_) add_groups(*optimizer, result);
    return result;
  }

  void set_learning_rates(const std::vector<double>& rates) const {
    auto rate = rates.begin();
    for (torch::optim::Optimizer* optimizer : optimizers_) {
      for (auto& group : optimizer->param_groups()) {
        if (rate != rates.end()) group.options().set_lr(*rate++);
      }
    }
  }

  Tape record_tape(const std::function<void()>& body) const {
    Tape tape;
    tape.is_model = true;
    for (torch::optim::Optimizer* optimizer : optimizers_) {
      for (auto& group : optimizer->param_groups()) {
        const Tape::Id rate = tape.input({group.options().get_lr()}, "the learning rate");
        for_each_update(*optimizer, [&](const Update& update) {
          if (&update.options != &group.options()) return;
          const Tape::Id one = tape.constant({1, true});
          const Tape::Id count =
              update.count != nullptr
                  ? tape.input({static_cast<double>(*update.count), true}, "the step count")
                  : one;
          update.add_to(tape, rate, tape.constant({update.momentum}),
                        tape.apply(Operation::Add, count, one).value_or(count));
        });
      }
    }
    body();
    return tape;
  }

  void restore(bool is_last) const {
    set_learning_rates(old_rates_);
    if (!is_last) return;
    for (torch::optim::Optimizer* optimizer : optimizers_) {
      auto& states = optimizer->state();
      for (auto entry = states.begin(); entry != states.end();)
        entry = old_states_.contains(entry->second.get()) ? std::next(entry) : states.erase(entry);
    }
  }

 private:
  static void add_groups(torch::optim::Optimizer& optimizer, Holdings& holdings) {
    const size_t first = holdings.groups.size();
    std::unordered_map<const void*, size_t> numbers;
    for (auto& group : optimizer.param_groups()) {
      numbers[&group.options()] = holdings.groups.size();
      holdings.groups.push_back({.learning_rate = group.options().get_lr()});
    }
    for_each_update(optimizer, [&](const Update& update) {
      ParameterGroup& group = holdings.groups[numbers.at(&update.options)];
      OptimizedParameter& optimized =
          group.parameters.emplace_back(update.parameter, NamedTensors(), update.count);
      const auto* sgd = dynamic_cast<const torch::optim::SGDOptions*>(&update.options);
      group.starts_from_zeros = sgd == nullptr || sgd->dampening() == 0;
      for (const auto& [name, tensor] : update.tensors) {
        if (tensor->defined()) optimized.state.push_back({name, *tensor});
      }
    });
    if (std::ranges::all_of(std::span(holdings.groups).subspan(first),
                            [](const ParameterGroup& g) { return g.parameters.empty(); }))
      holdings.obstacle = c10::str("a library cannot hold a ", c10::demangle(typeid(optimizer).name()),
                                   ". It takes ", kKnownOptimizers, ".");
  }

  std::vector<Watched> modules_;
  std::vector<torch::optim::Optimizer*> optimizers_;
  std::set<const void*> old_states_;
  std::vector<double> old_rates_;
};

Subject subject_of(const Callee& callee) {
  const auto watched = std::make_shared<const WatchedHoldings>(callee.watch);
  Subject subject{callee};
  subject.holdings = std::bind_front(&WatchedHoldings::holdings, watched);
  subject.set_learning_rates = std::bind_front(&WatchedHoldings::set_learning_rates, watched);
  subject.record_tape = std::bind_front(&WatchedHoldings::record_tape, watched);
  subject.restore = std::bind_front(&WatchedHoldings::restore, watched);
  return subject;
}

NamedTensors numbered(const std::string& prefix, const std::vector<at::Tensor>& tensors) {
  NamedTensors named;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.defined()) named.push_back({prefix + std::to_string(named.size()), tensor});
  }
  return named;
}

}  // namespace braze::internal
