#include "frontend/replay/replayer.h"

#include "frontend/replay/compare.h"

namespace braze::internal {
namespace {

constexpr size_t kMaxKeys = 32;
constexpr size_t kMaxKeysSeenOnce = 256;
constexpr int64_t kManyNewKeys = 6;
constexpr int kMaxFruitlessCalls = 3;
constexpr int64_t kFirstCheck = 8;
constexpr int64_t kLongestRun = 256;

bool is_check_call(int64_t call) {
  return call % kLongestRun == 0 || (call >= kFirstCheck && std::has_single_bit(static_cast<uint64_t>(call)));
}

/// Why `later` cannot stand for all calls with its key.
std::string find_problem(const Observation* earlier, const Observation& later) {
  if (!later.obstacle.empty()) return later.obstacle;
  if (!later.executable)
    return earlier != nullptr ? kRecordsDiffer : c10::str(kRecordsDiffer, ", or are not compiled");
  return earlier != nullptr ? find_unsteadiness(*earlier, later) : "";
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
  if (const Entry* entry = find(key)) {
    return {entry->plan, !entry->plan && calls_ >= entry->refused_until, entry->checks_done < checks_due_};
  }
  // Observing costs time, which is lost on a key that never comes again.
  const size_t hash = hash_of(key);
  if (!is_familiar && std::ranges::find(first_seen_, hash) == first_seen_.end()) {
    first_seen_.push_front(hash);
    if (first_seen_.size() > kMaxKeysSeenOnce) first_seen_.pop_back();
    new_keys_in_a_row_ = earlier_new_keys + 1;
    // It is said twice, so that the caller can compare two calls.
    return {.keys_keep_changing =
                new_keys_in_a_row_ == kManyNewKeys || new_keys_in_a_row_ == kManyNewKeys + 1};
  }
  if (!takes_new_keys) return {};
  entries_.push_front({.key = key});
  if (entries_.size() > kMaxKeys) dropped.splice(dropped.end(), entries_, std::prev(entries_.end()));
  return {.observes = true};
}

Replayer::Lesson Replayer::refuse(Entry& entry, std::string why) const {
  entry = {.key = entry.key, .refused_until = calls_ + std::max(kLongestRun, calls_ / 2)};
  return {std::move(why)};
}

Replayer::Lesson Replayer::learn(const std::vector<int64_t>& key, Observation observation, bool is_check) {
  // These two are freed after the lock is: a Python result's form needs the interpreter's lock.
  const auto later = std::make_shared<const Observation>(std::move(observation));
  Entry replaced;
  const std::scoped_lock lock(mutex_);
  Entry* entry = find(key);
  if (entry == nullptr || calls_ < entry->refused_until) return {};
  replaced = {.last = entry->last, .plan = entry->plan};
  std::string problem = find_problem(entry->last.get(), *later);
  if (is_check && !problem.empty() && !later->is_disturbed) {
    // The check stays due, so the host code runs until it is settled.
    if (later->may_be_accident && ++entry->fruitless_calls < kMaxFruitlessCalls) return {};
    has_drifted_ = true;
    return {refuse(*entry, std::move(problem)).refusal, /*has_drifted=*/true};
  }
  entry->checks_done = checks_due_;
  if (is_check && later->is_disturbed) return {};
  if (!problem.empty()) {
    const bool is_early = later->obstacle.empty() && !later->executable && !entry->last;
    const bool may_pass = is_early || later->is_disturbed;
    return may_pass && ++entry->fruitless_calls < kMaxFruitlessCalls ? Lesson()
                                                                     : refuse(*entry, std::move(problem));
  }
  entry->fruitless_calls = 0;
  entry->last = later;
  if (replaced.last && !is_check) {
    entry->plan = std::make_shared<const Plan>(*replaced.last, later, replaced.plan.get());
    has_plans_ = true;
  }
  return {};
}

void Replayer::forget(const std::vector<int64_t>& key) {
  Entry replaced;
  const std::scoped_lock lock(mutex_);
  if (Entry* entry = find(key)) replaced = std::exchange(*entry, {.key = key});
}

}  // namespace braze::internal
