#include "codegen/cpu/transpose.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

namespace braze::codegen {
namespace {

namespace arith = mlir::arith;
using mlir::func::FuncOp;

/// Each round swaps one bit of the row number with the same bit of the lane number.
void transpose_registers(Emitter& emit, Values& rows) {
  const int64_t side = std::ssize(rows);
  for (int64_t bit = 1; bit < side; bit *= 2) {
    ir::Dims low;
    ir::Dims high;
    for (int64_t lane = 0; lane < side; ++lane) {
      low.push_back((lane & bit) == 0 ? lane : side + lane - bit);
      high.push_back(low.back() + bit);
    }
    for (int64_t row = 0; row < side; ++row) {
      if ((row & bit) != 0) continue;
      const Value a = rows[row];
      const Value b = rows[row + bit];
      rows[row] = emit.make<mlir::vector::ShuffleOp>(a, b, low);
      rows[row + bit] = emit.make<mlir::vector::ShuffleOp>(a, b, high);
    }
  }
}

struct Side {
  Pointer start;
  Value stride;

  Pointer at(Emitter& emit, Value row, Value column) const {
    return start.plus(emit, emit.add(emit.make<arith::MulIOp>(row, stride), column));
  }
};

/// Moves the tile whose first element is (row, column). A partial tile has only the rows and columns left.
void move_tile(Emitter& emit, int64_t side, const Side& from, const Side& to, const Values& corner,
               const Values& left) {
  const auto mask = [&](Value count) {
    return emit.make<arith::CmpIOp>(arith::CmpIPredicate::slt, emit.lane_numbers(side),
                                    emit.splat(count, side));
  };
  const bool partial = !left.empty();
  const Value column_mask = partial ? mask(left[1]) : Value();
  const Value last_row = partial ? emit.add(left[0], -1) : Value();
  Values vectors;
  for (int64_t i = 0; i < side; ++i) {
    // Missing rows repeat the last one; their lanes are not stored.
    const Value row = emit.add(corner[0], partial ? emit.min(last_row, i) : emit.index(i));
    vectors.push_back(load_vector(emit, from.at(emit, row, corner[1]), side, column_mask));
  }
  transpose_registers(emit, vectors);
  const Value row_mask = partial ? mask(left[0]) : Value();
  for (int64_t i = 0; i < side; ++i) {
    const auto put = [&] {
      store_vector(emit, to.at(emit, emit.add(corner[1], i), corner[0]), vectors[i], row_mask);
    };
    partial ? emit.when(emit.compare(arith::CmpIPredicate::sgt, left[1], i), put) : put();
  }
}

FuncOp define_function(mlir::ModuleOp module, llvm::StringRef name, mlir::TypeRange types, mlir::Type element,
                       int64_t side) {
  Emitter emit(module, name, types);
  FuncOp function = emit.function();
  emit.make_internal();

  const Side from{{function.getArgument(0), element}, function.getArgument(1)};
  const Side to{{function.getArgument(2), element}, function.getArgument(3)};
  const Value rows = function.getArgument(4);
  const Value columns = function.getArgument(5);
  emit.loop(emit.index(0), rows, side, [&](Value row) {
    emit.loop(emit.index(0), columns, side, [&](Value column) {
      const Values left = {emit.subtract(rows, row), emit.subtract(columns, column)};
      const Value whole =
          emit.compare(arith::CmpIPredicate::sge, emit.make<arith::MinSIOp>(left[0], left[1]), side);
      emit.when(
          whole, [&] { move_tile(emit, side, from, to, {row, column}, {}); },
          [&] { move_tile(emit, side, from, to, {row, column}, left); });
    });
  });

  return function;
}

}  // namespace

void emit_transpose(Emitter& emit, int64_t vector_bytes, const Matrix& from, const Matrix& to, Value height,
                    Value width) {
  const Values operands = {
      from.start.address, emit.index(from.stride), to.start.address, emit.index(to.stride), height, width};
  const int64_t item_bytes = ir::bytes_of(from.start.element);
  const std::string name = "transpose_" + std::to_string(item_bytes);
  mlir::ModuleOp module = emit.module();
  auto function = module.lookupSymbol<FuncOp>(name);
  if (!function) {
    mlir::Type element = item_bytes == 4 ? emit.getF32Type() : emit.getF64Type();
    if (item_bytes == 2) element = emit.getI16Type();
    // Blocks are cut to multiples of float32's lanes.
    const int64_t side = vector_bytes / std::max<int64_t>(item_bytes, 4);
    function = define_function(module, name, mlir::ValueRange(operands).getTypes(), element, side);
  }
  emit.make<mlir::func::CallOp>(function, operands);
}

}  // namespace braze::codegen
