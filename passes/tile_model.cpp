#include "passes/tile_model.h"

#include <algorithm>
#include <limits>

namespace braze::passes {
namespace {

// Round figures that fit recent x86 and Arm cores.
constexpr double kCyclesPerFma = 0.5;
constexpr double kCyclesPerLoad = 0.65;
constexpr double kCyclesPerStreamedVector = 2.5;  // from the second-level cache
// Every panel fetches the rows again.
constexpr double kCyclesPerRowStream = 0.1;
constexpr double kFmaLatency = 4;
constexpr double kLoopCycles = 0.3;
constexpr int64_t kMaxRows = 16;
// Each row may need a register for its address.
constexpr int64_t kMaxSymbolicRows = 8;
constexpr int64_t kMaxVectors = 8;
// A short last tile doubles the code, so it has to gain something.
constexpr double kTailPenalty = 1.01;

double step_cycles(int64_t rows, int64_t vectors) {
  const auto height = static_cast<double>(rows);
  const auto width = static_cast<double>(vectors);
  return kLoopCycles + (height * kCyclesPerRowStream) +
         std::max({height * width * kCyclesPerFma, (height + width) * kCyclesPerLoad,
                   width * kCyclesPerStreamedVector, kFmaLatency});
}

double cycles_for_rows(ir::Size count, int64_t rows, int64_t vectors) {
  const int64_t row_count = count.hint();
  if (!count.is_constant())
    return static_cast<double>(row_count) / static_cast<double>(rows) * step_cycles(rows, vectors);
  if (const int64_t tall = count_tall_tiles(count, rows); tall > 0) {
    return ((static_cast<double>(tall) * step_cycles(rows, vectors)) +
            (static_cast<double>(ir::ceil_div(row_count, rows) - tall) * step_cycles(rows - 1, vectors))) *
           kTailPenalty;
  }
  const int64_t full_tiles = row_count / rows;
  const double cycles = static_cast<double>(full_tiles) * step_cycles(rows, vectors);
  return row_count % rows == 0 ? cycles : (cycles + step_cycles(row_count % rows, vectors)) * kTailPenalty;
}

constexpr Tiling kNoTiling{.cycles = std::numeric_limits<double>::infinity()};

}  // namespace

int64_t count_tall_tiles(ir::Size row_count, int64_t rows) {
  if (!row_count.is_constant() || row_count % rows == 0) return 0;
  return std::max<int64_t>(0, row_count.pinned() - (ir::ceil_div(row_count.pinned(), rows) * (rows - 1)));
}

Tiling choose_rows(const Target& target, ir::Size row_count, int64_t vectors) {
  // The loaded vectors and one broadcast need registers too.
  const int64_t fitting = (target.vector_registers - vectors - 1) / vectors;
  Tiling best = kNoTiling;
  for (int64_t rows = std::min(
           fitting, row_count.is_constant() ? std::min(row_count.hint(), kMaxRows) : kMaxSymbolicRows);
       rows > 0; --rows) {
    const double cycles = cycles_for_rows(row_count, rows, vectors);
    if (cycles < best.cycles) best = {rows, vectors, cycles};
  }
  return best;
}

Tiling choose_tiling(const Target& target, ir::Size row_count, int64_t vector_count, int64_t max_vectors,
                     int64_t wanted) {
  Tiling best = kNoTiling;
  for (int64_t vectors = std::min({vector_count, max_vectors, kMaxVectors}); vectors > 0; --vectors) {
    Tiling tiling = choose_rows(target, row_count, vectors);
    const int64_t full_panels = vector_count / vectors;
    tiling.cycles *= static_cast<double>(full_panels);
    if (const int64_t rest = vector_count % vectors; rest != 0) {
      tiling.cycles = (tiling.cycles + cycles_for_rows(row_count, tiling.rows, rest)) * kTailPenalty;
    }
    if (vectors == wanted && tiling.cycles < kNoTiling.cycles) return tiling;
    if (tiling.cycles < best.cycles) best = tiling;
  }
  return best;
}

}  // namespace braze::passes
