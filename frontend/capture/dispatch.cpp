#include "frontend/capture/dispatch.h"

#include <torch/library.h>

#include "frontend/capture/op_table.h"
#include "frontend/capture/recorder.h"
#include "frontend/capture/substitutes.h"

namespace braze::internal {
namespace {

void intercept(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  if (Recorder* recorder = Recorder::current()) return recorder->handle(op_info(op), keys, *stack);
  // LibTorch copies dispatch keys to the threads that it starts work on.
  const c10::impl::ExcludeDispatchKeyGuard off(kRecorderKey);
  call_kernel(op, keys, *stack);
}

/// Where LibTorch uses the key itself, this stands in front of its kernel for one op.
class SharedKeyKernel final : public c10::OperatorKernel {
 public:
  explicit SharedKeyKernel(c10::SafeKernelFunction previous) : previous_(std::move(previous)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    bool theirs = Recorder::open_count() == 0;
    for_each_tensor(
        torch::jit::last(*stack, op.schema().arguments().size()),
        [&](const at::Tensor& tensor, size_t) { theirs = theirs || tensor.key_set().has(kRecorderKey); });
    theirs ? previous_.callBoxed(op, keys, stack) : intercept(op, keys, stack);
  }

 private:
  c10::SafeKernelFunction previous_;
};

/// Collects ops as they are defined. A listener runs under the dispatcher's lock, so it cannot register
/// kernels.
class NewOps final : public c10::OpRegistrationListener {
 public:
  void onOperatorRegistered(const c10::OperatorHandle& op) override {
    const std::scoped_lock lock(mutex_);
    ops_.insert(op);
  }
  void onOperatorDeregistered(const c10::OperatorHandle& op) override {
    const std::scoped_lock lock(mutex_);
    ops_.erase(op);
  }
  std::unordered_set<c10::OperatorHandle> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(ops_, {});
  }

 private:
  ForkSafeMutex mutex_;
  std::unordered_set<c10::OperatorHandle> ops_;
};

class Registration {
 public:
  Registration() {
    register_substitutes();
    c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
    if (dispatcher.hasBackendFallbackForDispatchKey(kRecorderKey)) {
      auto listener = std::make_unique<NewOps>();
      new_ops_ = listener.get();
      handles_.push_back(dispatcher.addRegistrationListener(std::move(listener)));
    } else {
      handles_.push_back(dispatcher.registerFallback(
          kRecorderKey, c10::KernelFunction::makeFromBoxedFunction<&intercept>(), "braze"));
    }
  }

  void update() {
    if (new_ops_ == nullptr) return;
    const std::scoped_lock lock(mutex_);
    for (const c10::OperatorHandle& op : new_ops_->take()) {
      auto kernel = std::make_unique<SharedKeyKernel>(op.getComputedKernelForDispatchKey(kRecorderKey));
      handles_.push_back(c10::Dispatcher::singleton().registerImpl(
          op.operator_name(), kRecorderKey, c10::KernelFunction::makeFromBoxedFunctor(std::move(kernel)),
          std::nullopt, nullptr, "braze"));
    }
  }

 private:
  ForkSafeMutex mutex_;
  NewOps* new_ops_ = nullptr;
  std::vector<c10::RegistrationHandleRAII> handles_;
};

}  // namespace

void register_recorder() {
  static auto* const registration = new Registration();
  registration->update();
}

bool is_recorder_on() {
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  return keys.included_.has(kRecorderKey) && !keys.excluded_.has(kRecorderKey);
}

void call_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack& stack) {
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kRecorderKey), &stack);
}

}  // namespace braze::internal
