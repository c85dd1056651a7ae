#pragma once

#include "ir/access.h"
#include "runtime/cuda/program.h"

namespace braze::passes {

/// Each replaces the contraction by a call, or returns false and changes nothing.
bool call_matmul(ir::ContractOp op);
bool call_convolution(ir::ContractOp op);

/// The two operands of a contraction, as the libraries take them.
struct Factors {
  /// If both are widened 16-bit floats of one kind, they become their bits.
  Factors(mlir::Value lhs, mlir::Value rhs);

  std::array<mlir::Value, 2> values;
  runtime::cuda::Real type;
  std::optional<ir::MapKind> widening;
};

/// The read behind the views, if its buffer still holds the same at `user`.
ir::ReadOp lasting_read(mlir::Value value, mlir::Operation* user);

/// The settings are the words of sizes.
void create_library_call(mlir::OpBuilder& builder, mlir::Location location, llvm::StringRef callee,
                         mlir::ValueRange buffers, int64_t written, llvm::ArrayRef<int64_t> settings);

/// On an argument whose address may be no multiple of the widest access.
inline constexpr llvm::StringLiteral kMisalignedAttribute = "braze.misaligned";

/// The libraries count in 32 bits.
inline bool fit_libraries(llvm::ArrayRef<ir::Size> counts) {
  return llvm::all_of(counts, [](ir::Size count) { return count <= INT32_MAX; });
}

}  // namespace braze::passes
