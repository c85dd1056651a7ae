#pragma once

#include <mlir/Bytecode/BytecodeOpInterface.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/BuiltinTypes.h>
#include <mlir/IR/Dialect.h>
#include <mlir/IR/OpImplementation.h>
#include <mlir/Interfaces/SideEffectInterfaces.h>

#include "ir/dialect_decls.inc"
#include "ir/enum_decls.inc"
#define GET_OP_CLASSES
#include "ir/index.h"
#include "ir/op_decls.inc"

namespace braze::ir {

/// On a function argument: nobody looks at the buffer after the program.
inline constexpr llvm::StringLiteral kScratchAttribute = "braze.scratch";
/// On a function argument: the program only reads it, and it seldom changes between calls.
inline constexpr llvm::StringLiteral kSteadyAttribute = "braze.steady";
/// On a contraction whose operands are still plain views of a convolution's tensors: its ConvolutionResult,
/// the number of groups, and then the stride, padding and dilation of each dim.
inline constexpr llvm::StringLiteral kConvolutionAttribute = "braze.convolution";
/// On a call that a GPU's library performs, and that cannot fail: its encoded description.
inline constexpr llvm::StringLiteral kSettingsAttribute = "braze.settings";
/// On a kernel: it shares a GPU's launch with the one before it, and so runs at the same time.
inline constexpr llvm::StringLiteral kJoinsAttribute = "braze.joins";

inline llvm::ArrayRef<int64_t> shape_of(mlir::Value value) {
  return llvm::cast<mlir::ShapedType>(value.getType()).getShape();
}
inline int64_t rank_of(mlir::Value value) { return std::ssize(shape_of(value)); }
inline int64_t size_of(mlir::Value value) { return product(shape_of(value)); }
inline mlir::Type element_of(mlir::Value value) {
  return llvm::cast<mlir::ShapedType>(value.getType()).getElementType();
}
/// A boolean takes a byte.
inline int64_t bytes_of(mlir::Type element) { return ceil_div(element.getIntOrFloatBitWidth(), 8); }

/// Whether the map goes from the bits of a 16-bit float to f32, or back.
inline bool widens(MapKind kind) { return kind == MapKind::From_BF16 || kind == MapKind::From_F16; }
inline bool narrows(MapKind kind) { return kind == MapKind::To_BF16 || kind == MapKind::To_F16; }

/// Whether a map of this kind is defined on elements of `type`.
bool accepts(MapKind kind, mlir::Type type);

/// Whether a call or a kernel may change the buffer that is its operand at `position`.
bool may_write(mlir::Operation* op, int64_t position);

/// Whether the op is a kernel in the same band as the op before it.
bool continues_band(mlir::Operation* op);
/// The same, or in the same launch.
bool continues_step(mlir::Operation* op);
/// The op, and those after it in its band or its launch.
llvm::SmallVector<mlir::Operation*> step_from(mlir::Operation* op);

inline int64_t allocated_bytes(AllocOp alloc) {
  return static_cast<int64_t>(alloc.getPerThread().value_or(size_of(alloc))) * bytes_of(element_of(alloc));
}

/// An offset followed by strides.
inline Linear to_linear(llvm::ArrayRef<int64_t> placement) {
  return {placement.front(), placement.drop_front().vec()};
}

mlir::TypedAttr number_attribute(mlir::Type type, double value);

/// A view without padding.
mlir::Value create_view(mlir::OpBuilder& builder, mlir::Value source, llvm::ArrayRef<int64_t> shape,
                        const IndexMap& map);
mlir::Value create_constant(mlir::OpBuilder& builder, mlir::Location location, llvm::ArrayRef<int64_t> shape,
                            mlir::TypedAttr value);
/// Any map but a cast, whose result type the operands do not tell.
mlir::Value create_map(mlir::OpBuilder& builder, mlir::Location location, MapKind kind,
                       mlir::ValueRange inputs);
mlir::Value create_reduce(mlir::OpBuilder& builder, mlir::Location location, ReduceKind kind,
                          mlir::Value input, llvm::ArrayRef<int64_t> axes);
mlir::Value create_alloc(mlir::OpBuilder& builder, mlir::Location location, mlir::Type element, int64_t size);

/// A kernel with an empty body.
KernelOp create_kernel(mlir::OpBuilder& builder, mlir::Location location, mlir::ValueRange buffers);

/// Null if the map nests divisions or multiplies dims.
std::optional<IndexMap> from_affine(mlir::AffineMap map);
mlir::AffineMap to_affine(mlir::MLIRContext* context, size_t rank, const IndexMap& map);

/// The map of a verified view or iota.
inline IndexMap map_of(ViewOp view) { return from_affine(view.getMap()).value_or(IndexMap()); }
inline Index index_of(IotaOp iota) { return from_affine(iota.getMap()).value_or(IndexMap(1)).front(); }

}  // namespace braze::ir
