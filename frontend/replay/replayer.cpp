#include "frontend/replay/replayer.h"

#include "frontend/replay/compare.h"

namespace braze::internal {
namespace {

constexpr size_t kMaxKeys = 32;
constexpr size_t kMaxKeysSeenOnce = 256;
constexpr int64_t kManyNewKeys = 6;
constexpr int kMaxUncompiledCalls = 3;
constexpr int64_t kFirstCheck = 8;
constexpr int64_t kLongestRun = 256;

bool is_check_call(int64_t call) {
  return call % kLongestRun == 0 || (call >= kFirstCheck && std::has_single_bit(static_cast<uint64_t>(call)));
}

}  // namespace

Replayer::Entry* Replayer::find(const std::vector<int64_t>& key) {
  const auto entry = std::ranges::find(entries_, key, &Entry::key);
  if (entry == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, entry);
  return &entries_.front();
}

Replayer::Choice Replayer::choose(const std::vector<int64_t>& key) {
  std::list<Entry> dropped;
  const std::scoped_lock lock(mutex_);
  if (is_check_call(++calls_)) ++checks_due_;
  const int64_t earlier_new_keys = std::exchange(new_keys_in_a_row_, 0);
  if (const Entry* entry = find(key)) {
    return {entry->plan, !entry->plan && !entry->is_refused, entry->checks_done < checks_due_};
  }
  // Observing costs time, which is lost on a key that never comes again.
  const size_t hash = SignatureHash()(key);
  if (std::ranges::find(first_seen_, hash) == first_seen_.end()) {
    first_seen_.push_front(hash);
    if (first_seen_.size() > kMaxKeysSeenOnce) first_seen_.pop_back();
    new_keys_in_a_row_ = earlier_new_keys + 1;
    return {.keys_keep_changing = new_keys_in_a_row_ == kManyNewKeys};
  }
  entries_.push_front({.key = key});
  if (entries_.size() > kMaxKeys) dropped.splice(dropped.end(), entries_, std::prev(entries_.end()));
  return {.observes = true};
}

std::string Replayer::judge(Entry& entry, const Observation& observation) {
  if (!observation.obstacle.empty()) return observation.obstacle;
  if (!observation.executable) {
    if (entry.last) return kRecordsDiffer;
    return ++entry.uncompiled_calls < kMaxUncompiledCalls ? ""
                                                          : c10::str(kRecordsDiffer, ", or are not compiled");
  }
  const char* problem = entry.last ? find_unsteadiness(*entry.last, observation) : nullptr;
  return problem != nullptr ? problem : "";
}

Replayer::Lesson Replayer::learn(const std::vector<int64_t>& key, Observation observation, bool is_check) {
  // What an entry lets go of is freed after the lock is: a Python result's form needs the interpreter's lock.
  Entry replaced;
  const std::scoped_lock lock(mutex_);
  Entry* entry = find(key);
  if (entry == nullptr || entry->is_refused) return {};
  replaced = {.last = entry->last, .plan = entry->plan};
  entry->checks_done = checks_due_;
  if (std::string refusal = judge(*entry, observation); !refusal.empty()) {
    *entry = {.key = key, .is_refused = true};
    if (is_check) has_drifted_ = true;
    return {std::move(refusal), is_check};
  }
  if (!observation.executable) return {};
  entry->last = std::make_shared<const Observation>(std::move(observation));
  if (replaced.last && !is_check)
    entry->plan = std::make_shared<const Plan>(*replaced.last, entry->last, replaced.plan.get());
  return {};
}

void Replayer::forget(const std::vector<int64_t>& key) {
  Entry replaced;
  const std::scoped_lock lock(mutex_);
  if (Entry* entry = find(key)) replaced = std::exchange(*entry, {.key = key});
}

void Replayer::forget_all() {
  std::list<Entry> dropped;
  const std::scoped_lock lock(mutex_);
  dropped.swap(entries_);
}

}  // namespace braze::internal
