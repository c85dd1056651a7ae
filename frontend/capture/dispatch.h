#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

// The recorder's place in LibTorch's dispatcher: below autograd and autocast, above the kernels.
namespace braze::internal {

inline constexpr c10::DispatchKey kRecorderKey = c10::DispatchKey::Fake;

/// Makes sure that every op known so far reaches the recorder while its key is on.
void register_recorder();

/// Whether ops called here and now would reach the recorder.
bool is_recorder_on();

/// Runs the op's own kernel. The ops that it calls reach the recorder, unless its key is excluded.
void call_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack& stack);

}  // namespace braze::internal
