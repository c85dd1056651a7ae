#include "frontend/capture/records.h"

#include <chrono>

#include "frontend/capture/steadiness.h"
#include "frontend/execution/cpu/cpu_executable.h"
#include "frontend/execution/gpu/driver.h"
#include "frontend/support/heap.h"
#include "runtime/resources.h"

namespace braze::internal {
namespace {

constexpr size_t kMaxRecordedOps = 200000;
constexpr size_t kMaxGraphs = 256;
constexpr int kMaxBreaksByOtherThreads = 8;

/// Whether a program that stores the slots of `stored` can serve when those of `needed` are live.
bool serves(const Liveness& stored, const Liveness& needed) {
  return std::ranges::equal(stored, needed,
                            [](bool is_stored, bool is_needed) { return is_stored || !is_needed; });
}

}  // namespace

Records::Records(Mode mode, StepCountOf step_count_of)
    : mode_(mode), step_count_of_(std::move(step_count_of)), arenas_(std::make_shared<ArenaPool>()) {
  if (!settings_.disabled) return;
  is_enabled_ = false;
  add_note("BRAZE_DISABLE is set, so every call runs eagerly.");
}

void Records::disable(const std::string& why) {
  is_enabled_ = false;
  add_note("Every call runs eagerly, because " + why + ".");
  TORCH_CHECK(!settings_.strict, "Braze: ", why, ". This is an error because BRAZE_STRICT is set.");
  TORCH_WARN("Braze: ", why, ". This function runs eagerly.");
}

void Records::add_note(std::string note) {
  const std::scoped_lock lock(mutex_);
  ledger_.notes.insert(std::move(note));
}

bool Records::is_wary() {
  const std::scoped_lock lock(mutex_);
  return shape_filter_.is_wary();
}

bool Records::is_worth_recording(c10::function_ref<size_t()> hash_shapes) {
  if (!is_wary()) return true;
  const size_t shapes = hash_shapes();
  const std::scoped_lock lock(mutex_);
  if (shape_filter_.admits(shapes)) return true;
  ++ledger_.unrecorded_calls;
  return false;
}

void Records::note_outcome(bool was_new) {
  const std::scoped_lock lock(mutex_);
  shape_filter_.note_outcome(was_new);
}

Node* Records::find(Node* parent, const Signature& signature) {
  const std::scoped_lock lock(mutex_);
  return tree_.find(parent, signature);
}

Node* Records::add(const Signature& signature, Node node) {
  const std::scoped_lock lock(mutex_);
  if (tree_.size() < kMaxRecordedOps) return tree_.add(signature, node);
  ledger_.notes.insert(
      c10::str("The records have reached their limit of ", kMaxRecordedOps,
               " ops, so new ones run eagerly. Shapes or constants seem to change from call to call."));
  return nullptr;
}

bool Records::note_run(Node* end, std::span<const SlotMemory> memory) {
  const std::scoped_lock lock(mutex_);
  if (end->first_inputs) return false;
  end->first_inputs = std::make_shared<FirstInputs>(memory);
  return true;
}

Gpus Records::gpus() {
  const std::scoped_lock lock(mutex_);
  return gpus_;
}

void Records::note_gpu(c10::Device gpu) {
  const std::scoped_lock lock(mutex_);
  if (std::ranges::find(gpus_, gpu) == gpus_.end()) gpus_.push_back(gpu);
}

void Records::note_break(Node* end, c10::function_ref<std::string()> describe) {
  if (with_ledger([&](Ledger&) { return std::exchange(end->counted_as_break, true); })) return;
  // Finding the user's line takes the interpreter's lock, which must not be waited for under ours.
  std::string description = describe();
  with_ledger([&](Ledger& ledger) { ledger.breaks.push_back(std::move(description)); });
}

bool Records::admits_break_by_other_thread(const Node* end) {
  const std::scoped_lock lock(mutex_);
  if (end->counted_as_break) return true;
  if (breaks_by_other_threads_ == kMaxBreaksByOtherThreads) return false;
  ++breaks_by_other_threads_;
  return true;
}

void Records::note_immediate_fallbacks(std::span<const Fallback> fallbacks) {
  if (fallbacks.empty()) return;
  FallbackCounts counts;
  count_fallbacks(fallbacks, counts);
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, times] : counts)
    ledger_.immediate_fallbacks[key] = std::max(ledger_.immediate_fallbacks[key], times);
}

std::shared_ptr<Executable> Records::find_executable(const Node* end, const Liveness& liveness) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Executable> serving;
  for (const auto& [stored, executable] : end->executables) {
    if (stored == liveness) return executable;
    if (serves(stored, liveness)) serving = executable;
  }
  return serving;
}

std::shared_ptr<Executable> Records::executable_for(Node* end, std::span<const SlotMemory> memory,
                                                    std::span<Number> numbers) {
  Liveness liveness(memory.size());
  for (size_t slot = 0; slot < memory.size(); ++slot) liveness[slot] = memory[slot].is_live;
  if (auto known = find_executable(end, liveness)) return known;
  if (note_run(end, memory)) return nullptr;

  const auto no_fork = delay_forks();
  const std::scoped_lock one_at_a_time(compile_mutex_);
  if (auto known = find_executable(end, liveness)) return known;
  if (end->is_left_to_libtorch) return nullptr;
  if (with_ledger([](const Ledger& ledger) { return ledger.graphs.size(); }) < kMaxGraphs)
    return compile(end, memory, numbers, liveness);
  add_note(c10::str("The limit of ", kMaxGraphs, " graphs is reached, so LibTorch runs further ones."));
  return nullptr;
}

std::shared_ptr<Executable> Records::compile(Node* end, std::span<const SlotMemory> memory,
                                             std::span<Number> numbers, const Liveness& liveness) {
  const auto start = std::chrono::steady_clock::now();
  std::shared_ptr<Executable> executable;
  try {
    const Record record = end->path();
    const CompileRequest request{record, memory,    numbers, end->first_inputs->find_steady(record, memory),
                                 mode_,  settings_, arenas_};
    executable = end->op.device.is_cuda() ? compile_for_gpu(request) : compile_for_cpu(request);
  } catch (const std::exception& error) {
    const std::string why = c10::str("compiling failed: ", error.what());
    const bool is_news = leave_to_libtorch(end, "LibTorch runs a graph, because " + why + ".");
    TORCH_CHECK(!settings_.strict, "Braze: ", why, ". This is an error because BRAZE_STRICT is set.");
    if (is_news) {
      TORCH_WARN("Braze: ", why, ". LibTorch runs this graph from now on.");
    }
    return nullptr;
  }
  GraphSummary summary = executable->summary();
  summary.compile_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  release_heap_after_compile();
  if (end->op.device.is_cpu() && summary.arena_bytes > runtime::memory_limit() / 2) {
    leave_to_libtorch(end,
                      "LibTorch runs a graph whose temporaries would pass their limit, half of the memory.");
    return nullptr;
  }
  const std::scoped_lock lock(mutex_);
  end->executables.emplace_back(liveness, executable);
  ledger_.graphs.push_back(std::move(summary));
  return executable;
}

bool Records::leave_to_libtorch(Node* end, const std::string& note) {
  end->is_left_to_libtorch = true;
  return with_ledger([&](Ledger& ledger) { return ledger.notes.insert(note).second; });
}

}  // namespace braze::internal
