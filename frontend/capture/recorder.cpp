#include "frontend/capture/recorder.h"

#include <c10/util/ScopeExit.h>

#include "frontend/capture/dispatch.h"
#include "frontend/capture/gpu_draws.h"
#include "frontend/capture/site.h"
#include "frontend/execution/bernoulli.h"
#include "frontend/execution/gpu/driver.h"

namespace braze::internal {
namespace {

constexpr const char* kBesideGpu = "it runs on the processor in a call that uses a GPU";
constexpr const char* kHostAccess = "the host reads or writes a tensor's memory";

thread_local std::atomic<Recorder*> current_recorder = nullptr;

}  // namespace

Recorder::Recorder(std::shared_ptr<Records> records, const Duties& duties)
    : records_(std::move(records)),
      duties_(duties),
      session_(std::make_shared<Session>(records_, duties.listener, duties.forbids_breaks)) {}

std::shared_ptr<Recorder> Recorder::open(std::shared_ptr<Records> records, const Duties& duties) {
  static constexpr ForkHandlers kForkHandlers{before_fork, in_child};
  [[maybe_unused]] static const bool kAreSet = (set_fork_handlers(&kForkHandlers), true);
  register_recorder();
  auto recorder = std::make_shared<Recorder>(std::move(records), duties);
  recorder->counted_.emplace();
  recorder->thread_entry_ = &current_recorder;
  current_recorder = recorder.get();
  return recorder;
}

void Recorder::close() {
  std::atomic<Recorder*>* entry = thread_entry_.exchange(nullptr);
  if (entry == nullptr) return;
  const auto unregister = c10::make_scope_exit([&] {
    *entry = nullptr;
    counted_.reset();
    records_->note_immediate_fallbacks(fallbacks_);
    records_->note_programs(session_->effort().program_seconds);
  });
  session_->finish();
}

Recorder* Recorder::current() { return current_recorder.load(std::memory_order_relaxed); }

void Recorder::before_fork() {
  try {
    // A worker never returns from the call.
    if (Recorder* recorder = current()) {
      const auto lock = recorder->session_->lock();
      recorder->stop();
    }
    await_all_pending();
  } catch (const std::exception& error) {
    TORCH_WARN("Braze: a pending op failed before a fork: ", error.what());
  }
}

void Recorder::in_child() {
  forget_all_pending();
  open_count_ = current() != nullptr ? 1 : 0;
}

void Recorder::stop() {
  has_stopped_ = true;
  obstruct("it is not recorded to its end");
  session_->flush(nullptr);
}

void Recorder::obstruct(const std::string& why) const {
  if (duties_.listener != nullptr) duties_.listener->obstruct(why);
}

void Recorder::before_host_access(c10::StorageImpl* storage) {
  if (!is_supported(storage->device())) return;
  {
    const auto lock = session_->lock();
    if (session_->slots().is_pending(storage, Access::Write)) session_->flush(kHostAccess);
  }
  if (open_count() > 1) await_pending_for_pointer(*storage, session_.get());
  // With the recorder off, the caller is one of LibTorch's kernels, which keep no pointers.
  if (!is_recorder_on()) return;
  if (duties_.listener != nullptr) duties_.listener->before_host_access(storage);
  foreign_.expose(storage);
}

void Recorder::before_reading_sizes(const at::Tensor& sizes) {
  obstruct("it reads the lengths of a packed sequence");
  if (open_count() > 1) await_pending(storage_of(sizes), Access::Read, session_.get());
  const auto lock = session_->lock();
  session_->note_size_from_values();
  if (session_->slots().is_pending(storage_of(sizes), Access::Read))
    session_->flush("the host needs the lengths of a packed sequence");
}

void Recorder::before_stream_work(bool follows_ops) {
  const auto lock = session_->lock();
  constexpr const char* kCause = "it uses a CUDA event or graph, or waits for a GPU";
  obstruct(kCause);
  if (!follows_ops || !session_->stream()) return;
  session_->flush(kCause);
  // A capture may begin on it.
  session_->set_stream(std::nullopt);
}

bool Recorder::takes_gpu_variant(const OpInfo& op, c10::DispatchKeySet keys,
                                 const torch::jit::Stack& stack) const {
  if (!op.on_gpu || !duties_.defers || has_stopped_) return false;
  const c10::Device device = site_of(op, keys, torch::jit::last(stack, op.argument_count)).device;
  return device.is_cuda() && why_unusable(device) == nullptr;
}

void Recorder::handle(const OpInfo& called, c10::DispatchKeySet keys, torch::jit::Stack& stack) {
  const OpInfo& op = takes_gpu_variant(called, keys, stack) ? *called.on_gpu : called;
  // Without autograd, as under inference_mode, it arrives here whole.
  if (op.substitute != nullptr && op.substitute(stack)) return;
  if (op.treatment == Treatment::Inline) return call_kernel(op.handle, keys, stack);
  if (op.treatment == Treatment::InlineAsOnCpu)
    return call_kernel(op.handle, c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
  const c10::impl::ExcludeDispatchKeyGuard off(kRecorderKey);
  if (has_stopped_) return call_kernel(op.handle, keys, stack);
  Dispatch call{op, keys, stack};
  if (op.treatment != Treatment::Metadata && open_count() > 1) await_other_threads(call);
  if (!duties_.defers) return duties_.listener->handle(op, keys, stack);
  if (!all_tensors(call.arguments(), is_plain))
    return run_opaque(call, "it takes a tensor that is not a dense CPU or CUDA tensor");
  if (op.treatment == Treatment::Opaque) return run_opaque(call, op.reason);
  const OwnAccess own;
  if (duties_.listener != nullptr) duties_.listener->see(call.arguments());
  if (op.ends_host_fill) foreign_.cover(storage_of(call.arguments().front().toTensor()));
  if (op.treatment == Treatment::Metadata) return call_kernel(op.handle, keys, stack);
  if (op.treatment == Treatment::Allocate) return allocate(call);
  if (op.treatment == Treatment::Rebind) return rebind(call);
  const Site site = site_of(op, keys, call.arguments());
  call.device = site.device;
  if (const char* problem = site.device.is_cuda() ? why_unusable(site.device) : nullptr)
    return run_opaque(call, problem);
  const auto lock = session_->lock();
  if (site.device.is_cuda() && !enter_gpu(call)) return call_kernel(op.handle, keys, stack);
  if (op.has_value_dependent_shape && (!op.may_take_masks || has_masks(call.arguments()[1])))
    session_->note_size_from_values();
  if (op.treatment == Treatment::Defer) return defer(call, site.spans_devices);
  if (site.device.is_cuda() && op.name == "aten::_local_scalar_dense") {
    if (const std::optional<c10::Scalar> value = session_->foresee(stack.back().toTensor())) {
      stack.back() = *value;
      return;
    }
  }
  run_now(call, op.reason, op.treatment == Treatment::Compute);
}

/// Before this session's lock is taken, since the other may be waiting for that.
void Recorder::await_other_threads(const Dispatch& call) const {
  const uint64_t written = call.op.written_by(call.arguments());
  for_each_tensor(call.arguments(), [&](const at::Tensor& tensor, size_t position) {
    await_pending(storage_of(tensor), has_bit(written, position) ? Access::Write : Access::Read,
                  session_.get());
  });
}

bool Recorder::enter_gpu(Dispatch& call) {
  const c10::Stream stream = current_stream(call.device);
  const std::optional<c10::Stream> before = session_->stream();
  call.gpu_switches = GpuSwitches::current();
  if (before == stream && gpu_switches_.bits() == call.gpu_switches.bits()) return true;
  if (before) {
    if (before != stream) obstruct(kSeveralStreams);
    session_->flush(before == stream ? "it sets a switch for TF32, cuDNN or determinism"
                                     : "it goes to another stream or GPU");
  } else if (!session_->is_empty()) {
    session_->note_gpu_follows();
    session_->flush(nullptr);
  }
  if (is_capturing(stream)) {
    records_->add_note("Calls run eagerly while the caller captures them into a CUDA graph.");
    session_->set_stream(std::nullopt);
    stop();
    return false;
  }
  records_->note_gpu(call.device);
  session_->set_stream(stream);
  gpu_switches_ = call.gpu_switches;
  uses_gpu_ = true;
  return true;
}

void Recorder::run_opaque(const Dispatch& call, const char* reason) {
  if (duties_.listener != nullptr) obstruct(c10::str("it calls ", call.op.name, ", and ", reason));
  {
    const auto lock = session_->lock();
    session_->flush(reason, &call.op);
  }
  if (call.op.treatment != Treatment::Metadata) fallbacks_.push_back({&call.op, reason});
  call_kernel(call.op.handle, call.keys, call.stack);
}

void Recorder::allocate(const Dispatch& call) {
  call_kernel(call.op.handle, call.keys, call.stack);
  const at::Tensor& tensor = call.stack.back().toTensor();
  if (!is_plain(tensor)) return;
  if (duties_.listener != nullptr) duties_.listener->note_allocation(tensor);
  const auto lock = session_->lock();
  session_->note_allocation(storage_of(tensor));
}

void Recorder::rebind(const Dispatch& call) {
  obstruct("it calls " + call.op.name);
  for (const c10::IValue& source : call.arguments().slice(1)) {
    if (!source.isStorage() && !source.isTensor()) continue;
    c10::StorageImpl* storage =
        source.isStorage() ? source.toStorage().unsafeGetStorageImpl() : storage_of(source.toTensor());
    const auto lock = session_->lock();
    if (session_->slots().is_pending(storage, Access::Write)) session_->flush(kHostAccess, &call.op);
    foreign_.expose(storage);
  }
  call_kernel(call.op.handle, call.keys, call.stack);
}

bool Recorder::depends_on_pending(const Dispatch& call) const {
  const uint64_t written = call.op.written_by(call.arguments());
  bool depends = false;
  for_each_tensor(call.arguments(), [&](const at::Tensor& tensor, size_t position) {
    const Access access = has_bit(written, position) ? Access::Write : Access::Read;
    depends = depends || session_->slots().is_pending(storage_of(tensor), access);
  });
  return depends;
}

void Recorder::run_now(const Dispatch& call, const char* reason, bool is_fallback) {
  if (depends_on_pending(call)) session_->pause(reason, call.op);
  if (is_fallback) fallbacks_.push_back({&call.op, reason});
  const uint64_t written = call.op.written_by(call.arguments());
  for_each_tensor(call.arguments(), [&](const at::Tensor& tensor, size_t position) {
    if (has_bit(written, position) && tensor.dim() == 0 && tensor.is_cpu()) session_->save_counter(tensor);
  });
  session_->unlocked([&] {
    if (duties_.listener == nullptr) {
      if (!try_to_draw_mask(call.op.handle, call.stack)) call_kernel(call.op.handle, call.keys, call.stack);
      return;
    }
    if (!all_tensors(call.arguments(),
                     [&](const at::Tensor& tensor) { return !foreign_.is_exposed(tensor); }))
      obstruct("it runs " + call.op.name + " on memory that it has a pointer to");
    duties_.listener->handle(call.op, call.keys, call.stack);
  });
}

void Recorder::defer(const Dispatch& call, bool spans_devices) {
  using Outcome = Session::Match::Outcome;
  const bool is_on_gpu = call.device.is_cuda();
  // Step counters and the like: deferring them would only make a later item() break the graph.
  if (!is_on_gpu && !call.op.is_factory &&
      all_tensors(call.arguments(), [](const at::Tensor& t) { return t.dim() == 0; }) &&
      !depends_on_pending(call)) {
    return run_now(call, "", false);
  }
  if (spans_devices) return run_now(call, "it has tensors on several devices", true);
  if (uses_gpu_ && !is_on_gpu) return run_now(call, kBesideGpu, true);
  if (call.op.may_take_masks && has_masks(call.arguments()[1]))
    return run_now(call, "the shape of its result depends on values", true);
  if (!foreign_.copy_inputs(call, session_->slots(), uses_gpu_, duties_.listener))
    return run_now(call, "it writes or aliases memory that the host has a pointer to", true);

  const auto [outcome, reason] = session_->match(call);
  if (outcome == Outcome::TreeIsFull) return stop();
  if (outcome == Outcome::RunsAtOnce)
    return run_now(call, reason != nullptr ? reason : "", reason != nullptr);
  if (outcome != Outcome::PrecedesGpu) return;
  uses_gpu_ = true;
  run_now(call, kBesideGpu, true);
}

}  // namespace braze::internal
