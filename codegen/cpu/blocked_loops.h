#pragma once

#include "codegen/emitter.h"

namespace braze::codegen {

/// The loops of a sum, cut into runs of a bounded number of steps. Each run is summed from zero, which bounds
/// both the rounding error and the data in use. The cuts depend on the sizes alone. A symbolic loop inside
/// the one that is cut runs whole, however long.
class BlockedLoops {
 public:
  /// `dims` go from outermost to innermost, and index `sizes`. The innermost loop is unrolled `unroll` times,
  /// if that divides its length in every run.
  BlockedLoops(ir::Dims dims, ir::Shape sizes, int64_t max_steps, int64_t unroll = 1);

  ir::Size runs() const { return runs_; }

  /// Continues with the loops inside and returns what they carry.
  using Continue = llvm::function_ref<Values(const Values&)>;
  /// Called on entry with the number of dims set so far, and again inside each loop. It may skip what is
  /// inside.
  using Wrapper = llvm::function_ref<Values(size_t depth, const Values&, Continue)>;

  /// Where one run starts and ends in the dim that is cut.
  std::pair<Value, Value> bounds_of(Emitter& emit, Value run) const;

  /// `position` with the counters at the first step of a run.
  Position start_of(Emitter& emit, Value run, Position position) const;

  /// Emits one run. `body` finds the counters in `position`.
  Values emit_run(Emitter& emit, Value run, Position& position, const Values& initial, Continue body,
                  Wrapper wrapper = {}) const;

 private:
  ir::Dims dims_;
  ir::Shape sizes_;
  size_t cut_ = 0;  ///< The dims before this one are fixed in a run; this one is cut into pieces.
  ir::Size pieces_ = 1;
  ir::Size piece_length_;  ///< Of all but the last. Zero if the pieces are cut evenly.
  ir::Size runs_ = 1;
  int64_t unroll_ = 1;
};

}  // namespace braze::codegen
