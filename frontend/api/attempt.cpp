#include <c10/util/ScopeExit.h>

#include "frontend/api/embedding.h"
#include "frontend/api/function.h"
#include "frontend/capture/dispatch.h"
#include "frontend/capture/recorder.h"
#include "frontend/execution/gpu/driver.h"
#include "frontend/replay/observer.h"
#include "frontend/replay/replay.h"
#include "runtime/stopwatch.h"

namespace braze::internal {

bool has_plans(const std::shared_ptr<Function>& function) { return function->replayer.has_plans(); }

void count_unguarded_call(const std::shared_ptr<Function>& function) { function->replayer.count_call(); }

std::span<const HostNumber> values_read() {
  const Listener* listener =
      Recorder::current() != nullptr ? Recorder::current()->duties().listener : nullptr;
  return listener != nullptr ? listener->values_read() : std::span<const HostNumber>();
}

void add_note(const std::shared_ptr<Function>& function, std::string note) {
  function->records->add_note(std::move(note));
}

void note_refusal(const std::shared_ptr<Function>& function, const std::string& why) {
  add_note(function, "The host code is not skipped, because " + why + ".");
}

bool may_skip(const std::shared_ptr<Function>& function) {
  if (function == nullptr) return false;
  Records& records = *function->records;
  return records.mode() != Mode::Default && records.is_enabled() && !function->replayer.has_drifted() &&
         !records.is_wary() && (function->replayer.has_plans() || !records.is_restless()) &&
         Recorder::current() == nullptr && !c10::impl::tls_is_dispatch_key_included(kRecorderKey);
}

void add_watched(const std::shared_ptr<Function>& function, Flat& guards) {
  function->watchlist->add_to(guards);
}

void note_unknown_type(const std::shared_ptr<Function>& function, const std::type_info& type) {
  note_refusal(function, "Braze cannot look into all arguments and results of " + c10::demangle(type.name()));
}

Attempt::Attempt(std::shared_ptr<Function> function, Flat guards, size_t argument_count, bool is_familiar)
    : function_(std::move(function)) {
  if (!guards.unknown_type.empty()) {
    note_refusal(function_, "it takes a " + guards.unknown_type + ", which Braze cannot guard");
    return;
  }
  Gpus gpus = function_->records->gpus();
  if (std::ranges::any_of(gpus, [](c10::Device gpu) { return is_capturing(current_stream(gpu)); })) return;
  Inputs inputs(std::move(guards), gpus);
  const Replayer::Choice choice =
      function_->replayer.choose(inputs.key, is_familiar,
                                 /*takes_new_keys=*/!function_->records->is_restless());
  keys_keep_changing_ = choice.keys_keep_changing;
  if (keys_keep_changing_ && !function_->traits.is_guarded && !function_->watchlist->free_changed_settings())
    note_refusal(function_, "a shape, a plain argument or a hyperparameter differs from call to call");
  const bool has_plan = std::ranges::any_of(choice.plans, [&](const std::shared_ptr<const Plan>& plan) {
    return follow(plan, inputs, choice.is_due_for_check);
  });
  if (has_plan ? observes_ : function_->replayer.should_observe(inputs.key, inputs.numbers)) {
    observer_ = std::make_shared<Observer>(std::move(inputs), argument_count, std::move(gpus),
                                           function_->traits.is_guarded);
  }
}

bool Attempt::follow(const std::shared_ptr<const Plan>& plan, Inputs& inputs, bool is_due_for_check) {
  using Verdict = Replay::Verdict;
  if (plan->backward() && function_->records->has_other_backward()) {
    function_->replayer.forget(inputs.key);
    return true;
  }
  Replay replay(plan, inputs);
  const Verdict verdict = replay.admit();
  if (verdict == Verdict::OtherPath) return false;
  if (verdict != Verdict::Holds || is_due_for_check) {
    if (verdict == Verdict::Stale) function_->replayer.forget(inputs.key);
    observes_ = verdict != Verdict::Unfit;
    checks_for_drift_ = verdict == Verdict::Holds;
    return true;
  }
  // A call that fails counts too.
  auto count = c10::make_scope_exit([&] {
    function_->records->with_ledger([&](Ledger& ledger) {
      ++ledger.calls;
      ++ledger.replayed_calls;
      if (plan->has_kernels()) ++ledger.compiled_calls;
    });
  });
  const runtime::Stopwatch stopwatch;
  replayed_ = replay.run(function_->records);
  if (replayed_) {
    function_->records->note_programs(stopwatch.elapsed());
    if (replayed_->update && !function_->traits.is_guarded)
      function_->watchlist->store(replayed_->update(inputs.numbers));
    return true;
  }
  count.release();
  const std::string refusal =
      replay.has_run_a_program() ? function_->replayer.note_miss(inputs.key, *plan).refusal : "";
  if (!refusal.empty()) note_refusal(function_, refusal);
  return !refusal.empty();
}

void Attempt::learn(Flat guards, const Results& results, const Training* training) {
  const std::shared_ptr<Observer> observer = std::move(observer_);
  Observation observation = observer->conclude(
      Inputs(std::move(guards), function_->records->gpus()), results,
      training != nullptr ? *training : function_->watchlist->training(observer->numbers()),
      function_->records);
  const Replayer::Lesson lesson =
      function_->replayer.learn(observer->key(), std::move(observation), checks_for_drift_);
  if (lesson.refusal.empty()) return;
  if (!lesson.has_drifted) return note_refusal(function_, lesson.refusal);
  note_refusal(function_, "its record has drifted: " + lesson.refusal);
  TORCH_WARN(
      "Braze: this function's record has drifted since its host code was first skipped: ", lesson.refusal,
      ". The calls since its host code last ran may have missed the change. It runs in the default mode "
      "from now on. Pass what changes as an argument.");
}

}  // namespace braze::internal
