#pragma once

#include "frontend/lowering/op.h"

namespace braze::internal {

/// Replaces `dim` of a tensor of this shape by all dims of `index`.
ir::Indexing selecting(const Shape& shape, int64_t dim, Value index);

/// Each position of `index` gives the coordinate along `dim`, and has the others itself.
ir::Indexing pointing(int64_t dim, Value index);

}  // namespace braze::internal
