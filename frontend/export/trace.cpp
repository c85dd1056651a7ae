#include "frontend/export/trace.h"

#include "frontend/lowering/lower.h"
#include "frontend/support/interpreter.h"

namespace braze::internal {
namespace {

constexpr const char* kKeepInTensors =
    "Compute with tensors instead, such as by torch.where, or return the value.";

constexpr const char* kReadsCount = "the host code reads the optimizer's step count";
constexpr const char* kNeedsValue = "the host code needs a value that depends on inputs or weights, at ";

bool draws(const OpInfo& op) {
  return op.treatment == Treatment::Compute && op.handle.hasTag(at::Tag::nondeterministic_seeded);
}

}  // namespace

std::string cannot_generate(const OpInfo& op, const std::string& why) {
  return "Braze cannot generate " + op.name + ": " + why;
}

void Trace::run(const Subject& subject, const std::vector<at::Tensor>& inputs) {
  if (!subject.sizes.empty()) slots.count_from_start();
  tape = subject.record_tape([&] {
    listen([&] {
      outputs = subject.call(inputs);
      for (auto& [name, tensor] : outputs) tensor = tensor.detach().clone(c10::MemoryFormat::Contiguous);
    });
  });
  judge_reads();
}

void Trace::add_read(const at::Tensor& tensor, bool varies) {
  const c10::Scalar value = tensor.item();
  values_read_.push_back({value.toDouble(), !value.isFloatingPoint()});
  reads.push_back({weak_reference(storage_of(tensor)), tensor.storage_offset(), record.size(), varies,
                   is_in_optimizer(), varies ? at_user_line() : ""});
}

/// A library computes what the host code does, but cannot take another branch. PyTorch's optimizers have some
/// that they hardly ever change, which it checks.
void Trace::judge_reads() {
  enum Fate : uint8_t { kUnused, kComputed, kSteers };
  std::vector<Fate> fates(reads.size(), kUnused);
  const std::vector<Tape::Step>& steps = tape.steps();
  const auto mark = [&](Tape::Id step, Fate fate, const std::string& place) {
    for (const Tape::Id source : tape.sources_of(step)) {
      if (steps[source].operation == Operation::Read) fates[steps[source].a] = fate;
      if (steps[source].operation == Operation::Input && steps[source].number.is_integer && fate == kSteers)
        obstacles.push_back(c10::str(kReadsCount, place, ". ", kKeepInTensors));
    }
  };
  for (const Tape::Id sink : tape.sinks()) mark(sink, kComputed, "");
  for (const Tape::Pin& pin : tape.pins()) mark(pin.step, kSteers, pin.place);
  for (size_t position = 0; position < reads.size(); ++position) {
    const Read& read = reads[position];
    const bool is_count = counts_.contains(read.storage._unsafe_get_target());
    const bool is_followed =
        is_count ? fates[position] != kSteers || read.is_by_optimizer : fates[position] == kComputed;
    if (!read.varies || (tape.has_read(position) && is_followed)) continue;
    const std::string obstacle =
        c10::str(is_count ? kReadsCount : c10::str(kNeedsValue, "aten::_local_scalar_dense"), read.place,
                 ". ", kKeepInTensors);
    if (std::ranges::find(obstacles, obstacle) == obstacles.end()) obstacles.push_back(obstacle);
  }
}

size_t Trace::reads_before(size_t op) const {
  return std::ranges::upper_bound(reads, op, {}, &Read::ops_before) - reads.begin();
}

std::vector<NumberUse> Trace::uses() const {
  std::vector<NumberUse> uses(numbers.size());
  for (size_t op = 0; op < record.size(); ++op) {
    for (const Item& item : record[op]->arguments) {
      if (item.kind == Item::Kind::Number)
        uses[item.position] = {item.constant.isInt() ? c10::kLong : c10::kDouble, false, reads_before(op)};
    }
  }
  for (const Fill& fill : fills)
    uses.push_back({slots[fill.slot].dtype, true, reads_before(fill.ops_before)});
  return uses;
}

Sample Trace::sample() const {
  Sample sample{values_of(tape), numbers};
  for (const Fill& fill : fills) {
    const std::string& bytes = constants.at(fill.slot);
    std::memcpy(&sample.uses.emplace_back(Number{.integer = 0}), bytes.data(), bytes.size());
  }
  return sample;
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
    if (op.name == "aten::_local_scalar_dense" && !arguments.front().toTensor().is_complex()) {
      add_read(arguments.front().toTensor(), varies);
    } else if (varies) {
      add_obstacle(kNeedsValue + op.name, kKeepInTensors);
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
      if (lasting_.contains(storage_in(slot)) || is_uninitialised(slot)) continue;
      constants[slot] = contents_of(*storage_in(slot));
      const c10::ScalarType dtype = slots[slot].dtype;
      if (constants[slot].size() == c10::elementSize(dtype) && element_for(dtype))
        fills.push_back({static_cast<int32_t>(slot), record.size()});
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
