#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

#include "codegen/library/package.h"

namespace braze::codegen {

bool is_written(mlir::Value buffer);

/// Gives an interface to a function that came without one, and leaves it with buffers alone. Tensors and
/// buffers that it only reads are the inputs. The buffers that it writes, and then its results, are the
/// outputs; one that it reads first is an input too.
void derive_interface(mlir::func::FuncOp function, Package& package);

}  // namespace braze::codegen
