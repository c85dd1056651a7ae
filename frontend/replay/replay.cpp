#include "frontend/replay/replay.h"

#include <torch/csrc/autograd/functions/basic_ops.h>
#include <torch/csrc/autograd/functions/utils.h>

#include "frontend/capture/recorder.h"
#include "frontend/execution/indices.h"
#include "frontend/replay/history.h"
#include "frontend/replay/replayed_node.h"
#include "frontend/support/interpreter.h"
#include "frontend/support/switches.h"

namespace braze::internal {
namespace {

using Origin = Cell::Origin;

constexpr size_t kFewSuspects = 8;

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

constexpr const char* kSpentHistory =
    "Trying to backward through the graph a second time: the compiled function has already run this "
    "result's backward pass. Pass retain_graph=True to the first.";

}  // namespace

int64_t Replay::elements_before(const Place& place, c10::ScalarType dtype) const {
  return (memory_[place.cell].start + place.offset) / static_cast<int64_t>(c10::elementSize(dtype));
}

at::Tensor Replay::scalar_at(const Place& place, c10::ScalarType dtype) const {
  return tensor_on(memory_[place.cell].storage, dtype, {}, {}, elements_before(place, dtype));
}

Replay::Verdict Replay::bind(size_t number) {
  const Cell& cell = observation_.cells[number];
  const Plan::Binding& binding = plan_.bindings_[number];
  Memory& memory = memory_[number];
  if (cell.origin == Origin::Input) {
    const at::Tensor& tensor = inputs_.tensors[cell.input];
    memory = {tensor.unsafeGetTensorImpl()->unsafe_storage(), offset_in_bytes(tensor)};
    if ((binding.pins_storage && storage_of(tensor) != cell.storage._unsafe_get_target()) ||
        (binding.pins_offset && memory.start != cell.start)) {
      return Verdict::Moved;
    }
    // LibTorch's dropout deals out its numbers by the alignment of its input.
    if (plan_.draws_on_gpu_ && (memory.start - cell.start) % runtime::cuda::kWidestAccess != 0)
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
bool Replay::has_new_overlap() const {
  const std::vector<Cell>& cells = observation_.cells;
  struct Extent {
    uintptr_t first = 0;
    uintptr_t end = 0;
    bool is_suspect = false;
    bool is_written = false;
  };
  const auto extent_of = [&](size_t number) {
    const c10::StorageImpl& storage = *memory_[number].storage.unsafeGetStorageImpl();
    const bool may_move = cells[number].origin == Origin::Input && !plan_.bindings_[number].pins_storage;
    const auto first = reinterpret_cast<uintptr_t>(storage.data());
    return Extent{first, first + storage.nbytes(), may_move || !is_owned(storage), cells[number].written};
  };
  if (!plan_.writes_existing_cells_) return false;
  c10::SmallVector<Extent, 32> extents;
  for (size_t number = 0; number < cells.size(); ++number) {
    if (memory_[number].storage) extents.push_back(extent_of(number));
  }
  c10::SmallVector<Extent, kFewSuspects> suspects;
  std::ranges::copy_if(extents, std::back_inserter(suspects), &Extent::is_suspect);
  const auto is_apart = [&](const Extent& a) {
    return std::ranges::none_of(suspects,
                                [&](const Extent& b) { return a.first < b.end && b.first < a.end; });
  };
  if (suspects.size() <= kFewSuspects)
    extents.erase(std::ranges::remove_if(extents, is_apart).begin(), extents.end());
  std::ranges::sort(extents, {}, &Extent::first);
  for (const Extent* a = extents.begin(); a != extents.end(); ++a) {
    for (const Extent* b = a + 1; b != extents.end() && b->first < a->end; ++b) {
      if ((a->is_suspect || b->is_suspect) && (a->is_written || b->is_written) && b->end > a->first)
        return true;
    }
  }
  return false;
}

bool Replay::indices_are_valid(std::optional<size_t> stage) const {
  return std::ranges::all_of(plan_.index_checks_, [&](const Plan::IndexCheck& check) {
    if (check.stage != stage) return true;
    const TensorRef& indices = *check.indices;
    return are_in_range(
        tensor_on(memory_[check.place.cell].storage, indices.dtype, current_dims(indices.sizes),
                  current_dims(indices.placement.steps), elements_before(check.place, indices.dtype)),
        check.range);
  });
}

Replay::Verdict Replay::admit() {
  if (!arithmetic_.start(inputs_.numbers)) return Verdict::OtherPath;
  for (const auto& [tensor, sighting] : plan_.captured_tensors_) {
    if (!is_unchanged(*sighting)) return Verdict::Stale;
  }
  memory_.resize(observation_.cells.size());
  for (size_t number = 0; number < memory_.size(); ++number) {
    if (const Verdict verdict = bind(number); verdict != Verdict::Holds) return verdict;
  }
  // For a bad index, the host code has LibTorch raise its error at the place where eager would.
  return has_new_overlap() || !indices_are_valid(std::nullopt) ? Verdict::Unfit : Verdict::Holds;
}

void Replay::commit() {
  if (std::exchange(is_committed_, true)) return;
  for (const size_t position : observation_.changed_inputs)
    inputs_.tensors[position].unsafeGetTensorImpl()->bump_version();
  for (const auto& [tensor, sighting] : plan_.captured_tensors_) {
    if (const auto alive = sighting->changes_version ? sighting->tensor.lock() : nullptr)
      alive->bump_version();
  }
  // The old gradients go first, so that the new ones get their memory while it is still in cache.
  for (const size_t owner : observation_.gradient_owners) inputs_.tensors[owner].mutable_grad().reset();
  if (!plan_.returns_old_gradient_) inputs_.tensors.resize(inputs_.fixed_count);
}

void Replay::take_spares() {
  spares_ = plan_.spare_gradients_.find(inputs_);
  const auto gradients = std::span(observation_.outputs).last(spares_.size());
  for (size_t number = 0; number < spares_.size(); ++number) {
    if (spares_[number].defined()) memory_[gradients[number].place.cell].storage = spares_[number].storage();
  }
}

void Replay::allocate() {
  for (size_t number = 0; number < memory_.size(); ++number) {
    const Cell& cell = observation_.cells[number];
    c10::Storage& storage = memory_[number].storage;
    if (storage || (cell.origin == Origin::Program && !cell.last_stage && !cell.is_output)) continue;
    storage = own(cell.origin == Origin::Program ? c10::DataPtr(nullptr, cell.device)
                                                 : allocate_on(cell.device, cell.bytes),
                  cell.bytes);
    if (cell.contents) copy_bytes(storage, borrow(const_cast<char*>(cell.contents->data()), cell.bytes));
  }
}

void Replay::bind_numbers() {
  arithmetic_.bind([&](size_t use, double value) {
    const NumberSite& site = observation_.sites[use];
    numbers_[use] = number_for(site.use, value);
    if (site.use.is_tensor) {
      std::memcpy(data_of(memory_[site.cell].storage), &numbers_[use], c10::elementSize(site.use.type));
    } else if (!site.is_variable_at(value)) {
      has_unusual_number_ = true;
    }
  });
}

std::span<Number> Replay::numbers_of(const Stage& stage) {
  return std::span(numbers_).subspan(stage.first_number, stage.number_count);
}

void Replay::run_immediate(const Snapshot& snapshot, const Stage& /*stage*/, UndoLog& /*counters*/) {
  copy_bytes(memory_[snapshot.cell].storage, memory_[snapshot.source.cell].storage,
             elements_before(snapshot.source, c10::kByte));
}

void Replay::run_immediate(const Drawing& drawing, const Stage& stage, UndoLog& /*counters*/) {
  drawing.draw.store(take_random_state(drawing.gpu, drawing.draw.increment.pinned()), numbers_of(stage));
}

void Replay::run_immediate(const NumberCopy& copy, const Stage& stage, UndoLog& /*counters*/) {
  copy_bytes(memory_[copy.cell].storage, borrow(&numbers_of(stage)[copy.number], sizeof(Number)));
}

void Replay::run_immediate(const Increment& increment, const Stage& /*stage*/, UndoLog& counters) {
  const c10::Storage& storage = memory_[increment.place.cell].storage;
  const int64_t offset = elements_before(increment.place, c10::kByte);
  counters.save(storage, offset, c10::elementSize(increment.dtype), increment.ops_before);
  void* count = static_cast<std::byte*>(data_of(storage)) + offset;
  if (const std::optional<Place>& amount = increment.amount) {
    *static_cast<float*>(count) += static_cast<float>(numbers_[increment.factor].real) *
                                   static_cast<const float*>(data_of(
                                       memory_[amount->cell].storage))[elements_before(*amount, c10::kFloat)];
  } else if (increment.dtype == c10::kFloat) {
    *static_cast<float*>(count) += 1;
  } else {
    *static_cast<uint64_t*>(count) += 1;
  }
}

void Replay::run_immediate(const Reading& reading, const Stage& /*stage*/, UndoLog& /*counters*/) {
  const c10::Storage& storage = memory_[reading.place.cell].storage;
  const auto fetch = [&] {
    if (reading.dtype == c10::kFloat && storage.device().is_cpu())
      return double{static_cast<const float*>(data_of(storage))[elements_before(reading.place, c10::kFloat)]};
    const KernelsOnly kernels_only;
    return scalar_at(reading.place, reading.dtype).item<double>();
  };
  is_on_path_ = arithmetic_.add_read(fetch());
  if (is_on_path_) bind_numbers();
}

void Replay::run_immediate(const ImmediateOp& immediate, const Stage& /*stage*/, UndoLog& counters) {
  c10::SmallVector<SlotMemory, 4> slots(immediate.origins.size());
  immediate.op.for_each_tensor([&](const TensorRef& tensor) {
    const Place& origin = immediate.origins[tensor.slot];
    slots[tensor.slot] = {memory_[origin.cell].storage, elements_before(origin, tensor.dtype)};
  });
  immediate.op.for_each_written([&](const TensorRef& tensor) {
    const SlotMemory& slot = slots[tensor.slot];
    if (tensor.sizes.empty() && tensor.device.is_cpu())
      counters.save(tensor.on(slot.storage, slot.origin), immediate.ops_before);
  });
  run_op(
      immediate.op, [&](int32_t slot) { return slots[slot]; },
      std::span(numbers_).subspan(immediate.first_number));
}

void Replay::run_program(size_t number, const UndoLog& counters) {
  const Stage& stage = observation_.stages[number];
  std::vector<SlotMemory> slots(stage.slots.size());
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    const auto& [origin, dtype, is_input] = stage.slots[slot];
    if (!origin || !memory_[origin->cell].storage) continue;
    const Cell& cell = observation_.cells[origin->cell];
    const c10::Storage& storage = memory_[origin->cell].storage;
    if (!cell.written && cell.bytes > kBytesCheckedInFull) {
      const bool has_tensor = cell.origin == Origin::Input && cell.input < inputs_.fixed_count;
      slots[slot].holders = Holders::count(
          *storage.unsafeGetStorageImpl(), 1,
          has_tensor ? inputs_.tensors[cell.input].unsafeGetTensorImpl() : nullptr, cell.references);
    }
    slots[slot].storage = storage;
    slots[slot].origin = elements_before(*origin, dtype);
    slots[slot].is_input = is_input;
  }
  const bool is_usual = !has_unusual_number_ && indices_are_valid(number);
  has_run_a_program_ = true;
  const InterpreterUnlocked unlocked;
  is_usual ? stage.executable->run(slots, numbers_of(stage), counters)
           : interpret(stage.record, slots, numbers_of(stage), counters);
}

bool Replay::run_stage(size_t number) {
  const Stage& stage = observation_.stages[number];
  UndoLog counters;
  if (!stage.immediates.empty()) {
    const InterpreterUnlocked unlocked;
    for (const Immediate& immediate : stage.immediates) {
      std::visit([&](const auto& kind) { run_immediate(kind, stage, counters); }, immediate);
      if (!is_on_path_) return false;
    }
  }
  if (arithmetic_.reads() >= plan_.arithmetic_.last_risk()) commit();
  if (stage.executable) run_program(number, counters);
  if (number + 1 == observation_.stages.size()) return true;
  for (size_t cell = 0; cell < memory_.size(); ++cell) {
    if (observation_.cells[cell].last_stage == number && !observation_.cells[cell].is_output &&
        !plan_.exists(cell))
      memory_[cell] = {};
  }
  return true;
}

at::Tensor Replay::make_output(const Output& output, std::span<const at::Tensor> earlier) const {
  if (output.kind == Output::Kind::Undefined) return {};
  if (output.kind == Output::Kind::Input) return inputs_.tensors[output.position];
  if (output.kind == Output::Kind::EarlierOutput) return earlier[output.position];
  if (const auto captured = plan_.captured_tensors_.find(output.seen_as);
      captured != plan_.captured_tensors_.end())
    return at::Tensor(captured->second->tensor.lock());
  const int64_t offset = elements_before(output.place, output.dtype);
  // Such a view shares its input's version counter.
  if (output.kind == Output::Kind::ViewOfInput)
    return inputs_.tensors[output.position].detach().as_strided(output.sizes, output.strides, offset);
  std::optional<c10::InferenceMode> mode;
  if (output.is_inference != c10::InferenceMode::is_enabled()) mode.emplace(output.is_inference);
  at::Tensor tensor =
      tensor_on(memory_[output.place.cell].storage, output.dtype, output.sizes, output.strides, offset);
  if (output.has_spent_history)
    torch::autograd::set_history(tensor, make_node<torch::autograd::Error>(kSpentHistory));
  return tensor;
}

Results Replay::make_results() {
  Results results{.form = observation_.result_form};
  results.flat.numbers = arithmetic_.numbers_of(observation_.tape.results);
  std::vector<at::Tensor>& outputs = results.flat.tensors;
  outputs.reserve(observation_.outputs.size());
  const size_t result_count = observation_.outputs.size() - observation_.gradient_owners.size();
  for (const Output& output : observation_.outputs) {
    const size_t gradient = outputs.size() - result_count;
    const bool may_be_spare = outputs.size() >= result_count && gradient < spares_.size();
    if (may_be_spare && spares_[gradient].defined()) {
      outputs.push_back(std::move(spares_[gradient]));
      continue;
    }
    outputs.push_back(make_output(output, outputs));
    if (may_be_spare) plan_.spare_gradients_.note_made(gradient, outputs.back());
  }
  for (size_t i = 0; i < observation_.gradient_owners.size(); ++i)
    inputs_.tensors[observation_.gradient_owners[i]].mutable_grad() = std::move(outputs[result_count + i]);
  outputs.resize(result_count);
  if (plan_.arithmetic_.changes_inputs()) {
    results.update = [plan = owner_, run = std::move(arithmetic_)](
                         std::span<const HostNumber> inputs) mutable { return run.finals_for(inputs); };
  }
  return results;
}

HostCode& Replay::add_history(const at::Tensor& result, Rollback rollback,
                              const std::shared_ptr<Records>& records) {
  std::vector<at::Tensor> saved(1);
  for (const std::optional<size_t>& cell : plan_.history().cells)
    saved.push_back(cell ? saved_tensor(observation_.cells[*cell], memory_[*cell].storage, inputs_.tensors)
                         : at::Tensor());
  inputs_.tensors.resize(inputs_.fixed_count);
  return ReplayedNode::attach(result, owner_, {std::move(inputs_), std::move(saved), std::move(rollback)},
                              records);
}

std::optional<Results> Replay::run(const std::shared_ptr<Records>& records) {
  Rollback rollback;
  for (const size_t number : plan_.cells_at_risk_) {
    const Cell& cell = observation_.cells[number];
    rollback.save(memory_[number].storage, memory_[number].start + cell.low, cell.high - cell.low);
  }
  for (const c10::Device device : plan_.generators_at_risk_) rollback.save(generator_of(device));
  take_spares();
  if (plan_.arithmetic_.last_risk() == 0) commit();
  allocate();
  numbers_ = observation_.numbers;
  bind_numbers();
  for (size_t stage = 0; stage < observation_.stages.size(); ++stage) {
    try {
      if (run_stage(stage)) continue;
    } catch (...) {
      // The host code meets the same error, with its own state as far on as eager's would be.
      if (is_committed_) throw;
    }
    rollback.undo();
    return std::nullopt;
  }
  Results results = make_results();
  if (plan_.backward())
    results.host_code =
        &add_history(results.flat.tensors[plan_.history().result], std::move(rollback), records);
  return results;
}

}  // namespace braze::internal
