#pragma once

#include "codegen/body.h"
#include "passes/target.h"

namespace braze::codegen {

/// How a contraction's loops are divided among registers, tiles and tasks.
///
/// A tile spans rows of lhs and a panel of columns of rhs. Usually vectors run along the columns, and each
/// number of lhs is broadcast. In the dot form they run along a summed dim of both, and each column has its
/// own.
struct TilePlan {
  TilePlan(const Body& body, const passes::Target& target);

  /// The accumulators that one row needs for this many columns.
  int64_t vectors_for(int64_t count) const { return is_dot ? count : ir::ceil_div(count, width); }

  int64_t width;  ///< Lanes in a register.
  int64_t column_dim;
  int64_t lane_dim;
  int64_t row_dim = -1;
  bool is_dot;
  std::optional<ir::Terms> terms;
  int64_t columns;
  int64_t rows = 1;
  int64_t tall_tiles = 0;  ///< Unless it is zero, the later tiles have one row less.
  std::vector<ir::Guard> guards;

  ir::Shape sizes;
  ir::Shape
      steps;  ///< Like the sizes, but counting tiles along the rows and vectors along a summed lane dim.
  ir::Dims batched;  ///< Dims along which rhs changes.
  ir::Dims tiled;    ///< Dims along which only lhs changes, the row dim last.
  ir::Dims summed;   ///< From the outermost loop to the innermost.
  int64_t run_steps = 0;
  int64_t unroll = 1;

  /// Whether a task copies its rows of lhs, which lie side by side but far from their next terms.
  bool stages = false;
  /// Whether the sum is so short that the results cost more than it, and so are visited in their order in
  /// memory.
  bool sweeps = false;
  /// The panels that one tile of rows meets in a row. With several, the epilogue walks memory in longer
  /// pieces.
  int64_t panels_at_once = 1;
  int64_t prefetched = 0;  ///< The elements of rhs that each step fetches ahead.

  // A task is one block of tiles in one group of panels.
  ir::Size tiles = 1;
  ir::Size blocks = 1;
  ir::Size panels = 1;
  ir::Size groups = 1;
  int64_t most_tiles = 1;   ///< In a block.
  int64_t most_panels = 1;  ///< In a group.
  bool panels_outermost = false;

 private:
  bool is_guarded(int64_t dim) const;
  void choose_rows(const Body& body, const passes::Target& target);
  void order_sum(const Body& body, const passes::Target& target);
  void choose_staging(const Body& body);
  void choose_panels_at_once(const Body& body, const passes::Target& target);
  void choose_tasks(const Body& body, const passes::Target& target);
  void choose_prefetching(const Body& body);
};

}  // namespace braze::codegen
