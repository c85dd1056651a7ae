#include "frontend/execution/head_start.h"

#include "frontend/storage/memory.h"
#include "frontend/support/threads.h"
#include "runtime/sizes.h"
#include "runtime/stopwatch.h"

namespace braze::internal {
namespace {

constexpr int64_t kMostCopiedBytes = 64 << 10;
// Waking the helper would cost the host more than an op does.
constexpr double kSecondsBeforeSleep = 2e-3;

}  // namespace

HeadStart::Reach HeadStart::reach_of(const runtime::Program& program, const Lowering& lowering,
                                     const Steps& steps) {
  const auto is_result = [&](const Binding& binding) {
    return !binding.is_number && lowering.slots[binding.position].result_bytes != 0;
  };
  const auto is_large_input = [&](size_t argument) {
    const Binding& binding = lowering.arguments[argument];
    return !binding.is_number && !is_result(binding) &&
           lowering.slots[binding.position].bytes() > kMostCopiedBytes;
  };
  Reach reach{.uses = std::vector(lowering.arguments.size(), Reach::Use::None)};
  for (const runtime::Step& step : program.steps) {
    const codegen::StepSummary& summary = steps[reach.needs.size()];
    // Updates of the weights begin with the backward pass. Drafts of those would cost more than they gain.
    const bool updates =
        summary.part != codegen::Part::Forward && std::ranges::any_of(summary.written, [&](size_t argument) {
          return !is_result(lowering.arguments[argument]);
        });
    if ((step.is_call() && lowering.calls[step.call].check == nullptr) || updates ||
        std::ranges::any_of(summary.written, is_large_input))
      break;
    reach.work += summary.flops + summary.bytes;
    Need& need = reach.needs.emplace_back();
    for (const int32_t operand : step.operands) {
      if (operand >= std::ssize(lowering.arguments)) continue;
      reach.uses[operand] = std::max(reach.uses[operand], Reach::Use::Reads);
      const Binding& binding = lowering.arguments[operand];
      if (is_result(binding)) continue;
      size_t& count = binding.is_number ? need.numbers : need.slots;
      count = std::max(count, binding.position + 1);
    }
    for (const size_t argument : summary.written) reach.uses[argument] = Reach::Use::Writes;
  }
  return reach;
}

HeadStart::HeadStart(const Subject& subject, ir::Ints symbols, std::vector<c10::DataPtr> results,
                     ArenaPool::Loan arena, Weights weights)
    : subject_(subject),
      symbols_(symbols.begin(), symbols.end()),
      results_(std::move(results)),
      arena_(std::move(arena)),
      weights_(std::move(weights)),
      threads_(libtorch_host().max_threads),
      arguments_(weights_.arguments),
      originals_(results_.size()) {
  const std::vector<Binding>& bindings = subject.lowering.arguments;
  for (const Binding& binding : bindings) {
    if (binding.is_number) numbers_.resize(std::max(numbers_.size(), binding.position + 1));
  }
  for (size_t number = 0; number < bindings.size(); ++number) {
    const size_t position = bindings[number].position;
    if (bindings[number].is_number) arguments_[number] = &numbers_[position];
    if (results_[number])
      arguments_[number] = originals_[number] =
          subject.lowering.slots[position].start_in(results_[number].get(), 0);
  }
  helper_ = start_beside_host([this] { work(); });
}

void HeadStart::add_slot(const c10::Storage& input, int64_t origin) {
  const size_t slot = slots_seen_++;
  const std::vector<Binding>& bindings = subject_.lowering.arguments;
  if (next_argument_ == bindings.size() || bindings[next_argument_].is_number ||
      bindings[next_argument_].position != slot)
    return;
  const size_t argument = next_argument_++;
  const Reach::Use use = subject_.reach.uses[argument];
  if (results_[argument] || use == Reach::Use::None) return;
  // Later ops, which have not been checked yet, may reach further into it than this one.
  const SlotBuffer& buffer = subject_.lowering.slots[slot];
  const int64_t first = (origin + buffer.extent.low.at(symbols_)) * buffer.item_bytes;
  const int64_t end = (origin + buffer.extent.high.at(symbols_) + 1) * buffer.item_bytes;
  if (!input || first < 0 || std::cmp_greater(end, input.nbytes()) ||
      (use == Reach::Use::Writes && end - first > kMostCopiedBytes)) {
    usable_slots_ = std::min(usable_slots_, slot);
    return;
  }
  arguments_[argument] = originals_[argument] = static_cast<std::byte*>(data_of(input)) + first;
  if (use != Reach::Use::Writes) return;
  const auto bytes = static_cast<size_t>(end - first);
  const Draft& draft = drafts_.emplace_back(argument, allocate_on(c10::kCPU, bytes), bytes);
  arguments_[argument] = std::memcpy(draft.copy.get(), originals_[argument], bytes);
}

void HeadStart::release(std::span<const Number> numbers) {
  for (; numbers_seen_ < std::min(numbers.size(), numbers_.size()); ++numbers_seen_)
    numbers_[numbers_seen_] = numbers[numbers_seen_];
  const uint32_t before = released_steps_.load(std::memory_order_relaxed);
  uint32_t steps = before;
  while (steps < subject_.reach.needs.size() &&
         subject_.reach.needs[steps].slots <= std::min(slots_seen_, usable_slots_) &&
         subject_.reach.needs[steps].numbers <= numbers_seen_)
    ++steps;
  if (steps == before) return;
  released_steps_.store(steps);
  released_steps_.notify_one();
}

bool HeadStart::await_step(size_t step) const {
  const runtime::Stopwatch waited;
  for (uint32_t steps = released_steps_.load(); steps <= step; steps = released_steps_.load())
    waited.elapsed() < kSecondsBeforeSleep ? std::this_thread::yield() : released_steps_.wait(steps);
  return !stops_.load();
}

const runtime::Program& HeadStart::program() {
  if (subject_.program.formulas.empty()) return subject_.program;
  return sized_ ? *sized_ : sized_.emplace(runtime::with_sizes(subject_.program, symbols_));
}

void HeadStart::work() {
  try {
    std::byte* memory = arena_->reserve(program().arena_size(threads_));
    while (progress_.step < subject_.reach.needs.size() && await_step(progress_.step)) {
      if (!runtime::advance(program(), arguments_, memory, progress_, stops_)) return;
    }
  } catch (const std::bad_alloc&) {
    forget();
  }
}

void HeadStart::stop() {
  if (!helper_.joinable()) return;
  // A fork has left the helper behind, in the middle of anything.
  if (getpid() != process_) {
    std::construct_at(&helper_);
    std::construct_at(&sized_);
    return forget();
  }
  stops_.store(true);
  released_steps_.store(UINT32_MAX);
  released_steps_.notify_one();
  helper_.join();
}

void HeadStart::finish(std::span<void* const> arguments, const runtime::Host& host) {
  for (size_t number = 0; number < originals_.size(); ++number) {
    if (originals_[number] != nullptr && originals_[number] != arguments[number]) forget();
  }
  // A larger arena would be another.
  if (program().bytes_per_thread > 0 && host.max_threads > threads_) forget();
  if (progress_.step > 0 || progress_.task > 0) {
    for (const Draft& draft : drafts_) std::memcpy(arguments[draft.argument], draft.copy.get(), draft.bytes);
  }
  runtime::execute(program(), arguments, *arena_, host, progress_);
}

}  // namespace braze::internal
