#include "codegen/cpu/transpose.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Dialect/Utils/StaticValueUtils.h>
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

/// Moves the tile whose first element is (row, column). A null count of columns stands for a whole side.
void move_tile(Emitter& emit, int64_t side, const Side& from, const Side& to, const Values& corner,
               const Piece& rows, Value columns) {
  const auto mask = [&](Value count) { return count ? emit_mask(emit, {0, side, side, count}) : Value(); };
  const Value column_mask = mask(columns);
  Values vectors;
  for (int64_t i = 0; i < rows.length; ++i) {
    const Value row = emit.add(corner[0], rows.count ? emit.min(emit.add(rows.count, -1), i) : emit.index(i));
    vectors.push_back(load_vector(emit, from.at(emit, row, corner[1]), side, column_mask));
  }
  // Missing rows repeat the last one; their lanes are not stored.
  vectors.resize(side, vectors.back());
  transpose_registers(emit, vectors);
  const Value row_mask = mask(rows.count);
  for (int64_t i = 0; i < side; ++i) {
    const auto put = [&] {
      const Pointer target = to.at(emit, emit.add(corner[1], i), corner[0]);
      rows.count ? store_vector(emit, target, vectors[i], row_mask)
                 : store_first_lanes(emit, target, vectors[i], rows.length);
    };
    columns ? emit.when(emit.compare(arith::CmpIPredicate::sgt, columns, i), put) : put();
  }
}

/// Unless it is zero, `few_rows` is the height, and less than a side.
FuncOp define_function(mlir::ModuleOp module, llvm::StringRef name, mlir::TypeRange types, mlir::Type element,
                       int64_t side, int64_t few_rows) {
  Emitter emit(module, name, types);
  FuncOp function = emit.function();
  emit.make_internal();

  const Side from{{function.getArgument(0), element}, function.getArgument(1)};
  const Side to{{function.getArgument(2), element}, function.getArgument(3)};
  const Value rows = function.getArgument(4);
  const Value columns = function.getArgument(5);
  const auto fills_side = [&](Value count) { return emit.compare(arith::CmpIPredicate::sge, count, side); };
  const auto move_rows = [&](Value row, const Piece& piece) {
    emit.loop(emit.index(0), columns, side, [&](Value column) {
      const Value left = emit.subtract(columns, column);
      const auto move_part = [&] { move_tile(emit, side, from, to, {row, column}, piece, left); };
      if (piece.count) return move_part();
      emit.when(
          fills_side(left), [&] { move_tile(emit, side, from, to, {row, column}, piece, {}); }, move_part);
    });
  };
  if (few_rows > 0) {
    move_rows(emit.index(0), {few_rows});
    return function;
  }
  // The last tile overlaps the one before, and so needs no masked stores.
  const auto move_whole_rows = [&] {
    emit.loop(emit.index(0), rows, side,
              [&](Value row) { move_rows(emit.make<arith::MinSIOp>(row, emit.add(rows, -side)), {side}); });
  };
  emit.when(fills_side(rows), move_whole_rows, [&] { move_rows(emit.index(0), {side, rows}); });
  return function;
}

}  // namespace

void emit_transpose(Emitter& emit, int64_t vector_bytes, const Matrix& from, const Matrix& to, Value height,
                    Value width) {
  const Values operands = {
      from.start.address, emit.index(from.stride), to.start.address, emit.index(to.stride), height, width};
  const int64_t item_bytes = ir::bytes_of(from.start.element);
  // Blocks are cut to multiples of float32's lanes.
  const int64_t side = vector_bytes / std::max<int64_t>(item_bytes, 4);
  const int64_t known_rows = mlir::getConstantIntValue(height).value_or(0);
  const int64_t few_rows = known_rows < side ? known_rows : 0;
  const std::string name = "transpose_" + std::to_string(item_bytes) + "_" + std::to_string(few_rows);
  mlir::ModuleOp module = emit.module();
  auto function = module.lookupSymbol<FuncOp>(name);
  if (!function) {
    mlir::Type element = item_bytes == 4 ? emit.getF32Type() : emit.getF64Type();
    if (item_bytes == 2) element = emit.getI16Type();
    function = define_function(module, name, mlir::ValueRange(operands).getTypes(), element, side, few_rows);
  }
  emit.make<mlir::func::CallOp>(function, operands);
}

}  // namespace braze::codegen
