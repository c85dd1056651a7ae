#include "frontend/export/trace.h"

#include "frontend/support/interpreter.h"

namespace braze::internal {
namespace {

constexpr const char* kKeepInTensors =
    "Compute with tensors instead, such as by torch.where, or return the value.";

bool draws(const OpInfo& op) {
  return op.treatment == Treatment::Compute && op.handle.hasTag(at::Tag::nondeterministic_seeded);
}

}  // namespace

std::string cannot_generate(const OpInfo& op, const std::string& why) {
  return "Braze cannot generate " + op.name + ": " + why;
}

void Trace::run(const Subject& subject, const std::vector<at::Tensor>& inputs) {
  if (!subject.sizes.empty()) slots.count_from_start();
  listen([&] {
    outputs = subject.call(inputs);
    for (auto& [name, tensor] : outputs) tensor = tensor.detach().clone(c10::MemoryFormat::Contiguous);
  });
}

void Trace::add_obstacle(const std::string& cause, const char* remedy) {
  const std::string obstacle = c10::str(cause, at_user_line(), ". ", remedy);
  if (std::ranges::find(obstacles, obstacle) == obstacles.end()) obstacles.push_back(obstacle);
}

void Trace::before_host_access(c10::StorageImpl* storage) {
  sandbox_.before_host_access(storage);
  if (varying_.contains(storage)) {
    add_obstacle("the host code uses the memory of a tensor that depends on inputs or weights",
                 kKeepInTensors);
  } else if (slots.find(storage) >= 0) {
    exposed_.try_emplace(storage, contents_of(*storage));
  } else {
    allocated_.erase(storage);
  }
}

/// An op on constants alone needs no code: its results become constants too.
bool Trace::needs_recording(const OpInfo& op, Arguments arguments, bool varies) {
  const auto refuse = [&](const std::string& why) {
    add_obstacle(cannot_generate(op, why), kRewrite);
    return false;
  };
  if (!all_tensors(arguments, is_plain_on_cpu))
    return refuse("it takes a tensor that is not a dense CPU tensor");
  if (op.treatment == Treatment::Metadata || op.treatment == Treatment::Allocate) return false;
  if (op.treatment == Treatment::Opaque) return refuse(op.reason);
  if (op.treatment == Treatment::Rebind) return refuse("it moves a tensor to other memory");
  const bool writes = op.written_by(arguments) != 0;
  if (op.treatment == Treatment::Read) {
    if (writes) return refuse(op.reason);
    const bool are_counts =
        all_tensors(arguments, [&](const at::Tensor& t) { return counts_.contains(storage_of(t)); });
    if (varies && !(are_counts && is_in_adam())) {
      add_obstacle(are_counts
                       ? "the host code reads the optimizer's step count"
                       : "the host code needs a value that depends on inputs or weights, at " + op.name,
                   kKeepInTensors);
    }
    return false;
  }
  const bool shape_varies = op.may_take_masks ? has_masks(arguments[1]) : op.has_value_dependent_shape;
  if (!varies && !writes && (op.rule == nullptr || shape_varies)) return false;
  return shape_varies ? refuse("the shape of its result depends on values") : true;
}

void Trace::handle(const OpInfo& op, c10::DispatchKeySet keys, torch::jit::Stack& stack) {
  const OwnAccess own;
  const size_t first = stack.size() - op.argument_count;
  const Arguments arguments = Arguments(stack).slice(first);
  const uint64_t written = op.written_by(arguments);
  const bool touches_data = op.treatment != Treatment::Metadata && op.treatment != Treatment::Allocate;
  const bool varies = draws(op) || !all_tensors(arguments, [&](const at::Tensor& tensor) {
                        return !varying_.contains(storage_of(tensor));
                      });
  c10::SmallVector<c10::StorageImpl*> exposed_targets;
  for_each_tensor(arguments, [&](const at::Tensor& tensor, size_t position) {
    c10::StorageImpl* storage = storage_of(tensor);
    if (storage == nullptr || !touches_data) return;
    if (varies && has_bit(written, position)) varying_.insert(storage);
    const auto exposed = exposed_.find(storage);
    if (exposed == exposed_.end()) return;
    if (exposed->second != contents_of(*storage) || varying_.contains(storage))
      add_obstacle("the host code and ops take turns on the memory of one tensor", kKeepInTensors);
    if (has_bit(written, position)) exposed_targets.push_back(storage);
  });

  needs_recording(op, arguments, varies) ? add_op(op, keys, stack) : sandbox_.handle(op, keys, stack);

  for (const c10::StorageImpl* storage : exposed_targets) exposed_[storage] = contents_of(*storage);
  for_each_tensor(Arguments(stack).slice(first), [&](const at::Tensor& result, size_t) {
    if (!is_plain_on_cpu(result)) return;
    if (op.treatment == Treatment::Allocate) allocated_.insert(storage_of(result));
    if (varies && touches_data) varying_.insert(storage_of(result));
  });
}

void Trace::add_op(const OpInfo& op, c10::DispatchKeySet keys, torch::jit::Stack& stack) {
  const std::vector<c10::IValue> arguments = torch::jit::last(stack, op.argument_count).vec();
  const size_t first_result = stack.size() - arguments.size();
  const size_t first_number = numbers.size();
  const size_t first_slot = slots.size();
  const char* problem = "it reinterprets memory, or takes an argument that cannot be recorded";
  if (sign(op, arguments, slots, numbers, signatures.emplace_back())) {
    for (size_t slot = first_slot; slot < slots.size(); ++slot) {
      if (!lasting_.contains(storage_in(slot)) && !is_uninitialised(slot))
        constants[slot] = contents_of(*storage_in(slot));
    }
    RecordedOp& recorded = ops_.emplace_back(describe_call(op, arguments, slots, first_number));
    sandbox_.handle(op, keys, stack);
    problem = describe_results(recorded, arguments, Arguments(stack).slice(first_result), slots);
    record.push_back(&recorded);
  } else {
    sandbox_.handle(op, keys, stack);
  }
  if (problem != nullptr) add_obstacle(cannot_generate(op, problem), kRewrite);
}

}  // namespace braze::internal
