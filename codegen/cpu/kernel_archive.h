#pragma once

#include "codegen/cpu/kernel_library.h"

// Loaded kernels as bytes, for the disk cache.
namespace braze::codegen {

using KernelList = std::vector<std::shared_ptr<const LoadedKernel>>;

std::string archive_kernels(const KernelList& kernels);

/// Loads what archive_kernels() of this build has written. Throws if it does not link.
KernelList restore_kernels(llvm::StringRef archive);

}  // namespace braze::codegen
