#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

#include "codegen/compile.h"
#include "codegen/cpu/machine.h"
#include "codegen/disk_cache.h"

namespace braze::codegen {

/// Sets the knobs of the function's contractions, by timing or from the cache. Returns what it did, as a
/// sentence; nothing if there was nothing to tune.
std::string tune(mlir::func::FuncOp function, const Machine& machine, const DiskCache& disk,
                 const Tuning& tuning);

}  // namespace braze::codegen
