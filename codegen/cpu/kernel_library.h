#pragma once

#include "codegen/cpu/jit.h"
#include "codegen/cpu/kernel.h"
#include "codegen/cpu/lower_to_llvm.h"
#include "codegen/disk_cache.h"
#include "codegen/dump.h"

namespace braze::codegen {

struct LoadedKernel {
  LoadedKernel(KernelPlan written, std::shared_ptr<const LoadedObject> code);

  KernelPlan plan;
  std::vector<runtime::KernelFunction> functions;  ///< One for each phase.
  std::shared_ptr<const LoadedObject> object;
};

struct LoadedKernels {
  std::vector<std::shared_ptr<const LoadedKernel>> kernels;  ///< In the order asked for.
  int64_t reused = 0;  ///< Distinct kernels that came from another live program, or from the disk cache.
};

struct Loading {
  /// Unless it reuses earlier code, the objects hold no other kernels, and no two share a symbol.
  bool reuses = true;
  bool uses_one_core = false;
  std::string prefix = "kernel";
};

/// Compiles each distinct kernel once, on the machine's threads.
LoadedKernels load_kernels(llvm::ArrayRef<ir::KernelOp> kernels, const Machine& machine, const Dump& dump,
                           const DiskCache& disk, const Loading& loading = {});

/// The code of the distinct kernels, as one file of text.
std::string print_kernels(llvm::ArrayRef<ir::KernelOp> kernels, const Machine& machine, CodeForm form);

}  // namespace braze::codegen
