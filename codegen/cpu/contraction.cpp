// Matmul and the three convolutions. A task takes a block of tiles through the sum one run at a time, so that
// the run's part of each panel stays in cache, and applies the fused elementwise ops to each tile as it is
// finished.
#include <bit>

#include "codegen/cpu/epilogue.h"
#include "codegen/cpu/kernel.h"
#include "codegen/cpu/tile.h"
#include "passes/tile_model.h"

namespace braze::codegen {
namespace {

using ir::ceil_div;
using ir::Shape;
using ir::Size;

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
      emit_.loop(panels_.first, panels_.end, plan_.panels_at_once, [&](Value first) {
        emit_.loop(tiles_.first, tiles_.end, 1, [&](Value tile) {
          if (plan_.panels_at_once == 1) return emit_in_panel(run, first, tile);
          const Value end =
              emit_.make<mlir::arith::MinSIOp>(emit_.add(first, plan_.panels_at_once), panels_.end);
          emit_.loop(first, end, 1, [&](Value panel) { emit_in_panel(run, panel, tile); });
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

  /// The tiles of a block share out the fetching of the next run of the panel, or the start of the panel that
  /// takes its place.
  Pointer upcoming(Value run, Value tile_in_block) const {
    if (plan_.prefetched == 0) return {};
    const Size panel_size = ir::product(ir::select(plan_.steps, plan_.summed)) * plan_.columns;
    const Size share = plan_.prefetched * ceil_div(panel_size / plan_.columns, loops_.runs());
    const Size next_panel = plan_.panels_at_once * loops_.runs();
    const Value next_run =
        plan_.stages ? emit_.add(run, next_panel)
                     : emit_.make<mlir::arith::SelectOp>(emit_.equals(run, loops_.runs() - 1),
                                                         emit_.index(next_panel), emit_.add(run, 1));
    return address(body_.factors[1], position_)
        .plus(emit_, emit_.add(emit_.divide(emit_.multiply(next_run, panel_size), loops_.runs()),
                               emit_.multiply(tile_in_block, share)));
  }

  Value first_row(Value tile) const {
    if (plan_.tall_tiles == 0) return emit_.multiply(tile, plan_.rows);
    return emit_.add(emit_.multiply(tile, plan_.rows - 1), emit_.min(tile, plan_.tall_tiles));
  }

  void emit_in_panel(Value run, Value panel, Value tile) {
    const Value column = position_[plan_.column_dim] = emit_.multiply(panel, plan_.columns);
    emit_.for_piece(column, plan_.sizes[plan_.column_dim], plan_.columns,
                    [&](const Piece& columns) { emit_tile(run, panel, tile, columns); });
  }

  void emit_tile(Value run, Value panel, Value tile, const Piece& columns) {
    const bool one_run = loops_.runs() == 1;
    const auto in_last_run = [&](llvm::function_ref<void()> work) {
      one_run ? work() : emit_.when(emit_.equals(run, loops_.runs() - 1), work);
    };
    emit_.unflatten_into(position_, tile, plan_.tiled, plan_.steps);
    const Size size = plan_.sizes[plan_.row_dim];
    const Value number = position_[plan_.row_dim];
    const Value row = position_[plan_.row_dim] = first_row(number);
    const Epilogue epilogue(frame_, body_, plan_, position_,
                            emit_.min(first_row(emit_.add(number, 1)), size));
    const Value tile_in_block = emit_.subtract(tile, tiles_.first);
    const Value slot =
        emit_.add(emit_.multiply(emit_.subtract(panel, panels_.first), block_tiles_), tile_in_block);
    const TileWork work{plan_.stages ? staged(tile) : frame_.pointer(body_.factors[0]),
                        frame_.pointer(body_.factors[1]),
                        one_run ? sums_ : sums_.plus(emit_, emit_.multiply(slot, tile_size())),
                        upcoming(run, tile_in_block),
                        run,
                        position_};
    in_last_run([&] { epilogue.prefetch_lines(columns.length); });
    if (plan_.tall_tiles > 0) {
      const auto at_height = [&](int64_t rows) { loops_.emit_tile(emit_, work, {{rows}, rows, columns}); };
      emit_.when(
          emit_.compare(mlir::arith::CmpIPredicate::slt, number, plan_.tall_tiles),
          [&] { at_height(plan_.rows); }, [&] { at_height(plan_.rows - 1); });
    } else if ((size % plan_.rows).is_constant()) {
      emit_.for_piece(row, size, plan_.rows, [&](const Piece& rows) {
        loops_.emit_tile(emit_, work, {rows, rows.length, columns});
      });
    } else {
      emit_tile_of_some_height(work, {plan_.rows, emit_.subtract(emit_.index(size), row)}, columns);
    }
    in_last_run([&] { epilogue.apply(work.sums, columns); });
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
