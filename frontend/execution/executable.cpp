#include "frontend/execution/executable.h"

#include <chrono>

#include <c10/util/ScopeExit.h>

#include "frontend/execution/rehearsal.h"
#include "frontend/execution/threads.h"
#include "frontend/measure/step_timer.h"

namespace braze::internal {

std::unique_ptr<runtime::Arena> ArenaPool::take() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return std::make_unique<runtime::Arena>();
  std::unique_ptr<runtime::Arena> arena = std::move(idle_.back());
  idle_.pop_back();
  return arena;
}

void ArenaPool::give_back(std::unique_ptr<runtime::Arena> arena) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(arena));
}

Executable::Executable(Record record, std::span<const SlotMemory> memory, std::span<Number> numbers,
                       const std::vector<bool>& steady, const Settings& settings,
                       std::shared_ptr<ArenaPool> arenas)
    : record_(std::move(record)), arenas_(std::move(arenas)) {
  const auto start = std::chrono::steady_clock::now();
  ir::Graph graph;
  lowering_ = lower(record_, memory, steady, graph);
  codegen::CompileOptions options = settings.compile_options(libtorch_host().max_threads);
  options.tuning.rehearse = [&] {
    codegen::Rehearsal rehearsal = rehearse(lowering_, memory, numbers);
    rehearsal.host.call = [&](int64_t call, std::span<void* const> operands) {
      try {
        perform(lowering_.calls[call], operands, numbers);
      } catch (const std::exception&) {
        throw codegen::RehearsalFailure();
      }
    };
    return rehearsal;
  };
  codegen::Compilation compilation = codegen::compile(graph, options);
  program_ = std::move(compilation.program);
  for (const runtime::Step& step : program_.preparation)
    weights_.insert(step.operands.begin(), step.operands.end());
  weights_.erase(weights_.lower_bound(lowering_.arguments.size()), weights_.end());
  if (!program_.preparation.empty()) prepared_ = std::make_unique<PreparedWeights>();

  size_t output_bytes = 0;
  for (const SlotBuffer& buffer : lowering_.slots) output_bytes += buffer.result_bytes;
  outputs_ = std::make_shared<OutputPool>(output_bytes);
  summary_ = {
      .ops = std::ssize(record_),
      .kernels = compilation.kernels,
      .reused_kernels = compilation.reused_kernels,
      .arena_bytes = program_.arena_size(libtorch_host().max_threads),
      .prepared_bytes = program_.prepared_bytes,
      .compile_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
      .fallbacks = std::move(lowering_.fallbacks),
      .tuning_note = std::move(compilation.tuning_note)};
  steps_ = std::make_shared<const Steps>(std::move(compilation.steps));
  if (settings.profiles) summary_.best_times = std::make_shared<BestTimes>(steps_);
}

std::vector<Stamp> Executable::stamp_weights(std::span<const SlotMemory> memory) const {
  std::vector<Stamp> stamps(lowering_.arguments.size());
  for (const size_t argument : weights_) {
    const SlotMemory& slot = memory[lowering_.arguments[argument].position];
    stamps[argument] = stamp_of(*slot.storage.unsafeGetStorageImpl(), slot.origin);
  }
  return stamps;
}

void Executable::run(std::span<const SlotMemory> memory, std::span<Number> numbers,
                     const UndoLog& counters) const {
  size_t first_unfinished = 0;
  std::unique_ptr<runtime::Arena> arena = arenas_->take();
  const auto give_back = c10::make_scope_exit([&] { arenas_->give_back(std::move(arena)); });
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
      if (!slot.is_input) {
        c10::DataPtr data = outputs_->allocate(buffer.result_bytes);
        slot.storage ? give_memory(slot.storage, std::move(data)) : unwanted.push_back(std::move(data));
      }
      arguments.push_back(
          buffer.start_in(slot.storage ? data_of(slot.storage) : unwanted.back().get(), slot.origin));
    }

    runtime::Host host = libtorch_host();
    host.call = [&](int64_t call, std::span<void* const> operands) {
      first_unfinished = lowering_.calls[call].op;
      perform(lowering_.calls[call], operands, numbers);
    };
    const auto weights =
        prepared_ ? prepared_->provide(program_, stamp_weights(memory), arguments, host) : nullptr;
    StepTimer timer(steps_, summary_.best_times.get(), host);
    runtime::execute(program_, arguments, *arena, host);
  } catch (...) {
    counters.undo_after(first_unfinished);
    invalidate_results(record_, first_unfinished, memory);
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
    storages.push_back(borrow(operands[i], buffer.size() * buffer.item_bytes));
  }
  const auto memory_of = [&](int32_t slot) {
    const auto position = std::ranges::find(site.slots, slot) - site.slots.begin();
    return SlotMemory{storages[position], -lowering_.slots[slot].extent.low};
  };
  run_op(*record_[site.op], memory_of, numbers);
}

}  // namespace braze::internal
