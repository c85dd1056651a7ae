// Matmul and the three convolutions. A task takes a block of tiles through the sum one run at a time, so that
// the run's part of each panel stays in cache, and applies the fused elementwise ops to each tile as it is
// finished.
#include <bit>

#include <mlir/Dialect/Vector/IR/VectorOps.h>

#include "codegen/cpu/kernel.h"
#include "codegen/cpu/tile.h"
#include "codegen/scalar_rules.h"
#include "passes/tile_model.h"

namespace braze::codegen {
namespace {

using ir::ceil_div;
using ir::Shape;
using ir::Size;

constexpr int64_t kSweptAhead = 64;
constexpr int64_t kStagedAhead = 8;

/// Part `number` of `count` things cut into `parts`.
struct Range {
  Range(Emitter& emit, Value number, Size count, Size parts)
      : first(emit.divide(emit.multiply(number, count), parts)),
        end(emit.divide(emit.multiply(emit.add(number, 1), count), parts)) {}

  Value first;
  Value end;
};

class Task {
 public:
  Task(const Frame& frame, const Body& body, const TilePlan& plan, Position position, Value block,
       Value group)
      : frame_(frame),
        emit_(frame.emit()),
        body_(body),
        plan_(plan),
        loops_(body, plan),
        element_(ir::element_of(ir::ContractOp(body.contraction))),
        position_(std::move(position)),
        tiles_(emit_, block, plan.tiles, plan.blocks),
        panels_(emit_, group, plan.panels, plan.groups),
        block_tiles_(plan.most_tiles) {}

  void emit() {
    const int64_t kept_tiles = loops_.runs() == 1 ? 1 : block_tiles_ * plan_.most_panels;
    sums_ = emit_scratch(emit_, element_, tile_size() * kept_tiles);
    if (plan_.stages)
      stage_ = emit_scratch(emit_, ir::element_of(body_.factors[0].value), staged_size() * block_tiles_);
    emit_.loop(emit_.index(0), emit_.index(loops_.runs()), 1, [&](Value run) {
      if (plan_.stages) stage_rows(run);
      emit_.loop(panels_.first, panels_.end, 1, [&](Value panel) {
        const Value column = position_[plan_.column_dim] = emit_.multiply(panel, plan_.columns);
        emit_.for_piece(column, plan_.sizes[plan_.column_dim], plan_.columns, [&](const Piece& columns) {
          emit_.loop(tiles_.first, tiles_.end, 1, [&](Value tile) { emit_tile(run, panel, tile, columns); });
        });
      });
    });
  }

 private:
  int64_t tile_size() const { return plan_.rows * plan_.vectors_for(plan_.columns) * plan_.width; }
  /// With room for the last store, which also keeps the tiles out of each other's cache sets.
  int64_t staged_size() const { return ir::round_up(plan_.run_steps * plan_.rows, 32) + 16; }

  Pointer address(const Transfer& transfer, const Position& position) const {
    return frame_.pointer(transfer).plus(emit_, emit_.evaluate(transfer.access.address, position));
  }
  Pointer staged(Value tile) const {
    return stage_.plus(emit_, emit_.multiply(emit_.subtract(tile, tiles_.first), staged_size()));
  }

  /// Copies the block's part of lhs so that each tile reads it in one line.
  void stage_rows(Value run) {
    const auto width = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(plan_.rows)));
    const Size size = plan_.sizes[plan_.row_dim];
    const Value whole_end = emit_.min(tiles_.end, larger(0, ((size - width) / plan_.rows) + 1));
    const Size ahead = kStagedAhead * body_.factors[0].access.stride(plan_.summed.back());
    Position position = position_;
    loops_.walk(emit_, run, position, {}, [&](Value number, const Values&) {
      const Pointer start = address(body_.factors[0], position);
      prefetch(emit_, start.plus(emit_, emit_.add(emit_.multiply(tiles_.first, plan_.rows), ahead)),
               (block_tiles_ * plan_.rows) + width);
      const auto copy = [&](Value tile, bool masked) {
        const Value row = emit_.multiply(tile, plan_.rows);
        const Value mask = masked ? emit_.compare(mlir::arith::CmpIPredicate::slt,
                                                  emit_.add(row, emit_.lane_numbers(width)), size)
                                  : Value();
        store_vector(emit_, staged(tile).plus(emit_, emit_.multiply(number, plan_.rows)),
                     load_vector(emit_, start.plus(emit_, row), width, mask));
      };
      emit_.loop(tiles_.first, whole_end, 1, [&](Value tile) { copy(tile, false); });
      emit_.loop(emit_.make<mlir::arith::MaxSIOp>(tiles_.first, whole_end), tiles_.end, 1,
                 [&](Value tile) { copy(tile, true); });
      return Values();
    });
  }

  /// The tiles of a block share out the fetching of the next run of the panel, or the start of the next
  /// panel.
  Pointer upcoming(Value run, Value tile_in_block) const {
    if (plan_.prefetched == 0) return {};
    const Size panel_size = ir::product(ir::select(plan_.steps, plan_.summed)) * plan_.columns;
    const Size share = plan_.prefetched * ceil_div(panel_size / plan_.columns, loops_.runs());
    const Value next_run = plan_.stages ? emit_.add(run, loops_.runs()) : emit_.add(run, 1);
    return address(body_.factors[1], position_)
        .plus(emit_, emit_.add(emit_.divide(emit_.multiply(next_run, panel_size), loops_.runs()),
                               emit_.multiply(tile_in_block, share)));
  }

  void emit_tile(Value run, Value panel, Value tile, const Piece& columns) {
    const bool one_run = loops_.runs() == 1;
    const auto in_last_run = [&](llvm::function_ref<void()> work) {
      one_run ? work() : emit_.when(emit_.equals(run, loops_.runs() - 1), work);
    };
    emit_.unflatten_into(position_, tile, plan_.tiled, plan_.steps);
    const Value row = position_[plan_.row_dim] = emit_.multiply(position_[plan_.row_dim], plan_.rows);
    const Value tile_in_block = emit_.subtract(tile, tiles_.first);
    const Value slot =
        emit_.add(emit_.multiply(emit_.subtract(panel, panels_.first), block_tiles_), tile_in_block);
    const TileWork work{plan_.stages ? staged(tile) : frame_.pointer(body_.factors[0]),
                        frame_.pointer(body_.factors[1]),
                        one_run ? sums_ : sums_.plus(emit_, emit_.multiply(slot, tile_size())),
                        upcoming(run, tile_in_block),
                        run,
                        position_};
    in_last_run([&] { prefetch_epilogue(columns.length); });
    const Size size = plan_.sizes[plan_.row_dim];
    if ((size % plan_.rows).is_constant()) {
      emit_.for_piece(row, size, plan_.rows, [&](const Piece& rows) {
        loops_.emit_tile(emit_, work, {rows, rows.length, columns});
      });
    } else {
      emit_tile_of_some_height(work, {plan_.rows, emit_.subtract(emit_.index(size), row)}, columns);
    }
    in_last_run([&] { emit_epilogue(work.sums, columns); });
  }

  /// Code for every height would take long to compile, so the last tile repeats a row or two.
  void emit_tile_of_some_height(const TileWork& work, const Piece& rows, const Piece& columns) const {
    const int64_t step = passes::height_step(plan_.rows);
    const int64_t lower = (rows.length - 1) / step * step;
    const auto at_this_height = [&] { loops_.emit_tile(emit_, work, {rows, lower + 1, columns}); };
    if (lower == 0) return at_this_height();
    emit_.when(emit_.compare(mlir::arith::CmpIPredicate::sgt, rows.count, lower), at_this_height,
               [&] { emit_tile_of_some_height(work, {lower, rows.count}, columns); });
  }

  /// Calls `body(position, row within the tile)` for each row of the current tile.
  void for_each_row(llvm::function_ref<void(Position&, Value)> body) const {
    const Value first = position_[plan_.row_dim];
    emit_.loop(first, emit_.min(emit_.add(first, plan_.rows), plan_.sizes[plan_.row_dim]), 1, [&](Value row) {
      Position position = position_;
      position[plan_.row_dim] = row;
      body(position, emit_.subtract(row, first));
    });
  }

  /// A tile touches a few cache lines in each of several rows, which the hardware cannot foresee.
  void prefetch_epilogue(int64_t columns) const {
    llvm::SmallVector<const Transfer*> streams;
    for (const Transfer& transfer : llvm::concat<const Transfer>(body_.loads, body_.stores)) {
      const bool repeats =
          llvm::any_of(streams, [&](const Transfer* known) { return known->buffer == transfer.buffer; });
      if (!repeats && transfer.access.stride(plan_.column_dim) == 1 &&
          transfer.access.depends_on(plan_.row_dim) && is_worth_prefetching(transfer)) {
        streams.push_back(&transfer);
      }
    }
    if (streams.empty()) return;
    const int64_t ahead = plan_.sweeps ? std::max(kSweptAhead, plan_.columns) : 0;
    for_each_row([&](const Position& position, Value) {
      for (const Transfer* stream : streams)
        prefetch(emit_, address(*stream, position).plus(emit_, ahead), columns);
    });
  }

  /// One vector that holds the sum over the lanes of each column's accumulator.
  Value gather_dots(const Pointer& accumulators, int64_t columns) const {
    const Value zero = emit_.number(element_, 0);
    Values dots(plan_.width, zero);
    for (int64_t column = 0; column < columns; ++column) {
      const Value partial = load_vector(emit_, accumulators.plus(emit_, column * plan_.width), plan_.width);
      dots[column] =
          emit_.make<mlir::vector::ExtractOp>(emit_combine_lanes(emit_, ir::ReduceKind::Sum, partial), 0);
    }
    return emit_.make<mlir::vector::FromElementsOp>(mlir::VectorType::get({plan_.width}, element_), dots);
  }

  void emit_epilogue(const Pointer& sums, const Piece& piece) const {
    const int64_t columns = piece.length;
    const bool doubles =
        body_.has_long_chains() && !plan_.is_dot && !piece.count && columns % (2 * plan_.width) == 0;
    const int64_t width = plan_.width * (doubles ? 2 : 1);
    for_each_row([&](Position& position, Value row) {
      const Pointer row_sums =
          sums.plus(emit_, emit_.multiply(row, plan_.vectors_for(columns) * plan_.width));
      const auto finish = [&](Value column, const Lanes& lanes) {
        position[plan_.column_dim] = emit_.add(position_[plan_.column_dim], column);
        Frame::Known known;
        known[ir::ContractOp(body_.contraction)] =
            plan_.is_dot ? gather_dots(row_sums, columns)
                         : load_vector(emit_, row_sums.plus(emit_, column), width);
        frame_.perform(body_.stores, position, lanes, known);
      };
      if (!piece.count)
        return for_each_vector(emit_, plan_.column_dim, columns, width, emit_.index(0), emit_.index(columns),
                               finish);
      emit_.loop(emit_.index(0), piece.count, width, [&](Value column) {
        finish(column, {plan_.column_dim, width, width, emit_.subtract(piece.count, column)});
      });
    });
  }

  const Frame& frame_;
  Emitter& emit_;
  const Body& body_;
  const TilePlan& plan_;
  TileLoops loops_;
  mlir::Type element_;
  Position position_;
  Range tiles_;
  Range panels_;
  int64_t block_tiles_;
  Pointer sums_;
  Pointer stage_;
};

}  // namespace

void write_contraction(KernelWriter& writer) {
  const Body& body = writer.body();
  const TilePlan plan(body, writer.target());
  const Size batches = ir::product(ir::select(plan.sizes, plan.batched));
  writer.add_phase(
      batches * plan.blocks * plan.groups, body.worth_of_threads(), [&](const Frame& frame, Value task) {
        Emitter& emit = frame.emit();
        Values counters =
            emit.unflatten(task, plan.panels_outermost ? Shape{batches, plan.groups, plan.blocks}
                                                       : Shape{batches, plan.blocks, plan.groups});
        if (plan.panels_outermost) std::swap(counters[1], counters[2]);
        Position position(plan.sizes.size());
        emit.unflatten_into(position, counters[0], plan.batched, plan.sizes);
        Task(frame, body, plan, position, counters[1], counters[2]).emit();
      });
}

}  // namespace braze::codegen
