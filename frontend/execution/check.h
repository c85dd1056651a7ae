#pragma once

#include "codegen/probes.h"
#include "frontend/execution/best_times.h"
#include "frontend/lowering/lower.h"

// BRAZE_CHECK.
namespace braze::internal {

/// Hears of the end of each step in turn, with the program's addresses.
using AfterStep = c10::function_ref<void(std::span<void* const> arguments, void* arena)>;

struct Suspect {
  const Record& record;
  const Lowering& lowering;
  const Steps& steps;
  const codegen::Probes& probes;
  c10::function_ref<void(std::span<const SlotMemory>, AfterStep)> run;
};

/// Runs the program and LibTorch on copies of what they write. Says where they first differ, or nothing.
/// Throws what the program does.
std::string find_fault(const Suspect& suspect, std::span<const SlotMemory> memory,
                       std::span<const Number> numbers);

}  // namespace braze::internal
