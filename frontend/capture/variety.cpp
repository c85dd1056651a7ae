#include "frontend/capture/variety.h"

#include <algorithm>
#include <utility>

namespace braze::internal {
namespace {

constexpr int64_t kFewKinds = 6;
constexpr int64_t kFewOps = 32;
/// With steady shapes, compiled code runs in the call after these.
constexpr int64_t kCallsBeforeCode = 3;

}  // namespace

void Variety::note_call(const Effort& effort) {
  ++calls_;
  const bool is_repeat = std::exchange(last_kind_, effort.kind) == effort.kind;
  repeats_in_a_row_ = is_repeat ? repeats_in_a_row_ + 1 : 0;
  seconds_in_a_row_ = is_repeat ? seconds_in_a_row_ + effort.program_seconds : 0;
  if (std::ssize(kinds_) <= kFewKinds) kinds_.insert(effort.kind);
  most_ops_ = std::max(most_ops_, effort.ops);
  has_sizes_from_values_ = has_sizes_from_values_ || effort.has_sizes_from_values;
}

bool Variety::has_settled() const {
  // A first call often sets things up, and so differs from the second.
  if (repeats_in_a_row_ >= kCallsBeforeCode - (calls_ == kCallsBeforeCode ? 2 : 1)) return true;
  const int64_t kinds = std::ssize(kinds_);
  return kinds <= kFewKinds && calls_ - kinds >= std::max<int64_t>(2, kinds / 2);
}

bool Variety::is_small() const { return most_ops_ < kFewOps; }

}  // namespace braze::internal
