#include "codegen/cpu/block_product.h"

#include <llvm/Support/FormatVariadic.h>

#include "codegen/cpu/multiply_add.h"
#include "codegen/scalar_rules.h"

namespace braze::codegen {
namespace {

constexpr int64_t kRows = BlockProduct::kTileRows;

/// Its parameters are the corners of the three blocks, the numbers of rows and terms, and any scales.
void define_tile(Emitter& emit, const BlockProduct& product, int64_t vectors, int64_t width) {
  const mlir::Type element = product.sums.start.element;
  const mlir::ValueRange parameters = emit.function().getArguments();
  const auto pointer = [&](size_t position) { return Pointer{parameters[position], element}; };
  const int64_t row_stride = product.transposes_left ? 1 : product.left.pitch;
  const int64_t term_stride = product.transposes_left ? product.left.pitch : 1;
  // Missing rows repeat the last one.
  Values rows;
  for (int64_t row = 0; row < kRows; ++row) rows.push_back(emit.min(emit.add(parameters[3], -1), row));

  const Values zeros(kRows * vectors, emit.number(mlir::VectorType::get({width}, element), 0));
  const Values tile = emit.fold(emit.index(0), parameters[4], zeros, [&](Value term, Values sums) {
    const Pointer right = pointer(1).plus(emit, emit.multiply(term, product.right.pitch));
    Values panel;
    for (int64_t vector = 0; vector < vectors; ++vector)
      panel.push_back(load_vector(emit, right.plus(emit, vector * width), width));
    for (int64_t row = 0; row < kRows; ++row) {
      const Pointer left = pointer(0).plus(emit, emit.multiply(rows[row], row_stride));
      const Value factor =
          emit.splat(load_scalar(emit, left.plus(emit, emit.multiply(term, term_stride))), width);
      for (int64_t vector = 0; vector < vectors; ++vector) {
        Value& sum = sums[(row * vectors) + vector];
        sum = multiply_add(emit, std::nullopt, factor, panel[vector], sum);
      }
    }
    return sums;
  });

  for (int64_t row = 0; row < kRows; ++row) {
    const Value scale = product.scales.address
                            ? emit.splat(load_scalar(emit, pointer(5).plus(emit, rows[row])), width)
                            : Value();
    for (int64_t vector = 0; vector < vectors; ++vector) {
      const Pointer place = pointer(2).plus(emit, (row * product.sums.pitch) + (vector * width));
      Value sum = tile[(row * vectors) + vector];
      if (product.adds) {
        const Value old = load_vector(emit, place, width);
        sum = scale ? multiply_add(emit, std::nullopt, old, scale, sum)
                    : emit_combine(emit, ir::ReduceKind::Sum, old, sum);
      }
      store_vector(emit, place, sum);
    }
  }
}

}  // namespace

void BlockProduct::emit_tile(Emitter& emit, Value row, Value row_end, Value column, int64_t vectors,
                             Value first_term, Value term_end) const {
  const Values corner = transposes_left ? Values{first_term, row} : Values{row, first_term};
  Values arguments = {left.at(emit, corner[0], corner[1]).address, right.at(emit, first_term, column).address,
                      sums.at(emit, row, column).address, emit.subtract(row_end, row),
                      emit.subtract(term_end, first_term)};
  if (scales.address) arguments.push_back(scales.plus(emit, row).address);
  const int64_t item_bytes = ir::bytes_of(sums.start.element);
  const std::string name =
      llvm::formatv("block_tile_{}_{}_{}_{}_{}_{}_{}_{}", item_bytes, vectors, left.pitch, right.pitch,
                    sums.pitch, transposes_left, adds, arguments.size());
  auto function = emit.module().lookupSymbol<mlir::func::FuncOp>(name);
  if (!function) {
    Emitter callee(emit.module(), name, mlir::ValueRange(arguments).getTypes());
    callee.make_internal();
    define_tile(callee, *this, vectors, emit.vector_bytes() / item_bytes);
    function = callee.function();
  }
  emit.make<mlir::func::CallOp>(function, arguments);
}

}  // namespace braze::codegen
