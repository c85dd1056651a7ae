#pragma once

#include <unordered_set>

#include "frontend/capture/account.h"

namespace braze::internal {

/// How much the calls of one function differ, and so whether a caller should wait for a compile.
class Variety {
 public:
  void note_call(const Effort& effort);

  /// How many calls in a row have been like the one before.
  int64_t repeats_in_a_row() const { return repeats_in_a_row_; }
  /// What their programs have taken.
  double seconds_in_a_row() const { return seconds_in_a_row_; }
  /// Whether it has had more than a usual shape and a short last batch.
  bool has_many_kinds() const { return kinds_.size() > 2; }
  bool has_sizes_from_values() const { return has_sizes_from_values_; }
  /// Whether the next call is most likely one that has come before, again and again.
  bool has_settled() const;
  /// Whether its compiles are over before a caller would notice.
  bool is_small() const;

 private:
  std::unordered_set<size_t> kinds_;  ///< Only the first few.
  size_t last_kind_ = 0;
  int64_t calls_ = 0;
  int64_t repeats_in_a_row_ = 0;
  double seconds_in_a_row_ = 0;
  int64_t most_ops_ = 0;
  bool has_sizes_from_values_ = false;
};

}  // namespace braze::internal
