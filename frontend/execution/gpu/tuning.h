#pragma once

#include "codegen/compile.h"
#include "frontend/execution/gpu/loaded_program.h"

namespace braze::internal {

/// Gives the program the ways that `race` finds, or that it has found before on this kind of GPU. Returns
/// what explain() says of that.
std::string choose_ways(LoadedProgram& loaded, c10::Device gpu, const codegen::CompileOptions& options,
                        c10::function_ref<ir::Dims()> race);

}  // namespace braze::internal
