#pragma once

#include "codegen/cpu/blocked_loops.h"
#include "codegen/cpu/tile_plan.h"

namespace braze::codegen {

/// Where one register tile finds its operands, and which run of its sum it adds to `sums`.
struct TileWork {
  Pointer lhs;  ///< The buffer, or the tile's rows if they are staged.
  Pointer rhs;
  Pointer sums;
  Pointer upcoming;  ///< Memory to prefetch along the way.
  Value run;
  Position position;
};

/// Of the rows, at least `sure_rows` exist; the missing ones repeat the last.
struct TileShape {
  Piece rows;
  int64_t sure_rows = 0;
  Piece columns;
};

/// The loops of a contraction's sum.
class TileLoops {
 public:
  TileLoops(const Body& body, const TilePlan& plan)
      : body_(body), plan_(plan), sum_(plan.summed, plan.steps, plan.run_steps, plan.unroll) {}

  ir::Size runs() const { return sum_.runs(); }

  /// Calls `step` for the terms of a run that are no padding, with their number and the carried values.
  Values walk(Emitter& emit, Value run, Position& position, Values carried,
              llvm::function_ref<Values(Value number, const Values&)> step) const;

  void emit_tile(Emitter& emit, const TileWork& work, const TileShape& shape) const;

 private:
  void emit_inline(Emitter& emit, TileWork work, const TileShape& shape) const;

  const Body& body_;
  const TilePlan& plan_;
  BlockedLoops sum_;
};

}  // namespace braze::codegen
