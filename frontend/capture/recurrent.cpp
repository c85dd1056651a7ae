#include "frontend/capture/recurrent.h"

#include <ATen/autocast_mode.h>

#include "frontend/capture/dispatch.h"

namespace braze::internal {
namespace {

// Each cell gets its own kernels, which take time to compile.
constexpr int64_t kMaxCells = 256;

/// The switch is global. Other threads may meanwhile get LibTorch's own kernels, which give the same answers.
class WithoutOneDnn {
 public:
  WithoutOneDnn() {
    const std::scoped_lock lock(mutex_);
    if (users_++ > 0) return;
    was_enabled_ = at::globalContext().userEnabledMkldnn();
    at::globalContext().setUserEnabledMkldnn(false);
  }
  WithoutOneDnn(const WithoutOneDnn&) = delete;
  WithoutOneDnn& operator=(const WithoutOneDnn&) = delete;
  ~WithoutOneDnn() {
    const std::scoped_lock lock(mutex_);
    if (--users_ == 0) at::globalContext().setUserEnabledMkldnn(was_enabled_);
  }

 private:
  static inline std::mutex mutex_;
  static inline int users_ = 0;
  static inline bool was_enabled_ = true;
};

/// The arguments are: input, state, weights, has_biases, layers, dropout, train, bidirectional, batch_first.
bool is_unrolled(c10::ArrayRef<c10::IValue> arguments) {
  const at::Tensor& input = arguments[0].toTensor();
  // Under autocast, the two ways give different types.
  if (!is_recorder_on() || at::autocast::is_autocast_enabled(c10::kCPU) || input.dim() != 3) return false;
  const int64_t layers = arguments[4].toInt() * (arguments[7].toBool() ? 2 : 1);
  return layers * input.size(arguments[8].toBool() ? 1 : 0) <= kMaxCells;
}

void run_lstm(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  std::optional<WithoutOneDnn> unrolled;
  if (is_unrolled(torch::jit::last(*stack, op.schema().arguments().size()))) unrolled.emplace();
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
}

}  // namespace

void register_recurrent_layers() {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  static const auto* const kRegistration = new c10::RegistrationHandleRAII(dispatcher.registerImpl(
      {"aten::lstm", "input"}, c10::DispatchKey::AutogradCPU,
      c10::KernelFunction::makeFromBoxedFunction<&run_lstm>(), std::nullopt, nullptr, "braze"));
  (void)kRegistration;
}

}  // namespace braze::internal
