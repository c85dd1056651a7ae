#pragma once

#include "ir/ops.h"

// Index maps as MLIR stores them.
namespace braze::ir {

struct Affine {
  mlir::AffineMap map;
  mlir::DenseI64ArrayAttr symbols;  ///< The size that each symbol of the map stands for. Null if it has none.
};

/// Null if the map nests divisions or multiplies dims.
std::optional<IndexMap> from_affine(const Affine& affine);
Affine to_affine(mlir::MLIRContext* context, size_t rank, const IndexMap& map);

}  // namespace braze::ir
