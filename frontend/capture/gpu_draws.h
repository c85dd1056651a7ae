#pragma once

#include "frontend/capture/session.h"

// Dropout and attention are deferred on a GPU although they draw. They take the generator's state when they
// are called, as two numbers of the program.
namespace braze::internal {

inline constexpr const char* kSeveralStreams = "it uses several streams or GPUs";

void sign_for_gpu(const Dispatch& call, Signature& signature);

/// Runs the op for real, and notes what it draws.
void record_on_gpu(const Dispatch& call, RecordedOp& op, std::vector<Number>& numbers, Listener* listener);

/// For an op that is followed. Also fills in those results on the stack that tell what was drawn.
void take_draw(const RecordedOp& op, torch::jit::Stack& stack, std::vector<Number>& numbers,
               Listener* listener);

}  // namespace braze::internal
