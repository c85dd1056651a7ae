#pragma once

#include "ir/access.h"
#include "passes/target.h"

namespace braze::passes {

/// The loops of a convolution of stride one, or of a gradient of one, by their role.
struct ConvolutionLoops {
  /// A loop that the convolution lacks is -1.
  struct Axis {
    int64_t pixel = -1;
    int64_t tap = -1;
    ir::Size pixels = 1;
    int64_t taps = 1;
    /// The part of the padded input that is no padding.
    ir::Size first;
    ir::Size end = 1;

    ir::Size padded() const { return pixels + taps - 1; }
  };

  int64_t image = 0;
  int64_t output = 0;
  int64_t channel = 0;
  ir::Size images;
  int64_t outputs = 0;
  int64_t channels = 0;
  std::array<Axis, 2> axes;   ///< The second has several taps.
  bool flipped = false;       ///< In an input's gradient, the taps run backwards.
  bool gives_filter = false;  ///< Whether it is the weights' gradient, whose rhs is that of the output.
};

/// One way to run it by Winograd's algorithm.
struct WinogradPlan {
  ConvolutionLoops loops;
  /// Of the output. Along a first axis with tiles of 1, the matmuls sum over the taps.
  std::array<int64_t, 2> tile{};
  bool skips_padding = false;  ///< Whether those matmuls do.
  bool has_images_in_lanes = false;
  /// The tiles down and across, and the images: all of them, and those that a thread takes at a time.
  ir::Shape tiles;
  ir::Shape block;
  int64_t columns = 0;  ///< Of the matmuls' register tiles.
  double cycles = HUGE_VAL;

  int64_t summed_taps() const { return tile[0] == 1 ? loops.axes[0].taps : 1; }
  /// The outputs that lie side by side in the packed factor.
  int64_t panel_width() const { return has_images_in_lanes ? loops.outputs : columns; }
  ir::Shape block_counts() const { return {tiles[0] / block[0], tiles[1] / block[1], tiles[2] / block[2]}; }
  bool has_blocks() const { return block != tiles; }
};

/// Nothing if the algorithm does not apply or does not pay. With `keeps_ties`, equal windows of a forward
/// pass in training must give equal results, which they would not at different places of a tile.
std::optional<WinogradPlan> plan_winograd(ir::ContractOp op, const Target& target, bool keeps_ties);

}  // namespace braze::passes
