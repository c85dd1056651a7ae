#pragma once

#include "ir/size.h"
#include "passes/target.h"

// Estimates the speed of register tiles. A tile holds `rows` by `vectors` accumulators; each step of its
// sum loads the vectors, broadcasts one number for each row, and multiplies every pair.
namespace braze::passes {

/// About as many queries or keys make a block of attention.
inline constexpr int64_t kAttentionBlock = 112;

struct Tiling {
  int64_t rows = 1;
  int64_t vectors = 1;
  double cycles = 0;  ///< For one step of the sum over all tiles.
};

/// Where the count of rows is symbolic, the last tile has a height that is a multiple of this, or `rows`.
inline int64_t height_step(int64_t rows) { return ir::ceil_div(rows, 3); }

/// A very low last tile would wait for its own sums. If the others can lend it rows, so that the lowest lack
/// just one: how many keep their height. Otherwise zero.
int64_t count_tall_tiles(ir::Size row_count, int64_t rows);

/// The best tile height for covering `row_count` rows.
Tiling choose_rows(const Target& target, ir::Size row_count, int64_t vectors);

/// The best tile for covering `row_count` rows of `vector_count` vectors. It has the `wanted` width, unless
/// that is zero or does not fit.
Tiling choose_tiling(const Target& target, ir::Size row_count, int64_t vector_count, int64_t max_vectors,
                     int64_t wanted = 0);

}  // namespace braze::passes
