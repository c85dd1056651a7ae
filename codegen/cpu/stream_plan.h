#pragma once

#include "codegen/body.h"
#include "passes/target.h"

namespace braze::codegen {

/// How the loops of a streamed sum of products are divided among registers, tiles and tasks.
///
/// A tile spans some rows of the first factor and some columns of the second, the weight. Vectors run the way
/// that the weight lies: along the sum, as dots, or along the columns. A task is a block of neighbouring
/// tiles.
struct StreamPlan {
  StreamPlan(const Body& body, const passes::Target& target);

  /// Whether fusion has left the kernel a streamed sum and nothing else.
  static bool applies_to(const Body& body);

  bool is_dot() const { return lane_dim != column_dim; }

  /// Of positions in the outer dims, of blocks along the columns, and of blocks along the rows.
  ir::Shape task_counts() const;

  Value row_factor;
  Value weight_factor;
  const Transfer* weight = nullptr;  ///< The load that most of the weight's bytes come from.
  std::optional<ir::Terms> terms;

  int64_t column_dim;
  int64_t lane_dim;
  int64_t row_dim = -1;
  /// Along this dim, a tile decodes several columns from each of its loads, as from the halves of a byte.
  int64_t part_dim = -1;
  int64_t parts = 1;
  ir::Dims outer;   ///< The other dims of the result.
  ir::Dims summed;  ///< From the outermost loop to the innermost.
  ir::Shape sizes;
  ir::Shape steps;  ///< Like the sizes, but counting vectors along a summed lane dim.

  int64_t width;         ///< Lanes in a register of sums.
  int64_t factor_width;  ///< Terms in a register of factors.
  int64_t rows = 1;
  int64_t vectors = 1;  ///< Registers of sums for each row and part.
  int64_t columns = 1;
  int64_t run_steps = 0;
  int64_t unroll = 1;

  ir::Size row_tiles;
  ir::Size column_tiles;
  int64_t block_tiles = 1;  ///< Along the columns.
  int64_t block_row_tiles = 1;

  /// How many elements of the weight lie between a load and what is prefetched with it; zero for nothing.
  ir::Size ahead;

 private:
  /// Takes the last outer dim that fits out of those, or else adds a dim of size 1.
  int64_t take_dim(llvm::function_ref<bool(int64_t)> fits);
  void choose_tile(const passes::Target& target);
  void choose_tasks(const passes::Target& target);
  void choose_prefetching();
};

}  // namespace braze::codegen
