#include "frontend/replay/replayer.h"

#include "frontend/replay/compare.h"

namespace braze::internal {
namespace {

constexpr size_t kMaxKeys = 32;
constexpr size_t kMaxKeysSeenOnce = 256;
constexpr int64_t kManyNewKeys = 6;
constexpr int kMaxFruitlessCalls = 3;
constexpr size_t kMaxPaths = 32;
constexpr int kMaxNewPathsInARow = 5;
// An observed call costs as much as many others, and a miss as much as a few replays gain.
constexpr int64_t kFreeObservations = 80;
constexpr int64_t kCallsThatPayForAnObservation = 64;
constexpr int64_t kFreeMisses = 8;
constexpr int64_t kCallsThatPayForAMiss = 5;
constexpr int64_t kFirstCheck = 8;
constexpr int64_t kLongestRun = 256;

bool is_check_call(int64_t call) {
  return call % kLongestRun == 0 || (call >= kFirstCheck && std::has_single_bit(static_cast<uint64_t>(call)));
}

/// Whether other numbers could have led the call past what has stopped it.
bool has_choices(const Observation& call) {
  if (call.tape.is_model) return !call.reads.empty();
  return !call.tape.pins().empty() || (call.obstacle.empty() && !call.tape.sinks().empty());
}

/// Returns whether it has been there before.
bool remember(std::deque<size_t>& hashes, size_t hash) {
  if (std::ranges::find(hashes, hash) != hashes.end()) return true;
  hashes.push_front(hash);
  if (hashes.size() > kMaxKeysSeenOnce) hashes.pop_back();
  return false;
}

}  // namespace

Replayer::Entry* Replayer::find(const std::vector<int64_t>& key) {
  const auto entry = std::ranges::find(entries_, key, &Entry::key);
  if (entry == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, entry);
  return &entries_.front();
}

void Replayer::count_call() {
  const std::scoped_lock lock(mutex_);
  if (is_check_call(++calls_)) ++checks_due_;
}

Replayer::Choice Replayer::choose(const std::vector<int64_t>& key, bool is_familiar, bool takes_new_keys) {
  std::list<Entry> dropped;
  const std::scoped_lock lock(mutex_);
  if (is_check_call(++calls_)) ++checks_due_;
  const int64_t earlier_new_keys = std::exchange(new_keys_in_a_row_, 0);
  if (Entry* entry = find(key)) {
    ++entry->calls;
    Choice choice{.is_due_for_check = entry->checks_done < checks_due_};
    for (const Path& path : entry->paths) {
      if (path.plan) choice.plans.push_back(path.plan);
    }
    return choice;
  }
  // Observing costs time, which is lost on a key that never comes again.
  if (!is_familiar && !remember(first_seen_, hash_of(key))) {
    new_keys_in_a_row_ = earlier_new_keys + 1;
    // It is said twice, so that the caller can compare two calls.
    return {.keys_keep_changing =
                new_keys_in_a_row_ == kManyNewKeys || new_keys_in_a_row_ == kManyNewKeys + 1};
  }
  if (!takes_new_keys) return {};
  entries_.push_front({.key = key});
  if (entries_.size() > kMaxKeys) dropped.splice(dropped.end(), entries_, std::prev(entries_.end()));
  return {};
}

bool Replayer::should_observe(const std::vector<int64_t>& key, std::span<const HostNumber> numbers) {
  const std::scoped_lock lock(mutex_);
  Entry* entry = find(key);
  if (entry == nullptr ||
      entry->observed_calls > kFreeObservations + (entry->calls / kCallsThatPayForAnObservation))
    return false;
  if (calls_ >= entry->refused_until) return true;
  // Numbers that come again, as that of a task does, are worth a plan each.
  size_t hash = 0;
  for (const HostNumber& number : numbers) hash = c10::hash_combine(hash, std::hash<double>()(number.value));
  return !entry->paths.empty() && entry->paths.size() < kMaxPaths && remember(entry->unplanned, hash) &&
         entry->unplanned.size() > 1 && entry->unplanned.size() <= kMaxPaths;
}

Replayer::Lesson Replayer::pause(Entry& entry, std::string why) const {
  entry.fruitless_calls = 0;
  entry.refused_until = calls_ + std::max(kLongestRun, calls_ / 2);
  return {std::move(why)};
}

Replayer::Lesson Replayer::refuse(Entry& entry, std::string why) const {
  entry = {.key = entry.key};
  return pause(entry, std::move(why));
}

Replayer::Lesson Replayer::note_miss(const std::vector<int64_t>& key, const Plan& plan) {
  std::vector<Path> replaced;
  const std::scoped_lock lock(mutex_);
  Entry* entry = find(key);
  if (entry == nullptr) return {};
  replaced = entry->paths;
  const auto others =
      std::ranges::stable_partition(entry->paths, [&](const Path& path) { return path.plan.get() != &plan; });
  if (others.empty() || ++entry->misses <= kFreeMisses + (entry->calls / kCallsThatPayForAMiss)) return {};
  const std::string why = find_steering_number(*entry->paths.front().last, *others.front().last);
  return refuse(*entry, why.empty() ? "it goes by tensors' values that keep changing" : why);
}

Replayer::Lesson Replayer::learn_from_check(Entry& entry, const Observation& call) {
  std::string problem;
  for (const auto& [last, plan] : entry.paths) {
    const Plan::Forecast forecast =
        plan && !call.is_disturbed ? plan->check(call) : Plan::Forecast::OtherPath;
    if (forecast == Plan::Forecast::OtherPath) continue;
    problem = call.obstacle;
    if (problem.empty()) problem = call.is_compiled ? find_unsteadiness(*last, call) : kRecordsDiffer;
    if (problem.empty() && forecast == Plan::Forecast::Wrong) problem = kRecordsDiffer;
    break;
  }
  if (problem.empty()) {
    entry.checks_done = checks_due_;
    entry.fruitless_calls = 0;
    return {};
  }
  // The check stays due, so the host code runs until it is settled.
  if (call.may_be_accident && ++entry.fruitless_calls < kMaxFruitlessCalls) return {};
  has_drifted_ = true;
  return {refuse(entry, std::move(problem)).refusal, /*has_drifted=*/true};
}

Replayer::Lesson Replayer::learn_from_failure(Entry& entry, const Observation& call) {
  std::string problem = call.obstacle;
  if (problem.empty() && !entry.paths.empty())
    problem = find_steering_number(*entry.paths.front().last, call);
  if (problem.empty()) problem = c10::str(kRecordsDiffer, entry.paths.empty() ? ", or are not compiled" : "");
  const bool has_other_paths = has_choices(call);
  const bool may_pass =
      (call.obstacle.empty() && entry.paths.empty()) || call.is_disturbed || has_other_paths;
  if (may_pass && ++entry.fruitless_calls < kMaxFruitlessCalls)
    return {entry.paths.empty() && !call.is_disturbed ? call.obstacle : ""};
  return has_other_paths && !entry.paths.empty() ? pause(entry, std::move(problem))
                                                 : refuse(entry, std::move(problem));
}

Replayer::Lesson Replayer::learn_path(Entry& entry, const std::shared_ptr<const Observation>& call) {
  for (Path& path : entry.paths) {
    if (!path.last->tape.has_path_of(call->tape)) continue;
    std::string problem = find_unsteadiness(*path.last, *call);
    std::shared_ptr<const Plan> plan =
        problem.empty() ? Plan::make(*path.last, call, path.plan.get()) : nullptr;
    // A number can be a constant of its op, and then each value has its own path.
    if (!plan && !find_steering_number(*path.last, *call).empty()) continue;
    if (problem.empty()) problem = plan ? plan->find_drawback() : kRecordsDiffer;
    if (!problem.empty()) return refuse(entry, std::move(problem));
    path = {call, std::move(plan)};
    entry.fruitless_calls = 0;
    has_plans_ = true;
    return {};
  }
  entry.paths.insert(entry.paths.begin(), {call});
  if (entry.paths.size() > kMaxPaths) entry.paths.pop_back();
  if (entry.paths.size() == 1) entry.fruitless_calls = 0;
  if (++entry.fruitless_calls < kMaxNewPathsInARow) return {};
  const std::string why = find_steering_number(*entry.paths[1].last, *call);
  return pause(entry, why.empty() ? kRecordsDiffer : why);
}

Replayer::Lesson Replayer::learn(const std::vector<int64_t>& key, Observation observation, bool is_check) {
  // These two are freed after the lock is: a Python result's form needs the interpreter's lock.
  const auto call = std::make_shared<const Observation>(std::move(observation));
  std::vector<Path> replaced;
  const std::scoped_lock lock(mutex_);
  Entry* entry = find(key);
  if (entry == nullptr || (calls_ < entry->refused_until && entry->paths.empty())) return {};
  replaced = entry->paths;
  if (is_check) return learn_from_check(*entry, *call);
  ++entry->observed_calls;
  // Calls on another path prove nothing of the plans that it has.
  if (std::ranges::all_of(entry->paths, [](const Path& path) { return !path.plan; }))
    entry->checks_done = checks_due_;
  return call->obstacle.empty() && call->is_compiled ? learn_path(*entry, call)
                                                     : learn_from_failure(*entry, *call);
}

void Replayer::forget(const std::vector<int64_t>& key) {
  Entry replaced;
  const std::scoped_lock lock(mutex_);
  if (Entry* entry = find(key)) replaced = std::exchange(*entry, {.key = key});
}

}  // namespace braze::internal
