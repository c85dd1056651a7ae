#include "frontend/execution/step_timer.h"

namespace braze::internal {
namespace {

thread_local Timeline* timeline = nullptr;

}  // namespace

Timeline::Timeline() { timeline = this; }
Timeline::~Timeline() { timeline = nullptr; }

bool are_steps_watched() { return timeline != nullptr || at::hasCallbacks(); }

StepTimer::StepTimer(const std::shared_ptr<const Steps>& steps, BestTimes* best_times, runtime::Host& host)
    : steps_(steps), best_times_(best_times) {
  if (best_times != nullptr || timeline != nullptr) stopwatch_.emplace();
  if (steps->empty() || (!stopwatch_ && !at::hasCallbacks())) return;
  host.after_step = [this] { end_step(); };
  start_step();
}

void StepTimer::start_step() {
  if (!at::hasCallbacks()) return;
  event_ = std::make_unique<at::RecordFunction>(at::RecordScope::USER_SCOPE);
  if (event_->isActive()) event_->before("braze::" + (*steps_)[finished_].text());
}

void StepTimer::end_step() {
  event_.reset();
  if (stopwatch_) stopwatch_->lap();
  if (++finished_ < steps_->size()) return start_step();
  if (!stopwatch_) return;
  if (best_times_ != nullptr) best_times_->add_run(stopwatch_->seconds);
  if (timeline != nullptr) timeline->runs.push_back({steps_, std::move(*stopwatch_)});
}

}  // namespace braze::internal
