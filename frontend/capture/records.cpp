#include "frontend/capture/records.h"

#include "frontend/capture/steadiness.h"
#include "frontend/execution/arenas.h"
#include "frontend/patterns/generalize.h"
#include "frontend/support/interpreter.h"

namespace braze::internal {
namespace {

constexpr size_t kMaxRecordedOps = 200000;
constexpr size_t kEvictedOps = kMaxRecordedOps / 4;

constexpr size_t kMaxListedBreaks = 256;
constexpr int kMaxBreaksByOtherThreads = 8;

}  // namespace

Records::Records(Mode mode, std::optional<bool> dynamic, StepCountOf step_count_of)
    : mode_(mode),
      dynamic_(dynamic),
      step_count_of_(std::move(step_count_of)),
      arenas_(std::make_shared<ArenaPool>()) {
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

bool Records::is_restless() {
  const std::scoped_lock lock(mutex_);
  if (!has_patterns_ && !variety_.has_sizes_from_values()) return false;
  return variety_.repeats_in_a_row() < (dynamic_ == true ? 1 : 2) && !variety_.has_settled();
}

bool Records::is_repeating() {
  const std::scoped_lock lock(mutex_);
  return variety_.repeats_in_a_row() > 0;
}

Records::Admission Records::admit(c10::function_ref<ir::Dims()> sizes, bool is_observed) {
  if (dynamic_ != true && !with_ledger([&](Ledger&) { return account_.has_doubts(); })) return {};
  ir::Dims given = sizes();
  const size_t shapes = hash_of(given);
  const std::scoped_lock lock(mutex_);
  if (dynamic_ == true) argument_sizes_ = std::move(given);
  const bool is_admitted = account_.admits(shapes, is_exact()) || is_observed;
  if (!is_admitted) ++ledger_.unrecorded_calls;
  return {is_admitted, shapes};
}

void Records::note_outcome(std::optional<size_t> shapes, const Effort& effort) {
  const std::scoped_lock lock(mutex_);
  account_.note_call(shapes, effort, is_exact());
  variety_.note_call(effort);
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

bool Records::note_run(const std::shared_ptr<Node>& end, std::span<const SlotMemory> memory) {
  const std::scoped_lock lock(mutex_);
  const int64_t last_call = std::exchange(end->last_call, account_.calls());
  end->runs_in_a_row = account_.calls() - last_call <= 1 ? end->runs_in_a_row + 1 : 1;
  if (end->first_inputs) return false;
  end->first_inputs = std::make_shared<FirstInputs>(memory);
  return true;
}

std::vector<Fit> Records::start_fits() {
  std::vector<Fit> fits;
  if (!has_patterns_) return fits;
  const std::scoped_lock lock(mutex_);
  for (const std::shared_ptr<Pattern>& pattern : families_.patterns()) fits.push_back({pattern});
  return fits;
}

/// The arguments' sizes, and the rows that their leading dims make together. One that a weight has too is
/// most likely a number of channels.
std::set<int64_t> Records::freed_sizes(const Node& end) {
  std::set<int64_t> sizes;
  int64_t rows = 1;
  for (const int64_t size : with_ledger([&](Ledger&) { return argument_sizes_; })) {
    rows = size > 0 ? rows * size : 1;
    sizes.insert({size, rows});
  }
  if (sizes.empty()) return sizes;
  const Record record = end.path();
  const std::set<int32_t> weights = weight_slots(record);
  for (const RecordedOp* op : record) {
    op->for_each_tensor([&](const TensorRef& tensor) {
      for (const ir::Size size : weights.contains(tensor.slot) ? tensor.sizes : ir::Shape())
        sizes.erase(size.pinned());
    });
  }
  return sizes;
}

bool Records::generalize(const std::shared_ptr<Node>& end) {
  if (dynamic_ == false) return false;
  const size_t family = family_of(*end);
  const auto samples = with_ledger([&](Ledger&) { return families_.add_sample(family, end); });
  if (samples.size() < (dynamic_ == true ? 1U : 2U)) return false;
  // Symbolic sizes take a lock of the compiler's, as does unloading code.
  const InterpreterUnlocked unlocked;
  const auto no_fork = delay_forks();
  Guesser guesser(samples.size(), freed_sizes(*end));
  const std::shared_ptr<Pattern> pattern = internal::generalize(samples, guesser);
  if (!pattern) return false;
  pattern->family = family;
  pattern->is_needed = dynamic_ == true || samples.size() > 2;
  Patterns dropped;
  const std::scoped_lock lock(mutex_);
  if (pattern->steps.size() == end->depth) pattern->steps.back().node.first_inputs = end->first_inputs;
  dropped = families_.add(pattern);
  for (const std::shared_ptr<Pattern>& old : dropped) {
    for (const Pattern::Step& step : old->steps) {
      for (const CompiledGraph& graph : step.node.graphs) ledger_.graphs.erase(graph.number);
    }
  }
  has_patterns_ = true;
  return true;
}

std::shared_ptr<Node> Records::make_exact(const Fit& fit, size_t depth) {
  std::shared_ptr<Node> end = root();
  while (end && end->depth < depth) {
    auto [signature, node] = instantiate(fit, *end);
    end = add(signature, std::move(node));
  }
  const std::scoped_lock lock(mutex_);
  if (end && !end->first_inputs) end->first_inputs = fit.node_at(depth)->first_inputs;
  return end;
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
    if (const auto same = std::ranges::find(ledger.breaks, description, &Ledger::Break::first);
        same != ledger.breaks.end()) {
      ++same->second;
    } else if (ledger.breaks.size() < kMaxListedBreaks) {
      ledger.breaks.emplace_back(std::move(description), 1);
    }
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

}  // namespace braze::internal
