#include "codegen/cpu/multiply_add.h"

#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Dialect/Math/IR/Math.h>

namespace braze::codegen {

Value multiply_add(Emitter& emit, std::optional<ir::Terms> terms, Value a, Value b, Value sums) {
  if (!terms) {
    return ir::element_of(sums).isInteger() ? emit.add(sums, emit.make<mlir::arith::MulIOp>(a, b))
                                            : Value(emit.make<mlir::math::FmaOp>(a, b, sums));
  }
  const int64_t lanes = ir::size_of(sums).pinned();
  const auto as = [&](mlir::Type term, Value words) -> Value {
    return emit.make<mlir::LLVM::BitcastOp>(mlir::VectorType::get({lanes * terms_in_word(*terms)}, term),
                                            words);
  };
  const auto call = [&](llvm::StringRef name, const Values& operands) -> Value {
    return emit.make<mlir::LLVM::CallIntrinsicOp>(sums.getType(), emit.getStringAttr(name), operands)
        .getResult(0);
  };
  if (terms == ir::Terms::BF16_Pairs)
    return call("llvm.x86.avx512bf16.dpbf16ps.512",
                {sums, as(emit.getBF16Type(), a), as(emit.getBF16Type(), b)});
  if (terms == ir::Terms::I16_Pairs) {
    // With VNNI, LLVM makes one instruction of the two.
    return emit.add(sums, call(lanes == 16 ? "llvm.x86.avx512.pmaddw.d.512" : "llvm.x86.avx2.pmadd.wd",
                               {as(emit.getI16Type(), a), as(emit.getI16Type(), b)}));
  }
  if (terms == ir::Terms::I8_U8_Quads) std::swap(a, b);
  return call("llvm.x86.avx512.vpdpbusd.512", {sums, as(emit.getI8Type(), a), as(emit.getI8Type(), b)});
}

}  // namespace braze::codegen
