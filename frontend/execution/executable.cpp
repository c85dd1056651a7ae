#include "frontend/execution/executable.h"

#include "frontend/execution/head_start.h"

namespace braze::internal {

GraphSummary Executable::summary() const {
  GraphSummary summary = summary_;
  summary.ops = std::ssize(record_);
  summary.fallbacks = lowering_.fallbacks;
  return summary;
}

std::unique_ptr<HeadStart> Executable::start_early(ir::Ints /*symbols*/) const { return nullptr; }

void Executable::describe_steps(Steps steps, codegen::Probes probes, const Settings& settings) {
  steps_ = std::make_shared<const Steps>(std::move(steps));
  if (settings.checks) probes_ = std::move(probes);
  if (settings.profiles) summary_.best_times = std::make_shared<BestTimes>(steps_);
}

void Executable::check(std::span<const SlotMemory> memory, std::span<Number> numbers) const {
  const std::scoped_lock lock(check_mutex_);
  if (!awaits_check_) return;
  const auto run = [&](std::span<const SlotMemory> copies, AfterStep after_step) {
    run_program(copies, numbers, {}, nullptr, after_step);
  };
  try {
    fault_ = find_fault({record_, lowering_, *steps_, probes_, run}, memory, numbers);
  } catch (const c10::OutOfMemoryError&) {
    TORCH_WARN("Braze: BRAZE_CHECK lacks the memory to check a graph. Try it with a smaller batch.");
  } catch (const std::exception&) {
    // The call's own run meets that error too, and the next call is checked.
    return;
  }
  is_faulty_ = !fault_.empty();
  awaits_check_ = false;
  if (is_faulty_) {
    TORCH_WARN("Braze: ", fault_);
  }
}

void Executable::run(std::span<const SlotMemory> memory, std::span<Number> numbers, const UndoLog& counters,
                     HeadStart* head_start) const {
  if (awaits_check_) check(memory, numbers);
  try {
    if (fault() == nullptr) return run_program(memory, numbers, counters, head_start);
  } catch (const Declined& reason) {
    TORCH_WARN("Braze: ", reason.what(), ", so LibTorch runs its ops in this call.");
  }
  for (const SlotMemory& slot : memory) {
    if (slot.storage && !slot.is_input) give_memory(slot.storage, {nullptr, slot.storage.device()});
  }
  interpret(record_, memory, numbers, counters);
}

void Executable::run_program(std::span<const SlotMemory> memory, std::span<Number> numbers,
                             const UndoLog& counters, HeadStart* head_start, AfterStep after_step) const {
  std::optional<size_t> last_call;
  const auto fail = [&] {
    counters.undo_after(last_call.value_or(0));
    invalidate_results(record_, last_call.value_or(0), memory);
  };
  try {
    // The program may store results that this call has dropped.
    std::vector<c10::DataPtr> unwanted;
    std::vector<void*> arguments;
    arguments.reserve(lowering_.arguments.size());
    for (const Binding& binding : lowering_.arguments) {
      if (binding.is_number) {
        arguments.push_back(&numbers[binding.position]);
        continue;
      }
      const SlotMemory& slot = memory[binding.position];
      const SlotBuffer& buffer = lowering_.slots[binding.position];
      // A replay may bring the memory of an old gradient.
      if (!slot.is_input && (!slot.storage || slot.storage.data() == nullptr)) {
        c10::DataPtr data =
            head_start != nullptr ? head_start->take_result(arguments.size()) : c10::DataPtr();
        if (!data) data = allocate_result(buffer.result_bytes.current());
        slot.storage ? give_memory(slot.storage, std::move(data)) : unwanted.push_back(std::move(data));
      }
      arguments.push_back(
          buffer.start_in(slot.storage ? data_of(slot.storage) : unwanted.back().get(), slot.origin));
    }

    const auto call = [&](int64_t number, std::span<void* const> operands) {
      last_call = lowering_.calls[number].op;
      perform(lowering_.calls[number], operands, numbers);
    };
    execute(memory, std::move(arguments), call, head_start, after_step);
  } catch (const Declined&) {
    throw;
  } catch (const c10::OutOfMemoryError&) {
    // A program takes all of its own memory before it starts.
    if (!last_call) throw Declined("the GPU lacks the memory for a compiled graph");
    fail();
    throw;
  } catch (...) {
    fail();
    throw;
  }
}

void Executable::perform(const CallSite& site, std::span<void* const> operands,
                         std::span<const Number> numbers) const {
  if (site.check) return site.check(*static_cast<const int32_t*>(operands.front()) == 0);
  // Tensors of one slot share a storage, so that the op sees their overlap as it did in eager.
  c10::SmallVector<c10::Storage, 8> storages;
  for (size_t i = 0; i < site.slots.size(); ++i) {
    const SlotBuffer& buffer = lowering_.slots[site.slots[i]];
    storages.push_back(borrow(operands[i], buffer.bytes(), buffer.device));
  }
  const auto memory_of = [&](int32_t slot) {
    const auto position = std::ranges::find(site.slots, slot) - site.slots.begin();
    return SlotMemory{storages[position], -lowering_.slots[slot].first()};
  };
  if (!run_own_code(site.op, memory_of)) run_op(*record_[site.op], memory_of, numbers);
}

}  // namespace braze::internal
