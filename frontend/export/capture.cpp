#include "frontend/export/capture.h"

#include "frontend/export/probe.h"

namespace braze::internal {
namespace {

constexpr const char* kOtherOps =
    "the ops differ from call to call. Export a function that always does the same.";
constexpr const char* kOtherTensor =
    "the function uses a tensor that is no argument, and is another in each call. Pass it as an argument, or "
    "update it in place.";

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
        require(is_plain_on_cpu(tensor), "the optimizer's '" + name + "' is not a dense CPU tensor.");
        storages.insert(storage_of(tensor));
      }
    }
  }
  require(!sandbox.first_step_differs(),
          "the optimizer does its first step in another way, as Rprop and SGD with dampening do. Take one "
          "step before the export.");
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
      for (const auto& [name, tensor] : parameter.state) {
        if (tensor.numel() == 1 && (tensor.dim() == 0 || name == "step")) counts.insert(storage_of(tensor));
      }
    }
  }
  run(0, first);
  run(1, trace);
  if (!trace.obstacles.empty()) return;
  require(
      first.obstacles.empty() && first.signatures == trace.signatures && first.tape.has_path_of(trace.tape),
      kOtherOps);
  find_formulas();
  require_same_calls();
  examples.require_no_use_of_gaps(trace);
  if (!trace.tape.is_model && !formulas.checks.empty()) require_same_path_now();
}

void Capture::find_formulas() {
  // A compiler may have fused the multiplies and adds of LibTorch's optimizers.
  const double tolerance = trace.tape.is_model ? 1e-15 : 0;
  require(first.fills.size() == trace.fills.size(), kOtherTensor);
  formulas = internal::find_formulas(trace.tape, trace.uses(), std::array{first.sample(), trace.sample()},
                                     tolerance);
  require(!formulas.has_lost_sink,
          "the host code gives a number that changes to an op that cannot take it so. Pass it as a tensor.");
  for (const RecordedOp* op : trace.record) {
    for (const Item& item : op->arguments) {
      require(item.kind != Item::Kind::Number || item.position != formulas.unexplained,
              "a number that the host code gives to " + op->info->name +
                  " changes from call to call. Pass it as a tensor; in C++, list the optimizer in `watch`.");
    }
  }
  require(!formulas.unexplained, kOtherTensor);
  require(first.reads.size() == trace.reads.size(), kOtherOps);
  for (size_t number = 0; number < trace.reads.size(); ++number) {
    require(trace.slot_of(trace.reads[number]) >= 0 ||
                same_bits(first.values_read()[number].value, trace.values_read()[number].value),
            "the host code puts a rate or a count into a tensor, and reads that again. Compute with the "
            "number itself.");
  }
  std::erase_if(formulas.checks,
                [&](const Formulas::Check& check) { return trace.tape.is_model && !check.other; });
  for (const Tape::Pin& pin : trace.tape.pins()) {
    if (!trace.tape.is_model) formulas.checks.push_back({pin.step});
  }
}

bool Capture::is_filled(size_t slot) const {
  return std::ranges::any_of(formulas.bindings, [&](const Formulas::Binding& binding) {
    return binding.use >= trace.numbers.size() &&
           std::cmp_equal(trace.fills[binding.use - trace.numbers.size()].slot, slot);
  });
}

void Capture::require_same_path_now() {
  Trace now(sandbox, lasting, counts);
  const Probe probe(0, holdings);
  subject.set_learning_rates(probe.learning_rates);
  subject.set_momenta(probe.momenta);
  now.run(subject, inputs);
  sandbox.rewind();
  require(now.signatures == trace.signatures && now.tape.has_path_of(trace.tape) &&
              std::ranges::all_of(formulas.checks,
                                  [&](const Formulas::Check& check) {
                                    return now.tape.value(check.step) == (check.other
                                                                              ? now.tape.value(*check.other)
                                                                              : trace.tape.value(check.step));
                                  }),
          "the optimizer's next steps differ from its later ones, as RAdam's first five do. Take them before "
          "the export.");
}

void Capture::run(int number, Trace& into) {
  const Probe probe(number, holdings);
  // Under the sandbox's eye, since the calls may leave some counts alone.
  sandbox.listen([&] { probe.apply(subject, holdings); });
  if (keeps_other_numbers(holdings)) sandbox.listen([&] { subject.call(inputs); });
  std::vector<std::pair<const OptimizedParameter*, int64_t>> old_counts;
  for (const TapeInput& input : inputs_of_tape(holdings)) {
    if (input.parameter != nullptr) old_counts.emplace_back(input.parameter, *input.parameter->count);
  }
  into.run(subject, inputs);
  counted.clear();
  const Holdings after = subject.holdings();
  for (size_t group = 0; group < holdings.groups.size(); ++group) {
    require(after.groups.size() == holdings.groups.size() &&
                after.groups[group].learning_rate == probe.learning_rates[group],
            "the step changes the learning rate, which is an input of the library. Move the scheduler out of "
            "it.");
  }
  for (const auto& [parameter, count] : old_counts) {
    if (*parameter->count == count) continue;
    require(*parameter->count == count + 1,
            "the step advances an optimizer's count by more than one. Step it once.");
    counted.push_back(parameter);
  }
  sandbox.rewind();
}

void Capture::require_same_calls() const {
  for (size_t slot = 0; slot < trace.slots.size(); ++slot) {
    const c10::StorageImpl* storage = trace.storage_in(slot);
    if (!trace.slots[slot].input || trace.is_uninitialised(slot) || is_filled(slot)) continue;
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
            kOtherTensor);
  }
}

}  // namespace braze::internal
