// LibTorch's own hook, the materializer, misses read-only access. But every path from a tensor to its memory
// calls one of two virtual functions of TensorImpl, so these are replaced in its vtable. A subclass would not
// do: it cannot cover the user's own tensors, nor their views.
#include "frontend/capture/data_hooks.h"

#include <sys/mman.h>
#include <unistd.h>

#include <ATen/ops/ones.h>

#include "frontend/capture/callers.h"
#include "frontend/capture/dispatch.h"
#include "frontend/capture/recorder.h"
#include "frontend/support/interpreter.h"

namespace braze::internal {
namespace {

using c10::TensorImpl;

// Tells the gradients of the calibration from any scalar that is made, and filled, along the way.
constexpr int64_t kCalibrationSize = 2;

bool (*original_has_storage)(const TensorImpl*) = nullptr;
const c10::Storage& (*original_storage)(const TensorImpl*) = nullptr;

thread_local int trial_accesses = 0;
thread_local bool calibrating = false;
std::atomic<bool> hooks_ready = false;

/// Places in autograd that ask for a storage only to count its references.
std::vector<const void*>& harmless_callers() {
  static auto* const callers = new std::vector<const void*>();
  return *callers;
}

/// Some of LibTorch's kernels ask for a pointer for each element.
bool is_quiet() { return Recorder::open_count() == 0 && hooks_ready.load(std::memory_order_acquire); }

[[gnu::noinline]] void report_access(const TensorImpl* tensor, const void* caller) {
  if (!hooks_ready.load(std::memory_order_acquire)) {
    ++trial_accesses;
    if (calibrating && is_recorder_on() && tensor->numel() == kCalibrationSize)
      harmless_callers().push_back(caller);
    return;
  }
  if (OwnAccess::is_on() || !tensor->unsafe_storage()) return;
  if (std::ranges::find(harmless_callers(), caller) != harmless_callers().end()) return;
  c10::StorageImpl* storage = tensor->unsafe_storage().unsafeGetStorageImpl();
  Recorder* recorder = Recorder::current();
  recorder != nullptr ? recorder->before_host_access(storage) : await_pending_for_pointer(*storage, nullptr);
}

[[gnu::noinline]] bool hooked_has_storage(const TensorImpl* tensor) {
  if (!is_quiet()) report_access(tensor, __builtin_return_address(0));
  return original_has_storage(tensor);
}

[[gnu::noinline]] const c10::Storage& hooked_storage(const TensorImpl* tensor) {
  const void* caller = __builtin_return_address(0);
  // For each gradient, the reducer asks whether it is a view of its bucket. It reads no values this way.
  if (!is_quiet() && (OwnAccess::is_on() || Recorder::current() == nullptr || !is_gradient_reducer(caller)))
    report_access(tensor, caller);
  return original_storage(tensor);
}

/// In the Itanium C++ ABI, a pointer to a virtual function starts with its byte offset in the vtable; x86
/// adds one.
template <typename Method, typename Hook>
bool replace_virtual(const TensorImpl& instance, Method method, Hook hook, Hook& original) {
  const uintptr_t offset = std::bit_cast<std::array<uintptr_t, 2>>(method).front() & ~uintptr_t{1};
  auto* entry = reinterpret_cast<Hook*>(*reinterpret_cast<char* const*>(&instance) + offset);
  const auto page_size = static_cast<uintptr_t>(getpagesize());
  char* page = reinterpret_cast<char*>(entry) - (reinterpret_cast<uintptr_t>(entry) % page_size);
  // The page stays writable: depending on how LibTorch was linked, other data on it may need to be.
  if (mprotect(page, page_size, PROT_READ | PROT_WRITE) != 0) return false;
  original = *entry;
  std::atomic_ref(*entry).store(hook, std::memory_order_release);
  return true;
}

/// Runs a backward pass that adds up two gradients, and notes who asks for a storage outside the kernels.
/// Missing a harmless caller would cost a graph break, never a wrong value.
void find_harmless_callers() {
  const at::Tensor leaf = at::ones({kCalibrationSize}).requires_grad_();
  const at::Tensor gradient = at::ones({kCalibrationSize});
  const at::Tensor sum = leaf.neg() + leaf.neg();
  const c10::impl::IncludeDispatchKeyGuard on(kRecorderKey);
  calibrating = true;
  sum.backward(gradient);
  calibrating = false;
}

/// Another build of LibTorch could reach the memory past the vtable, or lay that out in another way.
bool hear_each_access(const at::Tensor& trial) {
  const auto is_heard = [](const auto& access) {
    const int before = trial_accesses;
    access();
    return trial_accesses > before;
  };
  return is_heard([&] { return trial.const_data_ptr<float>(); }) &&
         is_heard([&] { return trial.mutable_data_ptr<float>(); }) &&
         is_heard([&] { return trial.data_ptr(); }) && is_heard([&] { return trial.storage(); }) &&
         is_heard([&] { return trial.item<float>(); }) && is_heard([&] { return trial.neg(); });
}

const char* install() {
  const c10::InferenceMode ordinary_mode(false);
  const c10::impl::ForceDispatchKeyGuard ordinary_keys(c10::default_included_set, c10::default_excluded_set);
  const at::Tensor trial = at::ones({1}, c10::kFloat);
  if (!replace_virtual(*trial.unsafeGetTensorImpl(), &TensorImpl::has_storage, &hooked_has_storage,
                       original_has_storage) ||
      !replace_virtual(*trial.unsafeGetTensorImpl(), &TensorImpl::storage, &hooked_storage,
                       original_storage)) {
    return "the system does not let Braze watch accesses to tensor memory";
  }
  if (!hear_each_access(trial))
    return "this build of LibTorch reaches tensor memory in ways that Braze cannot watch";
  const Recorder::Counted counted;
  register_recorder();
  find_harmless_callers();
  hooks_ready.store(true, std::memory_order_release);
  return nullptr;
}

}  // namespace

const char* install_data_hooks() {
  // It runs a backward pass, which LibTorch refuses under the interpreter's lock.
  const InterpreterUnlocked unlocked;
  const auto no_fork = delay_forks();
  static const char* const kProblem = install();
  return kProblem;
}

}  // namespace braze::internal
