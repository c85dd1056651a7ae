#pragma once

#include "codegen/dump.h"
#include "codegen/llvm_code.h"
#include "codegen/step_summary.h"
#include "ir/index.h"
#include "runtime/cuda/program.h"

namespace braze::codegen::cuda {

struct Compilation {
  runtime::cuda::Program program;
  int64_t kernels = 0;
  int64_t prepared_bytes = 0;  ///< Of the arena.
  std::vector<StepSummary> steps;
};

/// Runs the GPU's passes on a graph without fallbacks, and generates its code. Argument i lies `offsets[i]`
/// bytes past an aligned address.
Compilation compile(mlir::ModuleOp module, int64_t architecture, ir::Ints offsets, const Dump& dump,
                    CodeForm form);

}  // namespace braze::codegen::cuda
