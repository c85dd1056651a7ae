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

std::vector<HeadStart::Need> HeadStart::needs_of(const runtime::Program& program, const Lowering& lowering) {
  std::vector<Need> needs;
  for (const runtime::Step& step : program.steps) {
    if (step.is_call() && lowering.calls[step.call].check == nullptr) break;
    Need& need = needs.emplace_back();
    for (const int32_t operand : step.operands) {
      if (operand >= program.argument_count) continue;
      const Binding& binding = lowering.arguments[operand];
      if (!binding.is_number && lowering.slots[binding.position].result_bytes != 0) continue;
      size_t& count = binding.is_number ? need.numbers : need.slots;
      count = std::max(count, binding.position + 1);
    }
  }
  return needs;
}

HeadStart::HeadStart(const Subject& subject, ir::Ints symbols, std::vector<c10::DataPtr> results,
                     ArenaPool::Loan arena)
    : subject_(subject),
      symbols_(symbols.begin(), symbols.end()),
      results_(std::move(results)),
      arena_(std::move(arena)),
      threads_(libtorch_host().max_threads),
      arguments_(results_.size()),
      originals_(results_.size()) {
  const std::vector<Binding>& bindings = subject.lowering.arguments;
  for (const Binding& binding : bindings) {
    if (binding.is_number) numbers_.resize(std::max(numbers_.size(), binding.position + 1));
  }
  for (size_t number = 0; number < bindings.size(); ++number) {
    const size_t position = bindings[number].position;
    if (bindings[number].is_number) arguments_[number] = &numbers_[position];
    if (results_[number])
      arguments_[number] = subject.lowering.slots[position].start_in(results_[number].get(), 0);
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
  if (results_[argument]) return;
  // Later ops, which have not been checked yet, may reach further into it than this one.
  const SlotBuffer& buffer = subject_.lowering.slots[slot];
  const int64_t first = (origin + buffer.extent.low.at(symbols_)) * buffer.item_bytes;
  const int64_t end = (origin + buffer.extent.high.at(symbols_) + 1) * buffer.item_bytes;
  if (!input || first < 0 || std::cmp_greater(end, input.nbytes()) ||
      (buffer.is_written && end - first > kMostCopiedBytes)) {
    usable_slots_ = std::min(usable_slots_, slot);
    return;
  }
  arguments_[argument] = originals_[argument] = static_cast<std::byte*>(data_of(input)) + first;
  if (!buffer.is_written) return;
  const auto bytes = static_cast<size_t>(end - first);
  const Draft& draft = drafts_.emplace_back(argument, allocate_on(c10::kCPU, bytes), bytes);
  arguments_[argument] = std::memcpy(draft.copy.get(), originals_[argument], bytes);
}

void HeadStart::release(std::span<const Number> numbers) {
  for (; numbers_seen_ < std::min(numbers.size(), numbers_.size()); ++numbers_seen_)
    numbers_[numbers_seen_] = numbers[numbers_seen_];
  const uint32_t before = released_steps_.load(std::memory_order_relaxed);
  uint32_t steps = before;
  while (steps < subject_.needs.size() &&
         subject_.needs[steps].slots <= std::min(slots_seen_, usable_slots_) &&
         subject_.needs[steps].numbers <= numbers_seen_)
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

void HeadStart::work() {
  try {
    const runtime::Program& program = sized_.emplace(runtime::with_sizes(subject_.program, symbols_));
    std::byte* memory = arena_->reserve(program.arena_size(threads_));
    while (progress_.step < subject_.needs.size() && await_step(progress_.step)) {
      if (!runtime::advance(program, arguments_, memory, progress_, stops_)) return;
    }
  } catch (const std::bad_alloc&) {
    progress_ = {};
  }
}

void HeadStart::stop() {
  if (!helper_.joinable()) return;
  stops_.store(true);
  released_steps_.store(UINT32_MAX);
  released_steps_.notify_one();
  helper_.join();
}

void HeadStart::finish(std::span<void* const> arguments, decltype(runtime::Host::call) call) {
  runtime::Host host = libtorch_host();
  host.call = std::move(call);
  if (!sized_) sized_ = runtime::with_sizes(subject_.program, symbols_);
  for (size_t number = 0; number < arguments.size(); ++number) {
    if (originals_[number] != nullptr && originals_[number] != arguments[number]) progress_ = {};
  }
  // A larger arena would be another.
  if (sized_->bytes_per_thread > 0 && host.max_threads > threads_) progress_ = {};
  if (progress_.step > 0 || progress_.task > 0) {
    for (const Draft& draft : drafts_) std::memcpy(arguments[draft.argument], draft.copy.get(), draft.bytes);
  }
  runtime::execute(*sized_, arguments, *arena_, host, progress_);
}

}  // namespace braze::internal
