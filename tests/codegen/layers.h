#pragma once

#include "ir/builder.h"

// Each adds a layer to a graph, with arguments of its own for its inputs and then its result.
namespace braze::codegen {

/// With an epilogue whose constants would like the registers.
void add_matmul(ir::Graph& graph, int64_t m, int64_t n, int64_t k, bool transposed);
void add_convolution(ir::Graph& graph, int64_t images, int64_t channels, int64_t side, int64_t taps);

}  // namespace braze::codegen
