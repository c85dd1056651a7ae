// Matmul and the three convolutions. A register tile spans rows of lhs and a panel of rhs's lanes. A task
// takes a block of tiles through the sum one run at a time, so that the run's part of the panel stays in
// cache, and applies the fused elementwise ops to each tile as it is finished.
#include <mlir/Dialect/Math/IR/Math.h>

#include "codegen/cpu/blocked_loops.h"
#include "codegen/cpu/kernel.h"
#include "passes/tile_model.h"

namespace braze::codegen {
namespace {

using ir::ceil_div;
using ir::Shape;

int64_t knob(const char* name, int64_t fallback) {
  const char* text = std::getenv(name);
  return text ? std::atoll(text) : fallback;
}

const int64_t kRunBytes = knob("RUN_KB", 128) * 1024;
const int64_t kMaxRunSteps = 1024;
const int64_t kBlockRows = knob("BLOCK_ROWS", 128);
constexpr int64_t kTasksPerThread = 4;

class ContractionKernel {
 public:
  explicit ContractionKernel(KernelWriter& writer)
      : writer_(writer),
        body_(writer.body()),
        op_(body_.contraction),
        lhs_(body_.factors[0]),
        rhs_(body_.factors[1]),
        element_(ir::element_of(op_)),
        width_(writer.target().vector_bytes / ir::bytes_of(element_)),
        lane_(op_.getChannels()[0]),
        columns_(op_.getColumnsAttr().getInt()),
        vectors_(ceil_div(columns_, width_)) {
    Shape kinds(body_.domain.size(), 1);
    std::fill_n(kinds.begin(), ir::rank_of(op_), 0);
    kinds[lane_] = 2;
    sizes_ = body_.loop_sizes(kinds);
    choose_rows();
    order_sum();
    choose_tasks();
  }

  void write() {
    const int64_t step_bytes = vectors_ * writer_.target().vector_bytes;
    const BlockedLoops sum(summed_, sizes_, std::min(kMaxRunSteps, kRunBytes / step_bytes));
    const int64_t batches = ir::product(ir::select(sizes_, batched_));
    writer_.add_phase(
        batches * blocks_ * panels_, body_.is_worth_threads(), [&](const Frame& frame, Value task) {
          Emitter& emit = frame.emit();
          const Values counters = emit.unflatten(
              task, panels_outermost_ ? Shape{batches, panels_, blocks_} : Shape{batches, blocks_, panels_});
          Position position(sizes_.size());
          emit.unflatten_into(position, counters[0], batched_, sizes_);
          position[lane_] = emit.multiply(counters[panels_outermost_ ? 1 : 2], columns_);
          emit_task(frame, sum, counters[panels_outermost_ ? 2 : 1], position);
        });
  }

 private:
  void choose_rows() {
    double best = HUGE_VAL;
    for (const int64_t dim : body_.dims_by_stride(sizes_)) {
      if (dim == lane_ || dim >= ir::rank_of(op_)) continue;
      (rhs_.access.depends_on(dim) ? batched_ : tiled_).push_back(dim);
      if (rhs_.access.depends_on(dim) || lhs_.access.is_irregular_along(dim)) continue;
      const passes::Tiling tiling = passes::choose_rows(writer_.target(), sizes_[dim], vectors_);
      const double cycles = tiling.cycles / static_cast<double>(sizes_[dim]);
      if (cycles <= best) std::tie(best, row_, rows_) = std::tuple(cycles, dim, tiling.rows);
    }
    if (row_ < 0) {
      row_ = std::ssize(sizes_);
      sizes_.push_back(1);
    }
    std::erase(tiled_, row_);
    tiled_.push_back(row_);
    tile_counts_ = sizes_;
    tile_counts_[row_] = ceil_div(sizes_[row_], rows_);
    tiles_ = ir::product(ir::select(tile_counts_, tiled_));
  }

  /// Guarded dims go outside, so that one test covers the loops within. The rest follow rhs through memory.
  void order_sum() {
    for (int64_t dim = ir::rank_of(op_); dim < std::ssize(sizes_); ++dim) {
      if (sizes_[dim] > 1) summed_.push_back(dim);
    }
    std::ranges::sort(summed_, {}, [&](int64_t dim) {
      return std::tuple(!lhs_.access.is_irregular_along(dim), -std::abs(rhs_.access.stride(dim)), dim);
    });
  }

  void choose_tasks() {
    panels_ = ceil_div(sizes_[lane_], columns_);
    const int64_t threads = writer_.target().threads;
    blocks_ = ceil_div(tiles_, std::max<int64_t>(1, kBlockRows / rows_));
    while (blocks_ < tiles_ && blocks_ * panels_ < kTasksPerThread * threads &&
           blocks_ * panels_ % threads != 0)
      ++blocks_;
    // The larger operand should come from memory only once.
    panels_outermost_ = ir::size_of(rhs_.access.source) > ir::size_of(lhs_.access.source);
  }

  void emit_task(const Frame& frame, const BlockedLoops& sum, Value block, Position& position) {
    Emitter& emit = frame.emit();
    const bool one_run = sum.runs() == 1;
    const int64_t tile_size = rows_ * vectors_ * width_;
    const Pointer scratch =
        emit_scratch(emit, element_, tile_size * (one_run ? 1 : ceil_div(tiles_, blocks_)));
    const Value first = emit.divide(emit.multiply(block, tiles_), blocks_);
    const Value end = emit.divide(emit.multiply(emit.add(block, 1), tiles_), blocks_);
    const auto emit_run = [&](Value run) {
      emit.loop(first, end, 1, [&](Value tile) {
        emit.unflatten_into(position, tile, tiled_, tile_counts_);
        position[row_] = emit.multiply(position[row_], rows_);
        const Pointer sums =
            one_run ? scratch : scratch.plus(emit, emit.multiply(emit.subtract(tile, first), tile_size));
        const auto whole = [&] { emit_tile(frame, sum, run, position, rows_, sums); };
        const int64_t rest = sizes_[row_] % rows_;
        const auto last = [&] { emit_tile(frame, sum, run, position, rest, sums); };
        rest == 0 ? whole() : emit.when(emit.equals(position[row_], sizes_[row_] - rest), last, whole);
        const auto finish = [&] { emit_epilogue(frame, position, sums); };
        one_run ? finish() : emit.when(emit.equals(run, sum.runs() - 1), finish);
      });
    };
    one_run ? emit_run(emit.index(0)) : emit.loop(emit.index(0), emit.index(sum.runs()), 1, emit_run);
  }

  /// Adds one run of the sum to the tile at `sums`.
  void emit_tile(const Frame& frame, const BlockedLoops& sum, Value run, Position& position, int64_t rows,
                 const Pointer& sums) {
    Emitter& emit = frame.emit();
    std::vector<ir::Guard> untested = lhs_.access.guards;
    const auto test_guards = [&](size_t depth, const Values& tile, BlockedLoops::Continue inside) {
      const auto ready = std::ranges::partition(untested, [&](const ir::Guard& guard) {
        return llvm::any_of(llvm::drop_begin(summed_, depth),
                            [&](int64_t dim) { return guard.index.depends_on(dim); });
      });
      const Value passes = emit_guards(emit, ready, position);
      untested.erase(ready.begin(), ready.end());
      return passes ? emit.choose(passes, [&] { return inside(tile); }, [&] { return tile; }) : inside(tile);
    };
    const Values zeros(rows * vectors_, emit.number(mlir::VectorType::get({width_}, element_), 0));
    const Values tile = sum.emit_run(
        emit, run, position, zeros, [&](const Values& so_far) { return emit_step(frame, position, so_far); },
        test_guards);

    const auto keep = [&](bool add) {
      for (int64_t i = 0; i < std::ssize(tile); ++i) {
        const Pointer slot = sums.plus(emit, i * width_);
        store_vector(
            emit, slot,
            add ? emit.make<mlir::arith::AddFOp>(load_vector(emit, slot, width_), tile[i]) : tile[i]);
      }
    };
    sum.runs() == 1 ? keep(false) : emit.when(emit.equals(run, 0), [&] { keep(false); }, [&] { keep(true); });
  }

  Values emit_step(const Frame& frame, const Position& position, Values tile) const {
    Emitter& emit = frame.emit();
    const Pointer lhs = frame.pointer(lhs_).plus(emit, emit.evaluate(lhs_.access.address, position));
    const Pointer rhs = frame.pointer(rhs_).plus(emit, emit.evaluate(rhs_.access.address, position));
    Values panel;
    for (int64_t lane = 0; lane < columns_; lane += width_) {
      const Value mask = emit_mask(emit, {lane_, width_, std::min(width_, columns_ - lane)});
      panel.push_back(load_vector(emit, rhs.plus(emit, lane), width_, mask));
    }
    for (int64_t row = 0; row < std::ssize(tile) / vectors_; ++row) {
      const Value factor =
          emit.splat(load_scalar(emit, lhs.plus(emit, row * lhs_.access.stride(row_))), width_);
      for (int64_t vector = 0; vector < vectors_; ++vector) {
        Value& accumulator = tile[(row * vectors_) + vector];
        accumulator = emit.make<mlir::math::FmaOp>(factor, panel[vector], accumulator);
      }
    }
    return tile;
  }

  void emit_epilogue(const Frame& frame, const Position& corner, const Pointer& sums) {
    Emitter& emit = frame.emit();
    const Value lane_end = emit.min(emit.add(corner[lane_], columns_), sizes_[lane_]);
    Position position = corner;
    emit.loop(corner[row_], emit.min(emit.add(corner[row_], rows_), sizes_[row_]), 1, [&](Value row) {
      position[row_] = row;
      const Pointer row_sums =
          sums.plus(emit, emit.multiply(emit.subtract(row, corner[row_]), vectors_ * width_));
      for_each_vector(
          emit, lane_, sizes_[lane_], width_, corner[lane_], lane_end, [&](Value lane, const Lanes& lanes) {
            position[lane_] = lane;
            Frame::Known known;
            known[op_] = load_vector(emit, row_sums.plus(emit, emit.subtract(lane, corner[lane_])), width_);
            frame.perform(body_.stores, position, lanes, known);
          });
    });
  }

  KernelWriter& writer_;
  const Body& body_;
  ir::ContractOp op_;
  const Transfer& lhs_;
  const Transfer& rhs_;
  mlir::Type element_;
  int64_t width_;
  int64_t lane_;
  int64_t columns_;
  int64_t vectors_;
  Shape sizes_;
  int64_t row_ = -1;
  int64_t rows_ = 1;
  Shape batched_;  ///< Dims along which both operands change.
  Shape tiled_;    ///< Dims along which only lhs changes, the row dim last.
  Shape summed_;
  Shape tile_counts_;
  int64_t tiles_ = 1;
  int64_t blocks_ = 1;
  int64_t panels_ = 1;
  bool panels_outermost_ = false;
};

}  // namespace

void write_contraction(KernelWriter& writer) { ContractionKernel(writer).write(); }

}  // namespace braze::codegen
