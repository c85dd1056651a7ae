#pragma once

#include "codegen/emitter.h"
#include "ir/ops.h"

// The arithmetic of each op, written once for every back end. It applies to scalars and vectors alike.
namespace braze::codegen {

Value emit_map(Emitter& emit, ir::MapKind kind, const Values& inputs, mlir::Type result_element);
Value emit_cast(Emitter& emit, Value input, mlir::Type to);

/// What a reduction starts from.
Value emit_identity(Emitter& emit, ir::ReduceKind kind, mlir::Type type);
Value emit_combine(Emitter& emit, ir::ReduceKind kind, Value a, Value b);
/// Halves a vector until one lane is left.
Value emit_combine_lanes(Emitter& emit, ir::ReduceKind kind, Value vector);

}  // namespace braze::codegen
