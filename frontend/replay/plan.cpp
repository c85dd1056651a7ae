#include "frontend/replay/plan.h"

#include <torch/csrc/autograd/functions/basic_ops.h>
#include <torch/csrc/autograd/functions/utils.h>

#include "frontend/capture/recorder.h"
#include "frontend/execution/indices.h"
#include "frontend/replay/adam.h"
#include "frontend/replay/compare.h"
#include "frontend/support/interpreter.h"

namespace braze::internal {
namespace {

using Memory = Plan::Memory;
using Origin = Cell::Origin;

int64_t elements_before(const Place& place, std::span<const Memory> memory, c10::ScalarType dtype) {
  return (memory[place.cell].start + place.offset) / static_cast<int64_t>(c10::elementSize(dtype));
}

bool is_unchanged(const Sighting& sighting) {
  auto alive = sighting.tensor.lock();
  if (!alive) return false;
  const at::Tensor tensor(std::move(alive));
  if (!is_plain(tensor) || storage_of(tensor) != sighting.storage ||
      tensor.storage_offset() != sighting.offset)
    return false;
  std::vector<int64_t> metadata;
  add_metadata(tensor, metadata);
  return metadata == sighting.metadata;
}

void run_immediate(const Immediate& immediate, std::span<const Memory> memory,
                   std::span<Number> program_numbers, UndoLog& counters) {
  if (const auto* snapshot = std::get_if<Snapshot>(&immediate)) {
    return copy_bytes(memory[snapshot->cell].storage, memory[snapshot->source.cell].storage,
                      elements_before(snapshot->source, memory, c10::kByte));
  }
  if (const auto* drawing = std::get_if<Drawing>(&immediate))
    return drawing->draw.store(take_random_state(drawing->gpu, drawing->draw.increment), program_numbers);
  if (const auto* copy = std::get_if<NumberCopy>(&immediate))
    return copy_bytes(memory[copy->cell].storage, borrow(&program_numbers[copy->number], sizeof(Number)));
  const auto& [op, signature, numbers, origins, ops_before] = std::get<ImmediateOp>(immediate);
  c10::SmallVector<SlotMemory, 4> slots(origins.size());
  op.for_each_tensor([&](const TensorRef& tensor) {
    const Place& origin = origins[tensor.slot];
    slots[tensor.slot] = {memory[origin.cell].storage, elements_before(origin, memory, tensor.dtype)};
  });
  op.for_each_written([&](const TensorRef& tensor) {
    const SlotMemory& slot = slots[tensor.slot];
    if (tensor.sizes.empty() && tensor.device.is_cpu())
      counters.save(tensor.on(slot.storage, slot.origin), ops_before);
  });
  run_op(op, [&](int32_t slot) { return slots[slot]; }, numbers);
}

/// LibTorch 2.14 changed the kind of pointer that holds a node.
template <typename Pointer = decltype(torch::autograd::Edge::function)>
Pointer spent_history() {
  constexpr const char* kMessage =
      "Trying to backward through the graph a second time: the compiled function has already run this "
      "result's backward pass. Pass retain_graph=True to the first.";
  if constexpr (requires(Pointer pointer) { pointer.release(); }) {
    return c10::make_intrusive<std::conditional_t<sizeof(Pointer) != 0, torch::autograd::Error, void>>(
        kMessage);
  } else {
    return std::make_shared<torch::autograd::Error>(kMessage);
  }
}

}  // namespace

Plan::Plan(const Observation& earlier, std::shared_ptr<const Observation> later, const Plan* previous)
    : observation_(std::move(later)) {
  const std::vector<Cell>& cells = observation_->cells;
  for (size_t number = 0; number < cells.size(); ++number) {
    const Cell& before = earlier.cells[number];
    const Cell& cell = cells[number];
    Binding& binding = bindings_.emplace_back(Binding{.is_captured = is_captured(before, cell)});
    if (cell.written && (binding.is_captured || cell.origin == Origin::Input)) writes_existing_cells_ = true;
    if (cell.origin != Origin::Input) continue;
    binding.pins_offset =
        before.start == cell.start && (previous == nullptr || previous->bindings_[number].pins_offset);
    binding.pins_storage = binding.pins_offset &&
                           before.storage._unsafe_get_target() == cell.storage._unsafe_get_target() &&
                           (previous == nullptr || previous->bindings_[number].pins_storage);
  }
  for (const auto& [tensor, sighting] : observation_->sightings) {
    if (earlier.sightings.contains(tensor)) captured_tensors_[tensor] = &sighting;
  }
  returns_old_gradient_ = std::ranges::any_of(observation_->outputs, [&](const Output& output) {
    const bool is_input = output.kind == Output::Kind::Input || output.kind == Output::Kind::ViewOfInput;
    return is_input && output.position >= observation_->first_gradient;
  });
  for (const RecordedOp* op : observation_->record) {
    draws_on_gpu_ = draws_on_gpu_ || op->draw;
    const size_t position = op->info->index.value_or(IndexArgument()).indices;
    for (const IndexRange& range : op->checked_indices)
      add_index_check(op->arguments[position].tensors[range.item], range);
  }
}

bool Plan::has_kernels() const { return observation_->executable->kernels() > 0; }

void Plan::add_index_check(const TensorRef& indices, const IndexRange& range) {
  const std::optional<Place> origin = indices.has_data() ? observation_->origins[indices.slot] : std::nullopt;
  if (!origin) return;
  Place place = place_of(indices, *origin);
  for (const Immediate& immediate : observation_->immediates) {
    const auto* snapshot = std::get_if<Snapshot>(&immediate);
    if (snapshot != nullptr && snapshot->cell == place.cell &&
        !observation_->cells[snapshot->source.cell].written)
      place = {snapshot->source.cell, snapshot->source.offset + place.offset};
  }
  const Cell& cell = observation_->cells[place.cell];
  const bool exists = cell.origin == Origin::Input || bindings_[place.cell].is_captured;
  index_checks_.push_back({&indices, range, place, !exists || cell.written_early});
}

Plan::Verdict Plan::bind(size_t number, const Inputs& inputs, Memory& memory) const {
  const Cell& cell = observation_->cells[number];
  const Binding& binding = bindings_[number];
  if (cell.origin == Origin::Input) {
    const at::Tensor& tensor = inputs.tensors[cell.input];
    memory = {tensor.unsafeGetTensorImpl()->unsafe_storage(), offset_in_bytes(tensor)};
    if ((binding.pins_storage && storage_of(tensor) != cell.storage._unsafe_get_target()) ||
        (binding.pins_offset && memory.start != cell.start)) {
      return Verdict::Moved;
    }
    // LibTorch's dropout deals out its numbers by the alignment of its input.
    if (draws_on_gpu_ && (memory.start - cell.start) % runtime::cuda::kWidestAccess != 0)
      return Verdict::Unfit;
  } else if (binding.is_captured) {
    memory = {c10::Storage(cell.storage.lock())};
    if (!memory.storage) return Verdict::Stale;
  } else {
    return Verdict::Holds;
  }
  const Access access = cell.written ? Access::Write : Access::Read;
  if (Recorder::open_count() > 0) await_pending(memory.storage.unsafeGetStorageImpl(), access);
  settle(*memory.storage.unsafeGetStorageImpl(), access);
  const bool fits =
      memory.start + cell.low >= 0 && std::cmp_less_equal(memory.start + cell.high, memory.storage.nbytes());
  return fits ? Verdict::Holds : Verdict::Unfit;
}

/// The key tells which inputs share a storage, but not whether one has a captured storage, or another's
/// memory.
bool Plan::has_new_overlap(std::span<const Memory> memory) const {
  const std::vector<Cell>& cells = observation_->cells;
  struct Extent {
    uintptr_t first = 0;
    uintptr_t end = 0;
    bool is_suspect = false;
    bool is_written = false;
  };
  const auto extent_of = [&](size_t number) {
    const c10::StorageImpl& storage = *memory[number].storage.unsafeGetStorageImpl();
    const bool may_move = cells[number].origin == Origin::Input && !bindings_[number].pins_storage;
    const auto first = reinterpret_cast<uintptr_t>(storage.data());
    return Extent{first, first + storage.nbytes(), may_move || !is_owned(storage), cells[number].written};
  };
  if (!writes_existing_cells_) return false;
  c10::SmallVector<Extent, 32> extents;
  for (size_t number = 0; number < cells.size(); ++number) {
    if (memory[number].storage) extents.push_back(extent_of(number));
  }
  if (std::ranges::none_of(extents, &Extent::is_suspect)) return false;
  std::ranges::sort(extents, {}, &Extent::first);
  for (const Extent* a = extents.begin(); a != extents.end(); ++a) {
    for (const Extent* b = a + 1; b != extents.end() && b->first < a->end; ++b) {
      if ((a->is_suspect || b->is_suspect) && (a->is_written || b->is_written) && b->end > a->first)
        return true;
    }
  }
  return false;
}

bool Plan::indices_are_valid(std::span<const Memory> memory, bool late) const {
  return std::ranges::all_of(index_checks_, [&](const IndexCheck& check) {
    if (check.is_late != late) return true;
    const TensorRef& indices = *check.indices;
    return are_in_range(
        tensor_on(memory[check.place.cell].storage, indices.dtype, current_dims(indices.sizes),
                  current_dims(indices.placement.steps), elements_before(check.place, memory, indices.dtype)),
        check.range);
  });
}

Plan::Verdict Plan::admit(const Inputs& inputs, std::vector<Memory>& memory) const {
  for (const auto& [tensor, sighting] : captured_tensors_) {
    if (!is_unchanged(*sighting)) return Verdict::Stale;
  }
  memory.resize(bindings_.size());
  for (size_t number = 0; number < memory.size(); ++number) {
    if (const Verdict verdict = bind(number, inputs, memory[number]); verdict != Verdict::Holds)
      return verdict;
  }
  // For a bad index, the host code has LibTorch raise its error at the place where eager would.
  return has_new_overlap(memory) || !indices_are_valid(memory, /*late=*/false) ? Verdict::Unfit
                                                                               : Verdict::Holds;
}

void Plan::allocate(std::span<Memory> memory) const {
  for (size_t number = 0; number < memory.size(); ++number) {
    const Cell& cell = observation_->cells[number];
    if (memory[number].storage || (cell.origin == Origin::Program && !cell.is_output)) continue;
    memory[number].storage = own(cell.origin == Origin::Program ? c10::DataPtr(nullptr, cell.device)
                                                                : allocate_on(cell.device, cell.bytes),
                                 cell.bytes);
    if (cell.contents)
      copy_bytes(memory[number].storage, borrow(const_cast<char*>(cell.contents->data()), cell.bytes));
  }
}

void Plan::run_program(const Inputs& inputs, std::span<const Memory> memory, std::span<Number> numbers,
                       const UndoLog& counters) const {
  const std::vector<c10::ScalarType>& types = observation_->slot_types;
  std::vector<SlotMemory> slots(types.size());
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    const std::optional<Place>& origin = observation_->origins[slot];
    if (!origin || !memory[origin->cell].storage) continue;
    const Cell& cell = observation_->cells[origin->cell];
    const c10::Storage& storage = memory[origin->cell].storage;
    if (!cell.written && cell.bytes > kBytesCheckedInFull) {
      const bool has_tensor = cell.origin == Origin::Input && cell.input < inputs.fixed_count;
      slots[slot].holders = Holders::count(
          *storage.unsafeGetStorageImpl(), 1,
          has_tensor ? inputs.tensors[cell.input].unsafeGetTensorImpl() : nullptr, cell.references);
    }
    slots[slot].storage = storage;
    slots[slot].origin = elements_before(*origin, memory, types[slot]);
    slots[slot].is_input = cell.origin != Origin::Program;
  }
  const bool valid = indices_are_valid(memory, /*late=*/true);
  const InterpreterUnlocked unlocked;
  valid ? observation_->executable->run(slots, numbers, counters)
        : interpret(observation_->record, slots, numbers, counters);
}

at::Tensor Plan::make_output(const Output& output, const Inputs& inputs, std::span<const Memory> memory,
                             std::span<const at::Tensor> earlier) const {
  if (output.kind == Output::Kind::Undefined) return {};
  if (output.kind == Output::Kind::Input) return inputs.tensors[output.position];
  if (output.kind == Output::Kind::EarlierOutput) return earlier[output.position];
  if (const auto captured = captured_tensors_.find(output.seen_as); captured != captured_tensors_.end())
    return at::Tensor(captured->second->tensor.lock());
  const int64_t offset = elements_before(output.place, memory, output.dtype);
  // Such a view shares its input's version counter.
  if (output.kind == Output::Kind::ViewOfInput)
    return inputs.tensors[output.position].detach().as_strided(output.sizes, output.strides, offset);
  std::optional<c10::InferenceMode> mode;
  if (output.is_inference != c10::InferenceMode::is_enabled()) mode.emplace(output.is_inference);
  at::Tensor tensor =
      tensor_on(memory[output.place.cell].storage, output.dtype, output.sizes, output.strides, offset);
  if (output.has_spent_history) torch::autograd::set_history(tensor, spent_history());
  return tensor;
}

Results Plan::run(Inputs inputs, std::vector<Memory> memory) const {
  const Observation& observation = *observation_;
  for (const size_t position : observation.changed_inputs)
    inputs.tensors[position].unsafeGetTensorImpl()->bump_version();
  for (const auto& [tensor, sighting] : captured_tensors_) {
    if (const auto alive = sighting->changes_version ? sighting->tensor.lock() : nullptr)
      alive->bump_version();
  }
  // The old gradients go first, so that the new ones get their memory while it is still in cache.
  for (const size_t owner : observation.gradient_owners) inputs.tensors[owner].mutable_grad().reset();
  if (!returns_old_gradient_) inputs.tensors.resize(inputs.fixed_count);

  allocate(memory);
  UndoLog counters;
  std::vector<Number> numbers = observation.numbers;
  if (!observation.immediates.empty()) {
    const InterpreterUnlocked unlocked;
    for (const Immediate& immediate : observation.immediates)
      run_immediate(immediate, memory, numbers, counters);
  }
  for (const AdamStep& step : observation.adam_steps) set_numbers(step, inputs.tensors, 1, numbers);
  run_program(inputs, memory, numbers, counters);
  for (const AdamStep& step : observation.adam_steps) {
    if (step.count != nullptr) ++*step.count;
  }

  Results results{.form = observation.result_form};
  std::vector<at::Tensor>& outputs = results.flat.tensors;
  outputs.reserve(observation.outputs.size());
  for (const Output& output : observation.outputs)
    outputs.push_back(make_output(output, inputs, memory, outputs));
  const size_t result_count = outputs.size() - observation.gradient_owners.size();
  for (size_t i = 0; i < observation.gradient_owners.size(); ++i)
    inputs.tensors[observation.gradient_owners[i]].mutable_grad() = std::move(outputs[result_count + i]);
  outputs.resize(result_count);
  return results;
}

}  // namespace braze::internal
