#include "frontend/capture/session.h"

#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>

#include "frontend/capture/dispatch.h"
#include "frontend/capture/foresight.h"
#include "frontend/capture/gpu_draws.h"
#include "frontend/execution/executable.h"
#include "frontend/execution/gpu/driver.h"
#include "frontend/support/heap.h"
#include "frontend/support/interpreter.h"
#include "frontend/support/threads.h"

namespace braze::internal {
namespace {

using Outcome = Session::Match::Outcome;

constexpr size_t kMaxRecordOps = 20000;

std::string describe_break(const Node& end, const char* cause, const OpInfo* op) {
  return c10::str("after ", end.op.info->name, op != nullptr ? ", at " + op->name : "", at_user_line(), ": ",
                  cause);
}

}  // namespace

Session::Session(std::shared_ptr<Records> records, Listener* listener, bool forbids_breaks)
    : records_(std::move(records)),
      listener_(listener),
      forbids_breaks_(forbids_breaks),
      node_(records_->root()) {}

std::unique_lock<std::recursive_mutex> Session::lock() {
  auto lock = lock_without_interpreter(mutex_);
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  return lock;
}

void Session::unlocked(c10::function_ref<void()> run) {
  mutex_.unlock();
  const auto relock = c10::make_scope_exit([&] { lock_without_interpreter(mutex_).release(); });
  run();
}

void Session::note_allocation(c10::StorageImpl* storage) {
  if (is_following()) slots_.note_allocation(storage, node_->depth);
}

void Session::save_counter(const at::Tensor& counter) {
  if (is_following()) counters_.save(counter, node_->depth);
}

void Session::set_stream(std::optional<c10::Stream> stream) {
  stream_ = stream;
  omen_ = nullptr;
}

void Session::note_gpu_follows() {
  Node* first = node_.get();
  while (first->depth > 1) first = first->parent;
  std::atomic_ref(first->precedes_gpu).store(true);
}

/// An op that fails has taken slots but left no node, so its record cannot go on.
template <typename Work>
auto Session::ending_record_on_error(const Work& work) {
  try {
    return work();
  } catch (...) {
    flush(nullptr);
    throw;
  }
}

void Session::make_room() {
  if (node_->depth >= kMaxRecordOps) return flush("the record has reached its greatest length");
  if (!slots_.keeps_too_much_alive()) return;
  // The user's code has no fault here, so this is no error where breaks are forbidden.
  if (listener_ != nullptr) listener_->obstruct("it has a graph break");
  end_record("its pending ops keep much memory alive that the host has let go of", nullptr);
}

Session::Match Session::match(const Dispatch& call) {
  const OpInfo& op = call.op;
  make_room();
  if (listener_ != nullptr) listener_->note_deferred(op, call.arguments());
  const size_t first_number = numbers_.size();
  signature_.clear();
  signature_.form.push_back(reinterpret_cast<int64_t>(node_.get()));
  if (!ending_record_on_error([&] { return sign(op, call.arguments(), slots_, numbers_, signature_); })) {
    constexpr const char* kReason = "it reinterprets memory, or takes an argument that cannot be recorded";
    flush(kReason, &op);
    return {Outcome::RunsAtOnce, kReason};
  }
  if (call.device.is_cuda()) sign_for_gpu(call, signature_);
  std::optional<std::vector<IndexRange>> checked_indices = check_indices(op, call.arguments(), slots_);
  if (!checked_indices) {
    flush(nullptr);
    return {Outcome::RunsAtOnce};
  }

  ++effort_.ops;
  effort_.kind = c10::hash_combine(effort_.kind ^ std::hash<const OpInfo*>()(&op), hash_of(signature_.sizes));
  std::shared_ptr<Node> next = find_next();
  if (next != nullptr && next->depth == 1 && std::atomic_ref(next->precedes_gpu).load()) {
    omen_ = next;
    flush(nullptr);
    return {Outcome::PrecedesGpu};
  }
  if (next != nullptr && next->runs_at_once != nullptr) {
    flush(next->runs_at_once, &op);
    return {Outcome::RunsAtOnce, next->runs_at_once};
  }
  if (next != nullptr && !recording_) {
    follow(call, std::move(next));
    return {};
  }
  // Steady shapes are worth a record of their own, in which the op is no break.
  if (const char* reason = find_stop(fits_, node_->depth, signature_);
      reason != nullptr && !forbids_breaks_ && !records_->is_repeating()) {
    effort_.is_learning = true;
    flush(reason, &op);
    return {Outcome::RunsAtOnce, reason};
  }
  if (!leave_patterns()) {
    flush(nullptr);
    return {Outcome::RunsAtOnce};
  }
  signature_.form.front() = reinterpret_cast<int64_t>(node_.get());
  if (!recording_) catch_up();
  return record(call, first_number, std::move(*checked_indices));
}

std::shared_ptr<Node> Session::find_next() {
  std::shared_ptr<Node> next = node_->is_symbolic ? nullptr : records_->find(*node_, signature_);
  if (recording_ || (next && next->runs_at_once != nullptr)) return next;
  if (node_->depth == 0) fits_ = records_->start_fits();
  if (advance_fits(fits_, node_->depth, signature_))
    return next ? next : fits_.front().node_at(node_->depth + 1);
  if (next) fits_.clear();
  return next;
}

bool Session::leave_patterns() {
  if (node_->is_symbolic) {
    std::shared_ptr<Node> exact = records_->make_exact(fits_.front(), node_->depth);
    if (!exact) return false;
    node_ = std::move(exact);
  }
  fits_.clear();
  return true;
}

void Session::follow(const Dispatch& call, std::shared_ptr<Node> next) {
  if (call.op.ends_adam_update) {
    if (int64_t* count = records_->step_count_of(call.arguments().front().toTensor()))
      counters_.note_increment(count, node_->depth);
  }
  std::optional<ir::SizeScope> scope;
  if (next->is_symbolic) scope.emplace(fits_.front().symbols);
  push_placeholders(next->op, call.stack, slots_);
  take_draw(next->op, call.stack, numbers_, listener_);
  advance(std::move(next));
  if (node_->depth == 1) {
    host_time_ = {};
    if (listener_ == nullptr) forerunner_.expect(records_->forecast(*node_, fits_));
  }
  forerunner_.keep_up(*node_, fits_, slots_, numbers_);
}

/// The op's results must have their slots already.
void Session::advance(std::shared_ptr<Node> node) {
  const auto note_use = [&](int32_t number, Access access) {
    Slot& slot = slots_[number];
    const bool is_new = !slot.written && (access == Access::Write || !slot.read);
    (access == Access::Write ? slot.written : slot.read) = true;
    if (is_new && !recording_) mark_pending(*slot.storage._unsafe_get_target(), *this, access);
  };
  node->op.for_each_written([&](const TensorRef& tensor) { note_use(tensor.slot, Access::Write); });
  node->op.for_each_result([&](int32_t slot, ir::Size) {
    note_use(slot, Access::Write);
    if (listener_ != nullptr) listener_->note_result(slots_[slot].storage._unsafe_get_target());
  });
  node->op.for_each_tensor([&](const TensorRef& tensor) { note_use(tensor.slot, Access::Read); });
  node_ = std::move(node);
}

Session::Match Session::record(const Dispatch& call, size_t first_number,
                               std::vector<IndexRange> checked_indices) {
  const std::vector<c10::IValue> arguments = call.arguments().vec();
  const size_t first_result = call.stack.size() - arguments.size();
  Node node{.parent = node_.get(),
            .op = describe_call(call.op, arguments, slots_, first_number),
            .depth = node_->depth + 1};
  node.op.checked_indices = std::move(checked_indices);
  const runtime::Stopwatch stopwatch;
  ending_record_on_error([&] {
    unlocked([&] {
      const CoreLeftFree core;
      call.device.is_cuda() ? record_on_gpu(call, node.op, numbers_, listener_)
                            : call_kernel(call.op.handle, call.keys, call.stack);
    });
  });
  effort_.libtorch_seconds += stopwatch.elapsed();
  ++effort_.libtorch_ops;
  effort_.recorded = true;
  node.runs_at_once =
      describe_results(node.op, arguments, Arguments(call.stack).slice(first_result), slots_, numbers_);
  node.slot_count = slots_.size();
  for (const ir::Size bytes : node.op.result_bytes) note_recorded_bytes(bytes.pinned());
  const std::shared_ptr<Node> added = records_->add(signature_, std::move(node));
  if (added == nullptr) return {Outcome::TreeIsFull};
  if (added->runs_at_once == nullptr) {
    advance(added);
    return {};
  }
  flush(nullptr);
  records_->generalize(added);
  return {};
}

void Session::unmark() {
  for (size_t number = 0; number < slots_.size(); ++number)
    unmark_pending(slots_[number].storage._unsafe_get_target(), *this);
}

void Session::run_in_libtorch(const Node& end, std::span<const SlotMemory> memory,
                              void (*note_result_bytes)(size_t)) {
  const runtime::Stopwatch stopwatch;
  interpret(end.path(), memory, numbers_, counters_, note_result_bytes);
  // A failed compile costs its graph, and not the function.
  if (records_->is_left_to_libtorch(end)) return;
  effort_.libtorch_seconds += stopwatch.elapsed();
  effort_.libtorch_ops += static_cast<int64_t>(end.depth);
}

/// Runs the pending ops through LibTorch, and goes on with the same record.
void Session::catch_up() {
  recording_ = true;
  forerunner_.drop();
  ending_record_on_error([&] {
    const auto done = c10::make_scope_exit([&] { unmark(); });
    const InterpreterUnlocked unlocked;
    run_in_libtorch(*node_, slots_.hold(node_->slot_count), note_recorded_bytes);
  });
}

void Session::run_before(const c10::StorageImpl* storage, Access access) {
  const auto lock = lock_without_interpreter(mutex_);
  if (!is_following() || (storage != nullptr && !slots_.is_pending(storage, access))) return;
  if (std::this_thread::get_id() == thread_) return flush("the host reads or writes a tensor's memory");
  is_disturbed_ = true;
  try {
    const OwnAccess own;
    const c10::OptionalStreamGuard on_its_stream(stream_);
    if (!stream_ && !records_->admits_break_by_other_thread(node_.get()) && leave_patterns())
      return catch_up();
    run_record("another thread uses one of its tensors", nullptr);
  } catch (...) {
    // The error is this call's, and not the other thread's.
    failure_ = std::current_exception();
  }
  join_stream();
}

void Session::flush(const char* cause, const OpInfo* op) {
  if (node_->depth > 0 && listener() != nullptr) listener_->obstruct("it has a graph break");
  break_graph(cause, op);
}

void Session::pause(const char* cause, const OpInfo& op) {
  break_graph(cause, &op);
  if (listener() != nullptr) listener_->note_pause();
}

std::optional<c10::Scalar> Session::foresee(const at::Tensor& scalar) const {
  const int32_t slot = slots_.find(storage_of(scalar));
  if (slot < 0 || scalar.numel() != 1 || slots_[slot].dtype != scalar.scalar_type()) return std::nullopt;
  const ir::SizeScope scope(node_->is_symbolic ? ir::Ints(fits_.front().symbols) : ir::Ints());
  return internal::foresee(*node_, slot, scalar.storage_offset(), scalar.scalar_type());
}

void Session::break_graph(const char* cause, const OpInfo* op) {
  const std::shared_ptr<const Node> end = node_;
  end_record(cause, op);
  TORCH_CHECK(!forbids_breaks_ || cause == nullptr || end->depth == 0,
              "braze.compile(fullgraph=True): graph break ", describe_break(*end, cause, op),
              ". Move that line out of the compiled function, or allow breaks with fullgraph=False.");
}

void Session::finish() {
  const auto lock = lock_without_interpreter(mutex_);
  const auto leave = c10::make_scope_exit([&] {
    listener_ = nullptr;
    if (omen_ != nullptr) std::atomic_ref(omen_->precedes_gpu).store(false);
  });
  if (is_disturbed_ && listener_ != nullptr) listener_->note_disturbance();
  end_record(nullptr, nullptr);
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Session::end_record(const char* cause, const OpInfo* op) {
  {
    const c10::OptionalStreamGuard on_its_stream(node_->depth > 0 ? stream_ : std::nullopt);
    run_record(cause, op);
  }
  join_stream();
}

/// An event that the host code has recorded came before the ops that were pending then. So whichever stream
/// is current now waits for them here.
void Session::join_stream() {
  if (!stream_) return;
  const c10::Stream current = current_stream(stream_->device());
  if (current == *stream_) return;
  if (listener() != nullptr) listener_->obstruct(kSeveralStreams);
  if (!is_capturing(current)) order(*stream_, current);
}

void Session::run_record(const char* cause, const OpInfo* op) {
  const OwnAccess own;
  const bool is_pending = is_following();
  const std::shared_ptr<Node> end = std::exchange(node_, records_->root());
  const std::vector<Fit> fits = std::exchange(fits_, {});
  recording_ = false;
  // The marks stay until the values are there, so that other threads wait for them.
  const auto reset = c10::make_scope_exit([&] {
    forerunner_.drop();
    if (is_pending) unmark();
    slots_.clear();
    numbers_.clear();
    counters_.clear();
  });
  if (end->depth == 0) return;
  const std::vector<SlotMemory> memory = slots_.hold(end->slot_count);
  if (!is_pending) {
    if (records_->note_run(end, memory) && records_->generalize(end)) effort_.is_learning = true;
    return;
  }
  if (cause != nullptr) records_->note_break(end.get(), [&] { return describe_break(*end, cause, op); });
  const InterpreterUnlocked unlocked;
  const auto leave_to_libtorch = [&] {
    forerunner_.drop();
    const ir::SizeScope scope(end->is_symbolic ? ir::Ints(fits.front().symbols) : ir::Ints());
    run_in_libtorch(*end, memory);
  };
  const double host_seconds = host_time_.elapsed();
  Records::Choice choice;
  try {
    choice = records_->choose_program(
        {end, fits, memory, numbers_, listener() != nullptr && listener_->wants_program()});
  } catch (...) {
    leave_to_libtorch();
    throw;
  }
  effort_.awaits_program = effort_.awaits_program || choice.is_awaited;
  if (!choice.executable) return leave_to_libtorch();
  if (listener() != nullptr && !choice.end->is_symbolic)
    listener_->note_program(choice.end->path(), choice.executable, memory, numbers_);

  std::optional<ir::SizeScope> scope;
  if (choice.end->is_symbolic) scope.emplace(choice.symbols);
  const runtime::Stopwatch stopwatch;
  const CoreLeftFree core;
  HeadStart* head_start = forerunner_.hand_over(*choice.executable, choice.symbols);
  if (head_start != nullptr) records_->with_ledger([](Ledger& ledger) { ++ledger.head_starts; });
  // A run that fails counts too, but not one that turns to LibTorch for good.
  const auto count =
      c10::make_scope_exit([&] { ran_kernels_ = ran_kernels_ || choice.executable->kernels() > 0; });
  choice.executable->run(memory, numbers_, counters_, head_start);
  const double seconds = stopwatch.elapsed();
  effort_.program_seconds += seconds;
  // A head start has hidden a part of the program's time.
  if (head_start == nullptr) records_->note_times(choice, host_seconds, seconds);
  if (const std::string* fault = choice.executable->fault()) records_->add_note(*fault);
}

}  // namespace braze::internal
