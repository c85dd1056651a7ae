#include "frontend/capture/account.h"

#include <algorithm>
#include <utility>

namespace braze::internal {
namespace {

constexpr size_t kMaxShapes = 4096;
constexpr int kFreeLosses = 4;
constexpr int kMaxPauseDoublings = 6;
/// For what most programs have: a few phases, graph breaks, a short last batch.
constexpr int64_t kFreeGraphs = 16;
/// Calls that are learning count as no loss, up to this many.
constexpr int64_t kFreeLessons = 48;
/// Symbolic graphs may serve shapes that nobody has seen, which only a try can tell.
constexpr int64_t kCallsPerTry = 8;
constexpr int kSteadyRuns = 3;
/// A low guess at the share of eager's time that a program saves, and that following loses without one.
constexpr double kGain = 0.3;

bool has_lost(const Effort& effort, bool is_exact) {
  if (is_exact) return effort.recorded && effort.program_seconds == 0;
  return effort.libtorch_seconds * (1 - kGain) > effort.program_seconds;
}

}  // namespace

double Account::calls_to_repay() const {
  return compile_seconds_per_op_ * static_cast<double>(last_loss_.libtorch_ops) /
         (kGain * last_loss_.libtorch_seconds);
}

/// Shapes that have missed as much as their compile costs get that much to spend, whatever the debts.
void Account::grant_if_due(Shapes& shapes) {
  if (shapes.surprises > kFreeLosses || shapes.calls < shapes.next_grant ||
      static_cast<double>(shapes.calls) < calls_to_repay())
    return;
  shapes = {.calls = shapes.calls, .next_grant = 2 * shapes.calls, .is_worth_programs = true};
  balance_ =
      std::max(balance_, 0.0) + (compile_seconds_per_op_ * static_cast<double>(last_loss_.libtorch_ops));
}

bool Account::admits(size_t shapes, bool is_exact) {
  if (by_hash_.size() >= kMaxShapes) by_hash_.clear();
  Shapes& these = by_hash_[shapes];
  ++these.calls;
  const bool is_repeat = std::exchange(last_shapes_, shapes) == shapes;
  if (!is_wary()) return true;
  if (!is_exact) grant_if_due(these);
  if (!is_repeat && !(is_exact ? these.calls > 1 : these.is_worth_programs))
    return has_symbolic_graphs_ && ++refusals_ % kCallsPerTry == 0;
  // Known records that come in a row are about to be compiled.
  if (these.pause == 0 || (is_repeat && !these.was_new)) return true;
  --these.pause;
  return false;
}

void Account::note_call(std::optional<size_t> shapes, const Effort& effort, bool is_exact) {
  ++calls_;
  const bool is_loss = has_lost(effort, is_exact);
  if (is_loss) last_loss_ = effort;
  if (is_loss && (effort.awaits_program || (effort.is_learning && ++excused_lessons_ <= kFreeLessons)))
    return;
  if (const auto entry = shapes ? by_hash_.find(*shapes) : by_hash_.end(); entry != by_hash_.end()) {
    Shapes& these = entry->second;
    these.is_worth_programs = these.is_worth_programs || !is_loss;
    these.was_new = effort.recorded;
    these.surprises = std::clamp(these.surprises + (effort.recorded ? 1 : -1), 0, 2 * kFreeLosses);
    these.losses = is_loss && is_wary() ? std::min(these.losses + 1, kFreeLosses + kMaxPauseDoublings) : 0;
    these.pause = these.losses > kFreeLosses ? 1 << (these.losses - kFreeLosses) : 0;
  }
  doubt_ = std::clamp(doubt_ + (is_loss ? 1 : -1), 0, kWary);
}

bool Account::affords_compile(int64_t runs_in_a_row, bool is_exact) const {
  return is_exact || runs_in_a_row >= kSteadyRuns || balance_ >= 0 || (!is_wary() && graphs_ < kFreeGraphs);
}

void Account::note_compile(double seconds, size_t ops, bool is_symbolic) {
  ++graphs_;
  has_symbolic_graphs_ = has_symbolic_graphs_ || is_symbolic;
  balance_ -= seconds;
  compile_seconds_per_op_ = seconds / static_cast<double>(ops);
}

void Account::note_programs(double seconds) { balance_ += kGain * seconds; }

}  // namespace braze::internal
