#pragma once

#include <list>

#include "frontend/replay/plan.h"
#include "frontend/support/fork.h"

namespace braze::internal {

/// Decides, for each key of one function, when its host code runs. Safe to use from any thread.
///
/// The first call with a key just runs. The next two are observed, and if they agree, later ones are
/// replayed. Numbers can lead the calls of one key along several paths, and each gets its own plan.
class Replayer {
 public:
  struct Choice {
    c10::SmallVector<std::shared_ptr<const Plan>, 2> plans;
    bool is_due_for_check = false;
    bool keys_keep_changing = false;
  };
  struct Lesson {
    std::string refusal;  ///< Why calls with this key will not be replayed.
    bool has_drifted = false;
  };

  bool has_drifted() const { return has_drifted_.load(std::memory_order_relaxed); }

  bool has_plans() const { return has_plans_.load(std::memory_order_relaxed); }

  /// For a call that has no key.
  void count_call();
  /// Counts a call. `is_familiar` says that one like it has come before, under another key.
  Choice choose(const std::vector<int64_t>& key, bool is_familiar, bool takes_new_keys);
  /// For a call that no plan of its key fits.
  bool should_observe(const std::vector<int64_t>& key, std::span<const HostNumber> numbers);
  /// A replay has run a program, and then been undone.
  Lesson note_miss(const std::vector<int64_t>& key, const Plan& plan);
  /// `is_check` says that the call could have been replayed.
  Lesson learn(const std::vector<int64_t>& key, Observation observation, bool is_check);
  /// Starts again with the key.
  void forget(const std::vector<int64_t>& key);

 private:
  struct Path {
    std::shared_ptr<const Observation> last;
    std::shared_ptr<const Plan> plan;
  };
  struct Entry {
    std::vector<int64_t> key;
    std::vector<Path> paths;  ///< The newest comes first.
    int64_t checks_done = 0;
    /// Observed calls in a row that have proved nothing, or failed a check.
    int fruitless_calls = 0;
    /// The cause may pass, as another thread's doing does, so a refusal does too.
    int64_t refused_until = 0;
    int64_t calls = 0;
    int64_t observed_calls = 0;
    int64_t misses = 0;
    std::deque<size_t> unplanned;  ///< Hashes of the numbers of calls that no plan fitted.
  };

  Entry* find(const std::vector<int64_t>& key);
  /// It keeps its plans.
  Lesson pause(Entry& entry, std::string why) const;
  Lesson refuse(Entry& entry, std::string why) const;
  Lesson learn_from_check(Entry& entry, const Observation& call);
  Lesson learn_from_failure(Entry& entry, const Observation& call);
  Lesson learn_path(Entry& entry, const std::shared_ptr<const Observation>& call);

  ForkSafeMutex mutex_;
  std::atomic<bool> has_drifted_ = false;
  std::atomic<bool> has_plans_ = false;  ///< Whether it has ever had one.
  int64_t calls_ = 0;
  int64_t checks_due_ = 0;
  int64_t new_keys_in_a_row_ = 0;
  std::list<Entry> entries_;       ///< The most recently used comes first.
  std::deque<size_t> first_seen_;  ///< Hashes of keys that have come once.
};

}  // namespace braze::internal
