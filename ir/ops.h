#pragma once

#include <mlir/Bytecode/BytecodeOpInterface.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/BuiltinTypes.h>
#include <mlir/IR/Dialect.h>
#include <mlir/IR/OpImplementation.h>
#include <mlir/Interfaces/SideEffectInterfaces.h>

#include "ir/index.h"

namespace braze::ir {

inline llvm::ArrayRef<Size> as_sizes(llvm::ArrayRef<int64_t> words) {
  return {reinterpret_cast<const Size*>(words.data()), words.size()};
}
inline llvm::ArrayRef<int64_t> as_words(llvm::ArrayRef<Size> sizes) {
  return {reinterpret_cast<const int64_t*>(sizes.data()), sizes.size()};
}
inline mlir::IntegerAttr to_attribute(mlir::Builder builder, Size size) {
  return builder.getI64IntegerAttr(size.word());
}
inline mlir::DenseI64ArrayAttr to_attribute(mlir::Builder builder, llvm::ArrayRef<Size> sizes) {
  return builder.getDenseI64ArrayAttr(as_words(sizes));
}

}  // namespace braze::ir

#include "ir/dialect_decls.inc"
#include "ir/enum_decls.inc"
#define GET_OP_CLASSES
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
/// On a kernel: the thread that has stored a result of the reduction before it runs it for that position.
inline constexpr llvm::StringLiteral kFinishesAttribute = "braze.finishes";
/// On a library's call: it goes into a second branch of the GPU's graph.
inline constexpr llvm::StringLiteral kBesideAttribute = "braze.beside";
/// On a contraction: its factors may not be rounded to TF32.
inline constexpr llvm::StringLiteral kExactAttribute = "braze.exact";

inline mlir::RankedTensorType tensor_type(llvm::ArrayRef<Size> shape, mlir::Type element) {
  return mlir::RankedTensorType::get(as_words(shape), element);
}
inline llvm::ArrayRef<Size> shape_of(mlir::Value value) {
  return as_sizes(llvm::cast<mlir::ShapedType>(value.getType()).getShape());
}
inline int64_t rank_of(mlir::Value value) { return std::ssize(shape_of(value)); }
inline Size size_of(mlir::Value value) { return product(shape_of(value)); }
inline mlir::Type element_of(mlir::Value value) {
  return llvm::cast<mlir::ShapedType>(value.getType()).getElementType();
}
/// A boolean takes a byte.
inline int64_t bytes_of(mlir::Type element) { return ceil_div(element.getIntOrFloatBitWidth(), 8); }

/// Whether the map goes from the bits of a 16-bit float to f32, or back.
inline bool widens(MapKind kind) { return kind == MapKind::From_BF16 || kind == MapKind::From_F16; }
inline bool narrows(MapKind kind) { return kind == MapKind::To_BF16 || kind == MapKind::To_F16; }

/// Whether it takes about as long as a load.
inline bool is_cheap(MapKind kind) { return kind != MapKind::Div && kind < MapKind::Philox; }

inline int64_t terms_in_word(Terms terms) { return terms <= Terms::I16_Pairs ? 2 : 4; }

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

/// The number that Graph::set_origin() has given the op, or the first of those that it was fused from.
inline std::optional<size_t> origin_number(mlir::Operation* op) {
  const auto place = op->getLoc()->findInstanceOf<mlir::FileLineColLoc>();
  return place ? std::optional<size_t>(place.getLine()) : std::nullopt;
}

/// Of a buffer that has been placed.
inline Size offset_of(AllocOp alloc) { return alloc.getOffset().value_or(0); }
inline Size allocated_bytes(AllocOp alloc) {
  return alloc.getPerThread().value_or(size_of(alloc)) * bytes_of(element_of(alloc));
}

/// An offset followed by strides.
inline Linear to_linear(llvm::ArrayRef<Size> placement) {
  return {placement.front(), placement.drop_front().vec()};
}

mlir::TypedAttr number_attribute(mlir::Type type, double value);
inline bool is_number(mlir::Value value, double number) {
  auto constant = value.getDefiningOp<ConstantOp>();
  return constant && constant.getValue() == number_attribute(element_of(value), number);
}

/// A view without padding.
mlir::Value create_view(mlir::OpBuilder& builder, mlir::Value source, llvm::ArrayRef<Size> shape,
                        const IndexMap& map);
mlir::Value create_constant(mlir::OpBuilder& builder, mlir::Location location, llvm::ArrayRef<Size> shape,
                            mlir::TypedAttr value);
mlir::Value create_iota(mlir::OpBuilder& builder, mlir::Location location, mlir::Type type,
                        const Index& index);
/// Any map but a cast, whose result type the operands do not tell.
mlir::Value create_map(mlir::OpBuilder& builder, mlir::Location location, MapKind kind,
                       mlir::ValueRange inputs);
mlir::Value create_reduce(mlir::OpBuilder& builder, mlir::Location location, ReduceKind kind,
                          mlir::Value input, llvm::ArrayRef<int64_t> axes);
mlir::Value create_alloc(mlir::OpBuilder& builder, mlir::Location location, mlir::Type element, Size size);

/// A kernel with an empty body.
KernelOp create_kernel(mlir::OpBuilder& builder, mlir::Location location, mlir::ValueRange buffers);

/// The map of a verified view or iota.
IndexMap map_of(ViewOp view);
Index index_of(IotaOp iota);

/// Whether any size that the op or its body mentions is symbolic.
bool has_symbols(mlir::Operation* op);

}  // namespace braze::ir
