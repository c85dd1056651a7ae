#include "frontend/execution/step_timer.h"

namespace braze::internal {
namespace {

thread_local Timeline* timeline = nullptr;

}  // namespace

Timeline::Timeline() { timeline = this; }
Timeline::~Timeline() { timeline = nullptr; }

bool are_steps_watched() { return timeline != nullptr || at::hasCallbacks(); }

bool are_times_wanted(const BestTimes* best_times) { return best_times != nullptr || timeline != nullptr; }

void report_times(const std::shared_ptr<const Steps>& steps, BestTimes* best_times,
                  runtime::Stopwatch times) {
  if (best_times != nullptr) best_times->add_run(times.seconds);
  if (timeline != nullptr) timeline->runs.push_back({steps, std::move(times)});
}

StepTimer::StepTimer(const std::shared_ptr<const Steps>& steps, BestTimes* best_times, runtime::Host& host)
    : steps_(steps), best_times_(best_times) {
  if (are_times_wanted(best_times)) stopwatch_.emplace();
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
  if (stopwatch_) report_times(steps_, best_times_, std::move(*stopwatch_));
}

}  // namespace braze::internal
