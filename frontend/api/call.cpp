#include <ATen/SequenceNumber.h>
#include <c10/util/ScopeExit.h>

#include "frontend/api/embedding.h"
#include "frontend/api/function.h"
#include "frontend/capture/backward.h"
#include "frontend/capture/dispatch.h"
#include "frontend/capture/recorder.h"
#include "frontend/replay/observer.h"

namespace braze::internal {
namespace {

/// Each tensor's sizes end with a -1.
ir::Dims sizes_of(const Flat& arguments) {
  ir::Dims sizes;
  for (const at::Tensor& tensor : arguments.tensors) {
    if (!tensor.defined() || !is_plain(tensor)) continue;
    sizes.insert(sizes.end(), tensor.sizes().begin(), tensor.sizes().end());
    sizes.push_back(-1);
  }
  return sizes;
}

}  // namespace

bool is_running(const std::shared_ptr<Function>& function) {
  return Recorder::current() != nullptr && (!function || Recorder::current()->records() == function->records);
}

void before_stream_work(bool follows_ops) {
  if (Recorder* recorder = Recorder::current()) recorder->before_stream_work(follows_ops);
}

Call::Call(const std::shared_ptr<Function>& function, c10::function_ref<Flat()> arguments,
           const Attempt* attempt) {
  Records& records = *require(function).records;
  records.with_ledger([](Ledger& ledger) { ++ledger.calls; });
  if (Recorder::current() != nullptr) {
    records.add_note("Calls from inside another compiled function become part of that one's graphs.");
    return;
  }
  // Tracers and fake tensors must see each op as it is called.
  if (c10::impl::tls_is_dispatch_key_included(kRecorderKey) || !records.is_enabled()) return;
  Observer* observer = attempt != nullptr ? attempt->observer_.get() : nullptr;
  const auto [is_admitted, shapes] =
      records.admit([&] { return sizes_of(arguments()); }, /*is_observed=*/observer != nullptr);
  if (!is_admitted) return;
  function_ = function;
  first_autograd_node_ = at::sequence_number::peek();
  recorder_ = Recorder::open(
      function->records,
      {.listener = observer, .forbids_breaks = function->traits.forbids_breaks, .shapes = shapes});
  c10::impl::tls_set_dispatch_key_included(kRecorderKey, true);
  // A GPU's backward pass would run on a thread of its own, outside the session.
  c10::AutogradState& autograd = c10::AutogradState::get_tls_state();
  had_backward_threads_ = autograd.get_multithreading_enabled();
  autograd.set_multithreading_enabled(false);
}

void Call::finish() {
  const std::shared_ptr<Recorder> recorder = std::move(recorder_);
  if (!recorder) return;
  c10::impl::tls_set_dispatch_key_included(kRecorderKey, false);
  c10::AutogradState::get_tls_state().set_multithreading_enabled(had_backward_threads_);
  const auto count = c10::make_scope_exit([&] {
    const Session& session = recorder->session();
    if (session.ran_kernels())
      function_->records->with_ledger([](Ledger& ledger) { ++ledger.compiled_calls; });
    // What another thread has done to a call says nothing about its shapes.
    function_->records->note_outcome(recorder->duties().shapes,
                                     session.is_disturbed() ? Effort() : session.effort());
  });
  recorder->close();
}

void Call::add_result(const at::Tensor& result) const {
  if (function_) capture_backward(result, first_autograd_node_, function_->records);
}

void Call::add_result(const c10::IValue& result) const {
  if (result.isTensor()) {
    add_result(result.toTensor());
  } else if (result.isTuple()) {
    for (const c10::IValue& item : result.toTupleRef().elements()) add_result(item);
  } else if (result.isList()) {
    for (const c10::IValue& item : result.toListRef()) add_result(item);
  } else if (result.isGenericDict()) {
    for (const auto& entry : result.toGenericDict()) add_result(entry.value());
  }
}

}  // namespace braze::internal
