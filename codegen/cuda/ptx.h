#pragma once

#include "codegen/dump.h"
#include "codegen/llvm_code.h"

namespace braze::codegen::cuda {

void load_gpu_dialects(mlir::MLIRContext& context);

/// Turns a module of kernels into PTX, or into LLVM IR. PTX from a dump names the dump's IR in its first
/// line.
std::string lower_to_ptx(mlir::ModuleOp module, int64_t architecture, const Dump& dump, CodeForm form);

}  // namespace braze::codegen::cuda
