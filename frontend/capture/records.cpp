#include "frontend/capture/records.h"

#include "frontend/capture/steadiness.h"
#include "frontend/execution/cpu/cpu_executable.h"
#include "frontend/execution/gpu/driver.h"
#include "frontend/support/heap.h"
#include "frontend/support/interpreter.h"
#include "runtime/resources.h"
#include "runtime/stopwatch.h"

namespace braze::internal {
namespace {

constexpr size_t kMaxRecordedOps = 200000;
constexpr size_t kEvictedOps = kMaxRecordedOps / 4;
constexpr size_t kMaxGraphs = 256;
constexpr size_t kMaxListedBreaks = 256;
constexpr int kMaxBreaksByOtherThreads = 8;

bool is_exact() { return at::globalContext().deterministicAlgorithms(); }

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
  return account_.is_wary();
}

Records::Admission Records::admit(c10::function_ref<size_t()> hash_shapes, bool is_observed) {
  if (!with_ledger([&](Ledger&) { return account_.has_doubts(); })) return {};
  const size_t shapes = hash_shapes();
  const std::scoped_lock lock(mutex_);
  const bool is_admitted = account_.admits(shapes, is_exact()) || is_observed;
  if (!is_admitted) ++ledger_.unrecorded_calls;
  return {is_admitted, shapes};
}

void Records::note_outcome(std::optional<size_t> shapes, const Effort& effort) {
  const std::scoped_lock lock(mutex_);
  account_.note_call(shapes, effort, is_exact());
}

void Records::note_programs(double seconds) {
  const std::scoped_lock lock(mutex_);
  account_.note_programs(seconds);
}

std::shared_ptr<Node> Records::find(Node& parent, const Signature& signature) {
  const std::scoped_lock lock(mutex_);
  return tree_.find(parent, signature);
}

std::shared_ptr<Node> Records::add(const Signature& signature, Node node) {
  std::unique_lock<std::mutex> lock(mutex_);
  if (tree_.size() >= kMaxRecordedOps) {
    lock.unlock();
    evict_records();
    lock.lock();
  }
  return tree_.size() < kMaxRecordedOps ? tree_.add(signature, node) : nullptr;
}

void Records::evict_records() {
  // Unloading code takes the compiler's locks.
  const InterpreterUnlocked unlocked;
  const auto no_fork = delay_forks();
  std::vector<std::shared_ptr<Node>> evicted;
  const std::scoped_lock lock(mutex_);
  evicted = tree_.evict_nodes(kMaxRecordedOps - kEvictedOps);
  for (const std::shared_ptr<Node>& node : evicted) {
    for (const CompiledGraph& graph : node->graphs) ledger_.graphs.erase(graph.number);
  }
  ledger_.notes.insert(c10::str(
      "The records have reached their limit of ", kMaxRecordedOps,
      " ops, so those used longest ago are dropped. Shapes or constants seem to change from call to call."));
}

bool Records::note_run(Node* end, std::span<const SlotMemory> memory) {
  const std::scoped_lock lock(mutex_);
  const int64_t last_call = std::exchange(end->last_call, account_.calls());
  end->runs_in_a_row = account_.calls() - last_call <= 1 ? end->runs_in_a_row + 1 : 1;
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
  with_ledger([&](Ledger& ledger) {
    ++ledger.break_count;
    if (ledger.breaks.size() < kMaxListedBreaks) ledger.breaks.push_back(std::move(description));
  });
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

std::shared_ptr<Executable> Records::find_executable(Node* end, const Liveness& liveness) {
  const std::scoped_lock lock(mutex_);
  CompiledGraph* serving = nullptr;
  for (CompiledGraph& graph : end->graphs) {
    if (graph.liveness == liveness) return tree_.use(graph).executable;
    if (serves(graph.liveness, liveness)) serving = &graph;
  }
  return serving != nullptr ? tree_.use(*serving).executable : nullptr;
}

bool Records::affords_compile(const Node* end) {
  const std::scoped_lock lock(mutex_);
  if (end->is_left_to_libtorch) return false;
  const bool affords = account_.affords_compile(end->runs_in_a_row, is_exact());
  if (!affords) ++ledger_.declined_compiles;
  return affords;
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
  return affords_compile(end) ? compile(end, memory, numbers, liveness) : nullptr;
}

std::shared_ptr<Executable> Records::compile(Node* end, std::span<const SlotMemory> memory,
                                             std::span<Number> numbers, const Liveness& liveness) {
  const runtime::Stopwatch stopwatch;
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
  summary.compile_seconds = stopwatch.elapsed();
  release_heap_after_compile();
  if (end->op.device.is_cpu() && summary.arena_bytes > runtime::memory_limit() / 2) {
    leave_to_libtorch(end,
                      "LibTorch runs a graph whose temporaries would pass their limit, half of the memory.");
    return nullptr;
  }
  std::optional<CompiledGraph> evicted;
  const std::scoped_lock lock(mutex_);
  if (ledger_.graphs.size() >= kMaxGraphs) evicted = tree_.evict_graph();
  if (evicted) ledger_.graphs.erase(evicted->number);
  account_.note_compile(summary.compile_seconds, end->depth);
  end->graphs.push_back({liveness, executable, ledger_.add_graph(std::move(summary))});
  tree_.use(end->graphs.back());
  return executable;
}

bool Records::is_left_to_libtorch(const Node& end) {
  const std::scoped_lock lock(mutex_);
  return end.is_left_to_libtorch;
}

bool Records::leave_to_libtorch(Node* end, const std::string& note) {
  const std::scoped_lock lock(mutex_);
  end->is_left_to_libtorch = true;
  return ledger_.notes.insert(note).second;
}

}  // namespace braze::internal
