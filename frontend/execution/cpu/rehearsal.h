#pragma once

#include "codegen/compile.h"
#include "frontend/lowering/lower.h"

namespace braze::internal {

/// Arguments with the values of this call: the real ones where the program only reads, and copies elsewhere.
codegen::Rehearsal rehearse(const Lowering& lowering, std::span<const SlotMemory> memory,
                            std::span<Number> numbers);

}  // namespace braze::internal
