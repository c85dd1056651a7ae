#pragma once

#include "codegen/cpu/tile_plan.h"

namespace braze::codegen {

/// The elementwise ops that follow a contraction, for one tile of its results.
class Epilogue {
 public:
  /// The tile starts at `corner`, and its rows go up to `row_end`.
  Epilogue(const Frame& frame, const Body& body, const TilePlan& plan, Position corner, Value row_end)
      : frame_(frame),
        emit_(frame.emit()),
        body_(body),
        plan_(plan),
        corner_(std::move(corner)),
        row_end_(row_end) {}

  /// A tile touches a few cache lines in each of several rows, which the hardware cannot foresee.
  void prefetch_lines(int64_t columns) const;
  /// `sums` has the accumulators, row by row.
  void apply(const Pointer& sums, const Piece& piece) const;

 private:
  /// Calls `body(position, row within the tile)`.
  void for_each_row(llvm::function_ref<void(Position&, Value)> body) const;
  /// One vector that holds the sum over the lanes of each column's accumulator.
  Value gather_dots(const Pointer& accumulators, int64_t columns) const;

  const Frame& frame_;
  Emitter& emit_;
  const Body& body_;
  const TilePlan& plan_;
  Position corner_;
  Value row_end_;
};

}  // namespace braze::codegen
