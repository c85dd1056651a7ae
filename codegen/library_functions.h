#pragma once

#include "codegen/emitter.h"

namespace braze::codegen {

/// Calls the function of the C library that has this name for doubles. Vectors go to glibc's libmvec where
/// that has it, and otherwise lane by lane.
Value call_library(Emitter& emit, llvm::StringRef name, const Values& inputs);

/// Loads libmvec, so that generated code can be linked to it. Returns false if the system has none.
bool load_vector_library();

}  // namespace braze::codegen
