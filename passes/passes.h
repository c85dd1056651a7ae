#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

#include "ir/ops.h"
#include "passes/target.h"

namespace braze::passes {

using mlir::func::FuncOp;

void forward_writes(FuncOp function, const Target& target);
void remove_dead_writes(FuncOp function, const Target& target);
void simplify(FuncOp function, const Target& target);
void slice_to_uses(FuncOp function, const Target& target);
void fuse_attention(FuncOp function, const Target& target);
void stream_contractions(FuncOp function, const Target& target);
void pack_terms(FuncOp function, const Target& target);
void simplify_contractions(FuncOp function, const Target& target);
void legalize_views(FuncOp function, const Target& target);
void assign_layouts(FuncOp function, const Target& target);
void fuse(FuncOp function, const Target& target);
void prepare_weights(FuncOp function, const Target& target);
void form_bands(FuncOp function, const Target& target);
void lift_offsets(FuncOp function, const Target& target);
void plan_memory(FuncOp function, const Target& target);

// For GPUs alone.
void call_libraries(FuncOp function, const Target& target);
void share_copies(FuncOp function, const Target& target);
void write_in_place(FuncOp function, const Target& target);
void band_rows(FuncOp function, const Target& target);
void lower_checks(FuncOp function, const Target& target);
void finish_reductions(FuncOp function, const Target& target);
void join_launches(FuncOp function, const Target& target);
void branch_calls(FuncOp function, const Target& target);

/// Replaces it by a sum of products.
void expand_contraction(ir::ContractOp op);

/// The instruction that pack_terms() would find for its factors.
std::optional<ir::Terms> terms_in_tiles(ir::ContractOp op, const Target& target);

/// Whether legalize_views() would store this operand.
bool lacks_address(mlir::OpOperand& operand);

struct Pass {
  llvm::StringLiteral name;
  llvm::StringLiteral summary;
  void (*run)(FuncOp, const Target&);
  /// Whether it needs each value to have an address: all inputs are buffers, and the views are legalized.
  bool needs_addresses = false;
};

/// The passes in the order in which they run. Some run twice.
llvm::ArrayRef<Pass> pipeline();
llvm::ArrayRef<Pass> gpu_pipeline();
/// The end of the pipeline, from the first pass that heeds the knobs of contractions.
llvm::ArrayRef<Pass> placing_passes();

}  // namespace braze::passes
