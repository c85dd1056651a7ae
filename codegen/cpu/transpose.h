#pragma once

#include "codegen/memory.h"

namespace braze::codegen {

/// Rows of consecutive elements, `stride` elements apart.
struct Matrix {
  Pointer start;
  ir::Size stride;
};

/// Copies the transpose of `from`, which is `height` by `width`, to `to`, by shuffling square tiles in
/// registers. The code is shared by the kernels of a module. It is quicker for a few rows if `height` is a
/// constant.
void emit_transpose(Emitter& emit, int64_t vector_bytes, const Matrix& from, const Matrix& to, Value height,
                    Value width);

}  // namespace braze::codegen
