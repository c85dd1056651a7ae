#pragma once

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/BuiltinOps.h>

#include "ir/index.h"

namespace braze::codegen {

using mlir::Value;
using Values = llvm::SmallVector<Value>;

/// The loop counter of each dim. A null or missing entry stands for zero.
using Position = llvm::SmallVector<Value>;

/// `element` in the shape of `model`, which is a scalar or a vector type.
mlir::Type shaped_like(mlir::Type model, mlir::Type element);

/// `length` things or, with a `count`, as many of them as that says.
struct Piece {
  int64_t length = 0;
  Value count;
};

/// Writes loops and arithmetic. Indices are i64, or vectors of it.
class Emitter : public mlir::ImplicitLocOpBuilder {
 public:
  /// Starts the body of a new function that returns nothing.
  Emitter(mlir::ModuleOp module, llvm::StringRef name, mlir::TypeRange parameters);

  /// Only other functions of the module call this one.
  void make_internal();

  /// The address of the symbols' values. Null in a function that needs none.
  Value symbols() const { return symbols_; }
  void set_symbols(Value address) { symbols_ = address; }

  /// The widest vector that a function of a library may be given.
  int64_t vector_bytes() const { return vector_bytes_; }
  void set_vector_bytes(int64_t bytes) { vector_bytes_ = bytes; }

  /// Whether functions of the C library are those of NVIDIA's libdevice.
  bool calls_libdevice() const { return calls_libdevice_; }
  void use_libdevice() { calls_libdevice_ = true; }

  // A loop's body has no parent while it is being written, so these cannot be found by walking up.
  mlir::ModuleOp module() const { return module_; }
  mlir::func::FuncOp function() const { return function_; }

  template <typename Op, typename... Arguments>
  Op make(Arguments&&... arguments) {
    return Op::create(*this, std::forward<Arguments>(arguments)...);
  }

  /// The scalar `value` in every lane of `type`.
  Value constant(mlir::Type type, mlir::TypedAttr value);
  Value number(mlir::Type type, double value);
  /// A symbolic size is computed once, at the start of the function.
  Value index(ir::Size size);
  /// 0, 1, ..., width - 1.
  Value lane_numbers(int64_t width);
  /// A vector passes through.
  Value splat(Value value, int64_t width);

  Value add(Value a, Value b);
  Value add(Value a, ir::Size b) { return b == 0 ? a : add(a, index(b)); }
  Value subtract(Value a, Value b) { return make<mlir::arith::SubIOp>(a, b); }
  Value multiply(Value a, ir::Size b);
  /// `a` is not negative.
  Value divide(Value a, ir::Size b);
  Value remainder(Value a, ir::Size b);
  Value min(Value a, ir::Size b) { return make<mlir::arith::MinSIOp>(a, index(b)); }
  Value compare(mlir::arith::CmpIPredicate predicate, Value a, ir::Size b);
  Value equals(Value a, ir::Size b) { return compare(mlir::arith::CmpIPredicate::eq, a, b); }
  /// A null condition is true.
  Value both(Value a, Value b);

  Value evaluate(const ir::Index& index, const Position& position);
  /// Splits a count into one counter for each size; the last runs fastest.
  Values unflatten(Value count, ir::Sizes sizes);
  /// The same, into the given dims of a position.
  void unflatten_into(Position& position, Value count, ir::Ints dims, ir::Sizes sizes_by_dim);

  Values fold(Value begin, Value end, const Values& initial,
              llvm::function_ref<Values(Value, const Values&)> body);
  void loop(Value begin, Value end, int64_t step, llvm::function_ref<void(Value)> body);
  Values choose(Value condition, llvm::function_ref<Values()> then, llvm::function_ref<Values()> otherwise);
  void when(Value condition, llvm::function_ref<void()> then, llvm::function_ref<void()> otherwise = {});

  /// The piece at `start`, of `size` things cut into pieces of `piece`. Emits `body` with its length, once
  /// for a whole piece and once for a short last one.
  Values choose_piece(Value start, ir::Size size, int64_t piece,
                      llvm::function_ref<Values(const Piece&)> body);
  void for_piece(Value start, ir::Size size, int64_t piece, llvm::function_ref<void(const Piece&)> body);

 private:
  Value evaluate(const ir::Linear& form, const Position& position);
  Value index_like(Value model, ir::Size size);
  Value compute(const ir::Size::Parts& parts);
  /// Rounds down.
  Value divide_signed(Value a, ir::Size b);
  void match_widths(Value& a, Value& b);

  int64_t vector_bytes_ = 16;
  bool calls_libdevice_ = false;
  mlir::ModuleOp module_;
  mlir::func::FuncOp function_;
  Value symbols_;
  llvm::DenseMap<int64_t, Value> sizes_;
  Value last_size_;
};

}  // namespace braze::codegen
