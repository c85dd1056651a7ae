// Neighbouring threads take neighbouring elements, 16 bytes each where they can. Operands in another layout
// go through a tile in shared memory, so that they too are read in whole lines.
#include "codegen/cuda/block.h"

namespace braze::codegen::cuda {
namespace {

using ir::ceil_div;
using ir::Dims;
using ir::Shape;

constexpr int64_t kShortestTiledSide = 16;
constexpr size_t kMaxTiledLoads = 4;
// One more than a warp, so that a column lies in all banks.
constexpr int64_t kTileRow = kWarp + 1;

Phase in_a_row(const Body& body, const Shape& sizes, const Dims& dims, Grain grain) {
  const int64_t width = dims.empty() ? 1 : lanes_for(body, sizes, dims.back(), grain);
  Shape steps = sizes;
  if (width > 1) steps[dims.back()] /= width;
  return {ceil_div(ir::product(steps), kThreads), 0, [&body, steps, dims, width](const Block& block) {
            block.for_own_item(ir::product(steps), [&](Value item) {
              Position position(steps.size());
              block.emit.unflatten_into(position, item, dims, steps);
              if (width > 1) position[dims.back()] = block.emit.multiply(position[dims.back()], width);
              Frame::Known known;
              block.frame().perform(body.stores, position,
                                    width > 1 ? Lanes{dims.back(), width, width} : Lanes(), known);
            });
          }};
}

/// A block takes a square of the two dims. The loads are consecutive along `across`, and the stores along
/// `along`.
class Tiles {
 public:
  Tiles(const Body& body, Shape sizes, Dims dims, int64_t across)
      : body_(body),
        sizes_(std::move(sizes)),
        dims_(std::move(dims)),
        along_(dims_.back()),
        across_(across),
        steps_(sizes_) {
    for (const int64_t dim : {along_, across_}) steps_[dim] = ceil_div(sizes_[dim], kWarp);
    for (const Transfer& load : body.loads) {
      if (transposable_dim(load, sizes_, along_) != across_ || tiled_.size() == kMaxTiledLoads) continue;
      tiled_.emplace_back(&load, shared_bytes_);
      shared_bytes_ += kWarp * kTileRow * ir::bytes_of(ir::element_of(load.value));
    }
  }

  Phase phase() const { return {ir::product(steps_), shared_bytes_, *this}; }

  void operator()(const Block& block) const {
    Emitter& emit = block.emit;
    const Frame frame = block.frame();
    const auto cell = [&](const Transfer& load, int64_t start, Value row, Value column) {
      return block.shared(ir::element_of(load.value), start)
          .plus(emit, emit.add(emit.multiply(row, kTileRow), column));
    };
    sweep(block, along_, across_, [&](const Position& position, Value row, Value column) {
      Frame::Known known;
      for (const auto& [load, start] : tiled_)
        store_vector(emit, cell(*load, start, row, column), frame.compute(load->value, position, {}, known));
    });
    block.barrier();
    sweep(block, across_, along_, [&](const Position& position, Value slow, Value fast) {
      Frame::Known known;
      for (const auto& [load, start] : tiled_)
        known[load->value] = load_vector(emit, cell(*load, start, fast, slow), 1);
      frame.perform(body_.stores, position, {}, known);
    });
  }

 private:
  /// Visits the square's positions, with each warp along the `fast` dim. `visit` also gets both places in the
  /// square.
  void sweep(const Block& block, int64_t slow, int64_t fast,
             llvm::function_ref<void(const Position&, Value, Value)> visit) const {
    Emitter& emit = block.emit;
    Position corner(sizes_.size());
    emit.unflatten_into(corner, block.number, dims_, steps_);
    const Value lane = emit.remainder(block.thread, kWarp);
    emit.loop(emit.index(0), emit.index(kWarp), kThreads / kWarp, [&](Value first) {
      const Value line = emit.add(first, emit.divide(block.thread, kWarp));
      Position position = corner;
      position[slow] = emit.add(emit.multiply(corner[slow], kWarp), line);
      position[fast] = emit.add(emit.multiply(corner[fast], kWarp), lane);
      emit.when(emit.both(is_below(emit, position[slow], sizes_[slow]),
                          is_below(emit, position[fast], sizes_[fast])),
                [&] { visit(position, line, lane); });
    });
  }

  const Body& body_;
  Shape sizes_;
  Dims dims_;
  int64_t along_;
  int64_t across_;
  Shape steps_;
  std::vector<std::pair<const Transfer*, int64_t>> tiled_;  ///< With where each tile starts.
  int64_t shared_bytes_ = 0;
};

}  // namespace

KernelPlan plan_elementwise(const Body& body, Grain grain) {
  const Shape sizes = body.loop_sizes(Dims(body.domain.size()));
  const Dims dims = body.dims_by_stride(sizes);
  for (const Transfer& load : body.loads) {
    const int64_t across = dims.empty() ? -1 : transposable_dim(load, sizes, dims.back());
    if (across >= 0 && std::min(sizes[across].hint(), sizes[dims.back()].hint()) >= kShortestTiledSide)
      return {{Tiles(body, sizes, dims, across).phase()}};
  }
  return {{in_a_row(body, sizes, dims, grain)}};
}

}  // namespace braze::codegen::cuda
