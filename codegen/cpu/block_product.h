#pragma once

#include "codegen/memory.h"
#include "passes/target.h"

// Products of small matrices that a task keeps on its stack.
namespace braze::codegen {

/// Its rows hold whole vectors.
struct Block {
  Block(Emitter& emit, mlir::Type element, int64_t rows, int64_t row_length)
      : start(emit_scratch(emit, element, rows * row_length)), pitch(row_length) {}

  Pointer at(Emitter& emit, Value row, Value column) const {
    return start.plus(emit, emit.add(emit.multiply(row, pitch), column));
  }

  Pointer start;
  int64_t pitch;
};

/// sums = left * right. Blocks have room for whole tiles of rows.
struct BlockProduct {
  static constexpr int64_t kTileRows = 6;

  const Block& left;
  const Block& right;
  const Block& sums;
  bool transposes_left = false;
  bool adds = false;
  /// If it adds: a factor for each row of the old sums.
  Pointer scales;

  /// Computes one tile: the rows from `row` on that lie before `row_end`, `vectors` registers from `column`
  /// on.
  void emit_tile(Emitter& emit, Value row, Value row_end, Value column, int64_t vectors, Value first_term,
                 Value term_end) const;
};

}  // namespace braze::codegen
