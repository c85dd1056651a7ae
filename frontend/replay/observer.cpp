#include "frontend/replay/observer.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/SavedTensorHooks.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include "frontend/capture/dispatch.h"
#include "frontend/capture/recorder.h"
#include "frontend/support/interpreter.h"

namespace braze::internal {
namespace {

constexpr size_t kMaxConstantBytes = size_t{1} << 20;
constexpr size_t kMaxStages = 1024;

std::vector<uint64_t> generator_state(const Gpus& gpus) {
  std::vector<uint64_t> words;
  for (const c10::Device gpu : gpus) {
    const auto [seed, offset] = random_state_of(gpu);
    words.insert(words.end(), {seed, offset});
  }
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const std::scoped_lock lock(generator.mutex());
  const at::mt19937_data_pod state = generator.get<at::CPUGeneratorImpl>()->engine().data();
  words.insert(words.end(), {state.seed_, state.next_, state.state_.front(), state.state_.back()});
  return words;
}

/// Such as `step += 1`.
bool is_increment(const RecordedOp& op) {
  const auto is_one = [](const Item& item) {
    return item.kind == Item::Kind::Constant && item.constant.isInt() && item.constant.toInt() == 1;
  };
  if (op.info->name != "aten::add_" || !is_one(op.arguments[1]) || !is_one(op.arguments[2])) return false;
  const TensorRef& count = op.arguments.front().tensors.front();
  return count.sizes.empty() && count.device.is_cpu() &&
         (count.dtype == c10::kFloat || count.dtype == c10::kLong);
}

bool adds_one_float(const RecordedOp& op) {
  const auto is_one_float = [](const Item& item) {
    return item.kind == Item::Kind::Tensor && item.tensors.front().sizes.empty() &&
           item.tensors.front().device.is_cpu() && item.tensors.front().dtype == c10::kFloat;
  };
  return op.info->name == "aten::add_" && is_one_float(op.arguments[0]) && is_one_float(op.arguments[1]) &&
         op.arguments[2].kind == Item::Kind::Number && op.arguments[2].constant.isDouble();
}

bool fits_a_number(c10::ScalarType dtype) {
  return c10::isIntegralType(dtype, /*includeBool=*/true)
             ? !c10::isBarebonesUnsignedType(dtype)
             : c10::isFloatingType(dtype) && c10::elementSize(dtype) > 1;
}

}  // namespace

Observer::Observer(Inputs inputs, size_t argument_count, Gpus gpus, bool is_guarded)
    : inputs_(std::move(inputs)),
      argument_count_(argument_count),
      is_guarded_(is_guarded),
      gpus_(std::move(gpus)),
      generator_state_(generator_state(gpus_)) {
  for (size_t position = 0; position < inputs_.tensors.size(); ++position) {
    const at::Tensor& tensor = inputs_.tensors[position];
    const bool plain = tensor.defined() && is_plain(tensor);
    versions_.push_back(plain ? version_of(*tensor.unsafeGetTensorImpl()) : std::nullopt);
    addresses_.emplace_back(plain ? storage_of(tensor) : nullptr, plain ? offset_in_bytes(tensor) : 0);
    if (plain) input_on_.emplace(storage_of(tensor), position);
    if (position >= inputs_.fixed_count)
      old_gradients_.emplace_back(tensor.getIntrusivePtr(),
                                  weak_reference(plain ? storage_of(tensor) : nullptr));
  }
  inputs_.tensors.resize(inputs_.fixed_count);
  observation_.may_be_accident = is_guarded || Recorder::open_count() > 0;
  if (is_guarded) refuse_unseen_callbacks();
}

/// Only LibTorch holds these, so no guard would see what they read.
void Observer::refuse_unseen_callbacks() {
  if (c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Python))
    refuse("a dispatch mode around the call has to see its ops. Call it outside the mode");
  if (at::SavedTensorDefaultHooks::get_hooks().has_value())
    refuse("hooks for saved tensors are in place around the call. Call it without them");
  if (std::ranges::any_of(inputs_.tensors, has_hooked_accumulator))
    refuse("a parameter's autograd node has a hook. Register it on the parameter instead");
}

void Observer::refuse(std::string why) {
  if (observation_.obstacle.empty()) observation_.obstacle = std::move(why);
}

void Observer::obstruct(const std::string& why) {
  if (observation_.obstacle.empty())
    refuse(why + at_user_line() + ". Move that out of the compiled function");
}

void Observer::note_disturbance() {
  observation_.is_disturbed = true;
  observation_.obstacle = "other threads use its tensors while it runs";
}

/// Activation checkpointing winds the generator back, which is no op and so cannot be replayed. Guards see
/// the call that does so. Without them, another thread's draws look the same.
void Observer::require_generator_untouched() {
  if (is_guarded_ || !observation_.obstacle.empty() || generator_state(gpus_) == generator_state_) return;
  observation_.is_disturbed = true;
  refuse("it sets the state of the random generator, or another thread draws from it");
}

Cell* Observer::find(const c10::StorageImpl* storage) {
  const auto entry = cell_of_.find(storage);
  return entry == cell_of_.end() ? nullptr : &observation_.cells[entry->second];
}

size_t Observer::add_cell(c10::StorageImpl* storage, Cell::Origin origin) {
  observation_.cells.push_back({.origin = origin,
                                .storage = weak_reference(storage),
                                .bytes = storage->nbytes(),
                                .device = storage->device(),
                                .is_owned = is_owned(*storage)});
  return cell_of_[storage] = observation_.cells.size() - 1;
}

Place Observer::use(const at::Tensor& tensor) {
  c10::StorageImpl* storage = storage_of(tensor);
  if (find(storage) == nullptr) {
    Cell& cell = observation_.cells[add_cell(storage, Cell::Origin::Outside)];
    if (const auto input = input_on_.find(storage); input != input_on_.end()) {
      cell.origin = Cell::Origin::Input;
      cell.input = input->second;
      cell.start = addresses_[cell.input].second;
    } else if (allocations_.contains(storage) && !filled_by_host_.contains(storage)) {
      cell.origin = Cell::Origin::Allocated;
    } else if (void* data = storage->_mutable_data_ptr_no_checks().get();
               cell.bytes <= kMaxConstantBytes && (data != nullptr || cell.bytes == 0)) {
      copy_bytes(borrow(cell.contents.emplace(cell.bytes, 0).data(), cell.bytes),
                 borrow(data, cell.bytes, cell.device));
      if (cell.bytes == tensor.itemsize() && tensor.is_cpu() && fits_a_number(tensor.scalar_type())) {
        std::memcpy(&observation_.numbers.emplace_back(Number{.integer = 0}), data, cell.bytes);
        observation_.sites.push_back(
            {{tensor.scalar_type(), /*is_tensor=*/true, read_count()}, cell_of_[storage]});
      }
    }
  }
  Cell& cell = *find(storage);
  cell.last_stage = observation_.stages.size() - 1;
  const int64_t offset = offset_in_bytes(tensor) - cell.start;
  const auto span = static_cast<int64_t>(
      at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize()));
  cell.low = std::min(cell.low, offset);
  cell.high = std::max(cell.high, span > 0 ? offset + span : 0);
  return {cell_of_[storage], offset};
}

Place Observer::origin_of(const c10::StorageImpl* storage, int64_t elements, c10::ScalarType dtype) {
  const size_t cell = cell_of_.at(storage);
  return {cell, (elements * static_cast<int64_t>(c10::elementSize(dtype))) - observation_.cells[cell].start};
}

void Observer::sight(const at::Tensor& tensor) {
  const c10::TensorImpl* identity = tensor.unsafeGetTensorImpl();
  if (observation_.sightings.contains(identity)) return;
  Sighting sighting{.tensor = WeakTensor(tensor.getIntrusivePtr()),
                    .storage = storage_of(tensor),
                    .offset = tensor.storage_offset(),
                    .version = version_of(*identity)};
  add_metadata(tensor, sighting.metadata);
  observation_.sightings.emplace(identity, std::move(sighting));
}

void Observer::see(Arguments arguments) {
  if (const auto node = torch::autograd::get_current_node()) {
    ran_backward_ = true;
    // All accumulators of gradients share one number, and outlive any graph.
    if (!torch::autograd::get_current_graph_task_keep_graph() && node->sequence_nr() != UINT64_MAX)
      spent_nodes_.insert(node->sequence_nr());
  }
  for_each_tensor(arguments, [&](const at::Tensor& tensor, size_t) {
    const c10::StorageImpl* storage = storage_of(tensor);
    if (is_wrapped_number(tensor) || input_on_.contains(storage) || allocations_.contains(storage)) return;
    const Cell* cell = find(storage);
    if (cell != nullptr ? cell->origin == Cell::Origin::Outside : !results_.contains(storage)) sight(tensor);
  });
}

void Observer::note_allocation(const at::Tensor& tensor) {
  allocations_.emplace(storage_of(tensor), weak_reference(storage_of(tensor)));
}

void Observer::before_host_access(c10::StorageImpl* storage) {
  // Filling a new tensor tells the host nothing, but any other access may steer it. Scalars are made without
  // an op, so only the end of the call shows whether this one is new.
  if (!input_on_.contains(storage) && find(storage) == nullptr && !results_.contains(storage)) {
    filled_by_host_.emplace(storage, weak_reference(storage));
  } else {
    obstruct(kTouchesMemory);
  }
}

void Observer::note_snapshot(const at::Tensor& source, const at::Tensor& copy) {
  // The host may fill its tensor anew between ops, so each copy is a constant of its own.
  if (filled_by_host_.contains(storage_of(source))) return;
  const Place from = use(source);
  immediates().emplace_back(Snapshot{from, add_cell(storage_of(copy), Cell::Origin::Allocated)});
}

void Observer::note_write(Cell& cell) const {
  cell.reads_before_write = std::min(cell.reads_before_write, read_count());
}

void Observer::note_writes(const OpInfo& op, Arguments arguments, bool early) {
  const uint64_t written = op.written_by(arguments);
  for_each_tensor(arguments, [&](const at::Tensor& tensor, size_t position) {
    Cell* cell = has_bit(written, position) ? find(storage_of(tensor)) : nullptr;
    if (cell == nullptr) return;
    // A copy to or from it may be under way, and the host code may wait for that without an op.
    if (!gpus_.empty() && tensor.is_cpu() && tensor.is_pinned()) obstruct("it writes to pinned memory");
    cell->written = true;
    cell->written_early = cell->written_early || early;
    if (early) note_write(*cell);
  });
}

void Observer::note_deferred(const OpInfo& op, Arguments arguments) {
  const bool is_scripted = !torch::jit::currentCallstack().empty();
  for_each_tensor(arguments, [&](const at::Tensor& tensor, size_t) {
    const c10::StorageImpl* storage = storage_of(tensor);
    if (tensor.numel() == 0 || is_wrapped_number(tensor) || results_.contains(storage)) return;
    use(tensor);
    if (is_scripted) scripted_.insert(storage);
  });
  note_writes(op, arguments, /*early=*/false);
  ++deferred_ops_;
}

void Observer::note_result(c10::StorageImpl* storage) { results_.insert(storage); }

void Observer::add_numbers(const Record& ops, std::span<const Number> numbers) {
  const size_t first = observation_.numbers.size();
  observation_.numbers.insert(observation_.numbers.end(), numbers.begin(), numbers.end());
  // Those that are no arguments come from a GPU's generator.
  observation_.sites.resize(observation_.numbers.size(), {{c10::ScalarType::Undefined}});
  for (const RecordedOp* op : ops) {
    const auto typed = std::ranges::find_if(op->arguments, [](const Item& item) {
      return !item.tensors.empty() && item.tensors.front().slot != TensorRef::kUndefined;
    });
    for (const Item& item : op->arguments) {
      if (item.kind != Item::Kind::Number) continue;
      const bool is_integer = item.constant.isInt();
      observation_.sites[first + item.position] = {
          .use = {.type = is_integer ? c10::kLong : c10::kDouble, .reads_before = read_count()},
          .limit = safe_magnitude(
              typed != op->arguments.end() ? typed->tensors.front().dtype : c10::ScalarType::Undefined,
              is_integer)};
    }
  }
}

void Observer::note_read(const OpInfo& op, torch::jit::Stack& stack, c10::function_ref<void()> run) {
  if (op.name != "aten::_local_scalar_dense") {
    obstruct("it calls " + op.name + ", and " + op.reason);
    return run();
  }
  const at::Tensor tensor = stack.back().toTensor();
  run();
  if (is_wrapped_number(tensor)) return;
  const c10::Scalar value = stack.back().toScalar();
  if (!fits_a_number(tensor.scalar_type()) ||
      (value.isIntegral(/*includeBool=*/false) &&
       std::abs(value.toDouble()) > static_cast<double>(kLargestHostInteger)))
    return obstruct("it reads a complex or very large number from a tensor");
  immediates().emplace_back(Reading{use(tensor), tensor.scalar_type()});
  observation_.reads.push_back({value.toDouble(), !value.isFloatingPoint()});
  observation_.places_of_reads.push_back(at_user_line());
}

void Observer::handle(const OpInfo& op, c10::DispatchKeySet keys, torch::jit::Stack& stack) {
  const auto run = [&] { call_kernel(op.handle, keys, stack); };
  if (!observation_.obstacle.empty()) return run();
  try {
    note_immediate(op, stack, run);
  } catch (...) {
    refuse("one of its ops fails");
    throw;
  }
}

void Observer::note_immediate(const OpInfo& op, torch::jit::Stack& stack, c10::function_ref<void()> run) {
  if (op.treatment == Treatment::Read) return note_read(op, stack, run);
  const std::vector<c10::IValue> arguments = torch::jit::last(stack, op.argument_count).vec();
  std::vector<Number> numbers;
  ImmediateOp immediate{.ops_before = deferred_ops_};
  SlotTable slots;
  if (!sign(op, arguments, slots, numbers, immediate.signature)) {
    obstruct("it calls " + op.name + " with an argument that cannot be recorded");
    return run();
  }
  if (op.has_value_dependent_shape) obstruct("the shape of a result of " + op.name + " depends on values");
  for_each_tensor(arguments, [&](const at::Tensor& tensor, size_t) {
    if (tensor.numel() > 0 && !is_wrapped_number(tensor)) use(tensor);
  });
  note_writes(op, arguments, /*early=*/true);
  immediate.op = describe_call(op, arguments, slots, 0);
  const size_t first_result = stack.size() - arguments.size();
  const bool draws = op.handle.hasTag(at::Tag::nondeterministic_seeded);
  if (draws) require_generator_untouched();
  run();
  if (draws) {
    generator_state_ = generator_state(gpus_);
    observation_.generators.try_emplace(c10::kCPU, read_count());
    for (const c10::Device gpu : gpus_) observation_.generators.try_emplace(gpu, read_count());
  }
  if (const char* problem =
          describe_results(immediate.op, arguments, Arguments(stack).slice(first_result), slots))
    return obstruct(c10::str("it calls ", op.name, ", and ", problem));
  for (size_t number = 0; number < slots.size(); ++number) {
    c10::StorageImpl* storage = slots[number].storage._unsafe_get_target();
    if (!slots[number].input) {
      Cell& result = observation_.cells[add_cell(storage, Cell::Origin::Allocated)];
      result.written = result.written_early = true;
      result.last_stage = observation_.stages.size() - 1;
    }
    immediate.origins.push_back(origin_of(storage, slots[number].origin, slots[number].dtype));
  }
  immediate.first_number = observation_.numbers.size();
  add_numbers({&immediate.op}, numbers);
  const auto place = [&](size_t position) {
    const TensorRef& scalar = immediate.op.arguments[position].tensors.front();
    return place_of(scalar, immediate.origins[scalar.slot]);
  };
  if (is_increment(immediate.op)) {
    immediates().emplace_back(Increment{place(0), arguments.front().toTensor().scalar_type(), deferred_ops_});
  } else if (adds_one_float(immediate.op)) {
    immediates().emplace_back(
        Increment{place(0), c10::kFloat, deferred_ops_, place(1), immediate.first_number});
  } else {
    immediates().emplace_back(std::move(immediate));
  }
}

void Observer::note_draw(c10::Device gpu, const Draw& draw, c10::function_ref<void()> take) {
  require_generator_untouched();
  take();
  generator_state_ = generator_state(gpus_);
  observation_.generators.try_emplace(gpu, read_count());
  immediates().emplace_back(Drawing{gpu, draw});
}

void Observer::note_number(size_t number, c10::StorageImpl* copy) {
  immediates().emplace_back(NumberCopy{number, add_cell(copy, Cell::Origin::Allocated)});
}

void Observer::note_program(const Record& record, const std::shared_ptr<Executable>& executable,
                            std::span<const SlotMemory> memory, std::span<const Number> numbers) {
  if (!observation_.obstacle.empty()) return;
  Stage& stage = observation_.stages.back();
  stage.record = record;
  stage.executable = executable;
  stage.first_number = observation_.numbers.size();
  stage.number_count = numbers.size();
  add_numbers(record, numbers);
  stage.slots.resize(memory.size());
  for (const RecordedOp* op : record)
    op->for_each_tensor([&](const TensorRef& tensor) { stage.slots[tensor.slot].dtype = tensor.dtype; });
  for (size_t number = 0; number < memory.size(); ++number) {
    c10::StorageImpl* storage = memory[number].storage.unsafeGetStorageImpl();
    Stage::Slot& slot = stage.slots[number];
    slot.is_input = memory[number].is_input;
    if (storage == nullptr) continue;
    if (!slot.is_input) add_cell(storage, Cell::Origin::Program);
    slot.origin = origin_of(storage, memory[number].origin, slot.dtype);
  }
  for (const RecordedOp* op : record) {
    op->for_each_written([&](const TensorRef& tensor) {
      if (const std::optional<Place>& origin = stage.slots[tensor.slot].origin)
        note_write(observation_.cells[origin->cell]);
    });
  }
  deferred_ops_ = 0;
}

void Observer::note_pause() {
  if (std::exchange(deferred_ops_, 0) > 0) has_uncompiled_stage_ = true;
  // They have cells now, or are gone, and others may get their addresses.
  results_.clear();
  if (observation_.stages.size() == kMaxStages) obstruct("it has too many graph breaks");
  if (observation_.obstacle.empty()) observation_.stages.emplace_back();
}

}  // namespace braze::internal
