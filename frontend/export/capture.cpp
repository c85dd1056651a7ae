#include "frontend/export/capture.h"

namespace braze::internal {
namespace {

void require(bool condition, const std::string& problem) {
  if (!condition) throw std::runtime_error(problem);
}

StorageSet lasting_storages(const std::vector<at::Tensor>& inputs, const Sandbox& sandbox,
                            const Holdings& holdings) {
  require(holdings.obstacle.empty(), holdings.obstacle);
  StorageSet storages = sandbox.written();
  for (const at::Tensor& input : inputs) storages.insert(storage_of(input));
  for (const auto& [name, tensor] : holdings.tensors) {
    require(tensor.is_cpu(), "'" + name + "' is not a CPU tensor. Move the model to the CPU.");
    require(is_plain_on_cpu(tensor), "'" + name +
                                         "' is sparse, quantised by torch.ao, or of a subclass without "
                                         "__tensor_flatten__. Keep it in plain dense tensors.");
    storages.insert(storage_of(tensor));
  }
  for (const ParameterGroup& group : holdings.groups) {
    for (const OptimizedParameter& optimized : group.parameters) {
      storages.insert(storage_of(optimized.parameter));
      for (const auto& [name, tensor] : optimized.state) {
        storages.insert(storage_of(tensor));
        require(group.dampening == 0 || !sandbox.was_zeroed(storage_of(tensor)),
                "SGD with dampening does its first step in another way. Take one step before the export.");
      }
    }
  }
  return storages;
}

}  // namespace

Capture::Capture(const Subject& original)
    : examples(original.inputs),
      subject(examples.restoring_strides(original)),
      inputs(examples.copies()),
      sandbox(subject, inputs),
      holdings(subject.holdings()),
      lasting(lasting_storages(inputs, sandbox, holdings)),
      first(sandbox, lasting, counts),
      trace(sandbox, lasting, counts) {
  for (const ParameterGroup& group : holdings.groups) {
    for (const OptimizedParameter& parameter : group.parameters) {
      if (const at::Tensor count = count_tensor(group, parameter); count.defined())
        counts.insert(storage_of(count));
    }
  }
  run(0, first);
  run(1, trace);
  if (!trace.obstacles.empty()) return;
  require_same_calls();
  examples.require_no_use_of_gaps(trace);
  derived_numbers = explain_numbers(holdings, first, trace);
}

void Capture::run(int number, Trace& into) {
  const Probe probe(number, holdings);
  // Under the sandbox's eye, since the calls may leave some counts alone.
  sandbox.listen([&] { probe.apply(subject, holdings); });
  into.run(subject, inputs);
  counted.clear();
  const Holdings after = subject.holdings();
  for (size_t group = 0; group < holdings.groups.size(); ++group) {
    require(after.groups.size() == holdings.groups.size() &&
                after.groups[group].learning_rate == probe.learning_rates[group],
            "the step changes the learning rate, which is an input of the library. Move the scheduler out of "
            "it.");
    for (const OptimizedParameter& parameter : holdings.groups[group].parameters) {
      if (parameter.count != nullptr && *parameter.count != probe.count) counted.push_back(&parameter);
    }
  }
  sandbox.rewind();
}

void Capture::require_same_calls() const {
  require(first.obstacles.empty() && first.signatures == trace.signatures,
          "the ops differ from call to call. Export a function that always does the same.");
  for (size_t slot = 0; slot < trace.slots.size(); ++slot) {
    const c10::StorageImpl* storage = trace.storage_in(slot);
    if (!trace.slots[slot].input || trace.is_uninitialised(slot)) continue;
    if (lasting.contains(storage) && is_captured(slot)) {
      require(
          !sandbox.written().contains(storage) || !sandbox.is_from_first_call(storage) ||
              sandbox.was_zeroed(storage),
          "the function updates a tensor that its first call makes. Call it once before the export; in C++, "
          "list the optimizer in `watch`.");
      require(!sandbox.written().contains(storage) || !trace.slots.has_alias(*storage),
              "the function updates memory that two tensors borrow. Give each a copy.");
      continue;
    }
    const auto before = first.constants.find(slot);
    const auto now = trace.constants.find(slot);
    require((is_captured(slot) || first.slots.find(storage) < 0) && before != first.constants.end() &&
                now != trace.constants.end() && before->second == now->second,
            "the function uses a tensor that is no argument, and is another in each call. Pass it as an "
            "argument, "
            "or update it in place.");
  }
}

}  // namespace braze::internal
