// Few rows times a weight that is read once, where it lies, and decoded in registers. Each thread asks for
// its part of the weight in the order of memory, ahead of its tiles.

#include <mlir/Dialect/Vector/IR/VectorOps.h>

#include "codegen/cpu/blocked_loops.h"
#include "codegen/cpu/kernel.h"
#include "codegen/cpu/multiply_add.h"
#include "codegen/cpu/stream_plan.h"
#include "codegen/scalar_rules.h"

namespace braze::codegen {
namespace {

using ir::ceil_div;
using ir::Size;

/// The sums over the lanes of some vectors, in their order, in as few vectors as hold them.
Values sum_each(Emitter& emit, Values vectors, int64_t width) {
  for (int64_t length = width; length > 1; length /= 2) {
    ir::Dims low;
    for (int64_t lane = 0; lane < 2 * width; ++lane) {
      if (lane % length < length / 2) low.push_back(lane);
    }
    const auto high = llvm::map_to_vector(low, [&](int64_t lane) { return lane + (length / 2); });
    Values halved;
    for (size_t i = 0; i < vectors.size(); i += 2) {
      const Value next = vectors[std::min(i + 1, vectors.size() - 1)];
      const Value first = emit.make<mlir::vector::ShuffleOp>(vectors[i], next, low);
      halved.push_back(emit_combine(emit, ir::ReduceKind::Sum, first,
                                    emit.make<mlir::vector::ShuffleOp>(vectors[i], next, high)));
    }
    vectors = std::move(halved);
  }
  return vectors;
}

/// One run of the sum, for the rows and columns from those of `position` on.
class Tile {
 public:
  Tile(const Frame& frame, const Body& body, const StreamPlan& plan, Position position, const Piece& columns)
      : frame_(frame),
        emit_(frame.emit()),
        plan_(plan),
        result_(body.reduced_stores.front()),
        position_(std::move(position)),
        columns_(columns),
        vectors_(plan.is_dot() ? plan.vectors : plan.parts * ceil_div(columns.length, plan.width)) {}

  /// `fetch` gets the number of each step. `kept` has the sums of the runs so far, unless there is only one.
  void emit(const BlockedLoops& loops, Value run, const Pointer& kept,
            llvm::function_ref<void(Value)> fetch) {
    const auto type = mlir::VectorType::get({plan_.width}, ir::element_of(result_.value));
    Values carried(plan_.rows * vectors_, emit_.number(type, 0));
    carried.push_back(emit_.index(0));
    carried = loops.emit_run(emit_, run, position_, carried, [&](Values sums) {
      const Value step = sums.pop_back_val();
      fetch(step);
      sums = plan_.is_dot() ? step_along_sum(sums) : step_along_columns(sums);
      sums.push_back(emit_.add(step, 1));
      return sums;
    });
    carried.pop_back();
    if (!kept.address) return finish(carried);
    const Value is_first = emit_.equals(run, 0);
    for (auto [number, sums] : llvm::enumerate(carried)) {
      const Pointer slot = kept.plus(emit_, static_cast<int64_t>(number) * plan_.width);
      const Value all = emit_combine(emit_, ir::ReduceKind::Sum, load_vector(emit_, slot, plan_.width), sums);
      sums = emit_.make<mlir::arith::SelectOp>(is_first, sums, all);
      store_vector(emit_, slot, sums);
    }
    emit_.when(emit_.equals(run, loops.runs() - 1), [&] { finish(carried); });
  }

 private:
  /// Past the end of a dim, a tile repeats the last row or column.
  Position moved(Position position, int64_t dim, int64_t by, int64_t tile) const {
    position[dim] = emit_.add(position[dim], by);
    if (by > 0 && plan_.sizes[dim] % tile != 0)
      position[dim] = emit_.min(position[dim], plan_.sizes[dim] - 1);
    return position;
  }

  Value factor(Value value, const Position& position, const Lanes& lanes) const {
    if (plan_.terms == ir::Terms::BF16_Pairs) value = value.getDefiningOp()->getOperand(0);
    Frame::Known known;
    Value vector = frame_.compute(value, position, lanes, known);
    if (plan_.terms == ir::Terms::I16_Pairs) vector = emit_cast(emit_, vector, emit_.getI16Type());
    // A missing term decodes to anything.
    const Value mask = plan_.is_dot() ? emit_mask(emit_, lanes) : Value();
    return mask ? emit_.make<mlir::arith::SelectOp>(mask, vector, emit_.number(vector.getType(), 0)) : vector;
  }

  /// The shorter side stays in registers.
  Values multiply(Values sums, llvm::function_ref<Value(int64_t)> of_row,
                  llvm::function_ref<Value(int64_t)> of_vector) const {
    Values rows(plan_.rows);
    Values weights(vectors_);
    const auto add = [&](int64_t row, int64_t vector) {
      if (!rows[row]) rows[row] = of_row(row);
      if (!weights[vector]) weights[vector] = of_vector(vector);
      Value& sum = sums[(row * vectors_) + vector];
      sum = multiply_add(emit_, plan_.terms, rows[row], weights[vector], sum);
    };
    for (int64_t i = 0; i < std::ssize(sums); ++i)
      plan_.rows < vectors_ ? add(i % plan_.rows, i / plan_.rows) : add(i / vectors_, i % vectors_);
    return sums;
  }

  Values step_along_sum(const Values& sums) const {
    Position position = position_;
    const Value term = position[plan_.lane_dim] =
        emit_.multiply(position[plan_.lane_dim], plan_.factor_width);
    return emit_.choose_piece(term, plan_.sizes[plan_.lane_dim], plan_.factor_width, [&](const Piece& piece) {
      const Lanes lanes{plan_.lane_dim, plan_.factor_width, piece.length, piece.count};
      return multiply(
          sums,
          [&](int64_t row) {
            return factor(plan_.row_factor, moved(position, plan_.row_dim, row, plan_.rows), lanes);
          },
          [&](int64_t column) {
            return factor(plan_.weight_factor, moved(position, plan_.column_dim, column, plan_.columns),
                          lanes);
          });
    });
  }

  std::pair<Position, Lanes> vector_at(int64_t vector) const {
    const int64_t first = vector / plan_.parts * plan_.width;
    Position position = position_;
    position[plan_.part_dim] = emit_.index(vector % plan_.parts);
    position[plan_.column_dim] = emit_.add(position[plan_.column_dim], first);
    return {position,
            {plan_.column_dim, plan_.width, std::min(plan_.width, columns_.length - first),
             columns_.count ? emit_.add(columns_.count, -first) : Value()}};
  }

  Values step_along_columns(const Values& sums) const {
    return multiply(
        sums,
        [&](int64_t row) {
          return factor(plan_.row_factor, moved(position_, plan_.row_dim, row, plan_.rows),
                        {-1, plan_.width, plan_.width});
        },
        [&](int64_t vector) {
          const auto [position, lanes] = vector_at(vector);
          return factor(plan_.weight_factor, position, lanes);
        });
  }

  void finish(const Values& sums) const { plan_.is_dot() ? store_dots(sums) : store_columns(sums); }

  void store_row(Value sums, Position position, int64_t row, const Lanes& lanes) const {
    store(emit_, frame_.pointer(result_), result_.access.address,
          moved(std::move(position), plan_.row_dim, row, plan_.rows), lanes, sums);
  }

  void store_columns(const Values& sums) const {
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      const auto [position, lanes] = vector_at(i % vectors_);
      store_row(sums[i], position, i / vectors_, lanes);
    }
  }

  void store_dots(const Values& sums) const {
    const Values dots = sum_each(emit_, sums, plan_.width);
    const Size size = plan_.sizes[plan_.column_dim];
    const Value count =
        size % vectors_ == 0 ? Value() : emit_.subtract(emit_.index(size), position_[plan_.column_dim]);
    for (int64_t row = 0; row < plan_.rows; ++row) {
      const int64_t vector = row * vectors_ / plan_.width;
      const int64_t lane = row * vectors_ % plan_.width;
      const Value next = dots[std::min<int64_t>(vector + 1, std::ssize(dots) - 1)];
      store_row(emit_.make<mlir::vector::ShuffleOp>(dots[vector], next,
                                                    llvm::to_vector(llvm::seq(lane, lane + vectors_))),
                position_, row, {plan_.column_dim, vectors_, vectors_, count});
    }
  }

  const Frame& frame_;
  Emitter& emit_;
  const StreamPlan& plan_;
  const Transfer& result_;
  Position position_;
  Piece columns_;
  int64_t vectors_;
};

/// Asks for the weights that come after those of a run of a block. The tiles jump about in theirs, but memory
/// is quickest in order: so each step takes the next few, as far into those as it is into the run's work.
void fetch_ahead(const Frame& frame, const StreamPlan& plan, const Position& start, Value steps_done) {
  Emitter& emit = frame.emit();
  const ir::Access& access = plan.weight->access;
  const int64_t loaded = plan.columns * (plan.is_dot() ? plan.factor_width : 1);
  const Size share = ceil_div(loaded, smaller(plan.row_tiles, plan.block_row_tiles));
  Value place = emit.multiply(steps_done, share);
  if (!plan.is_dot()) {
    const int64_t width = plan.block_tiles * plan.columns;
    place = emit.add(emit.multiply(emit.divide(place, width), access.stride(plan.summed.back())),
                     emit.remainder(place, width));
  }
  const Value address = emit.add(emit.evaluate(access.address + plan.ahead, start), place);
  prefetch(emit, frame.pointer(*plan.weight).plus(emit, address), share.hint(),
           plan.row_tiles == 1 ? CacheLevel::First : CacheLevel::Second);
}

void emit_task(const Frame& frame, const Body& body, const StreamPlan& plan, Value task) {
  Emitter& emit = frame.emit();
  const BlockedLoops loops(plan.summed, plan.steps, plan.run_steps, plan.unroll);
  const Values counters = emit.unflatten(task, plan.task_counts());
  Position block(plan.sizes.size());
  emit.unflatten_into(block, counters[0], plan.outer, plan.sizes);
  // The first tile of the block along a dim, and how many it has.
  const auto range = [&](Value number, int64_t most, Size total) {
    const Value first = emit.multiply(number, most);
    return std::pair(first, emit.min(emit.subtract(emit.index(total), first), most));
  };
  const auto [first_column, column_count] = range(counters[1], plan.block_tiles, plan.column_tiles);
  const auto [first_row, row_count] = range(counters[2], plan.block_row_tiles, plan.row_tiles);
  block[plan.column_dim] = emit.multiply(first_column, plan.columns);
  const Size tile_steps = smaller(ir::product(ir::select(plan.steps, plan.summed)), plan.run_steps);
  const int64_t tile_sums = plan.rows * plan.parts * plan.vectors * plan.width;
  // In the result's own buffer, they would pass from core to core with the lines that are fetched beside
  // them.
  const Pointer kept = loops.runs() == 1
                           ? Pointer()
                           : emit_scratch(emit, ir::element_of(body.reduced_stores.front().value),
                                          tile_sums * plan.block_tiles * plan.block_row_tiles);
  emit.loop(emit.index(0), emit.index(loops.runs()), 1, [&](Value run) {
    const Position start = loops.start_of(emit, run, block);
    emit.loop(emit.index(0), row_count, 1, [&](Value row) {
      emit.loop(emit.index(0), column_count, 1, [&](Value column) {
        Position position = block;
        position[plan.row_dim] = emit.multiply(emit.add(first_row, row), plan.rows);
        position[plan.column_dim] = emit.multiply(emit.add(first_column, column), plan.columns);
        const Value number = emit.add(emit.multiply(row, plan.block_tiles), column);
        const auto fetch = [&](Value step) {
          if (plan.ahead != 0)
            fetch_ahead(frame, plan, start, emit.add(emit.multiply(number, tile_steps), step));
        };
        const Pointer own = kept.address ? kept.plus(emit, emit.multiply(number, tile_sums)) : kept;
        const auto emit_tile = [&](const Piece& columns) {
          Tile(frame, body, plan, position, columns).emit(loops, run, own, fetch);
        };
        plan.is_dot()
            ? emit_tile({plan.columns})
            : emit.for_piece(position[plan.column_dim], plan.sizes[plan.column_dim], plan.columns, emit_tile);
      });
    });
  });
}

}  // namespace

void write_stream(KernelWriter& writer) {
  const Body& body = writer.body();
  const StreamPlan plan(body, writer.target());
  writer.add_phase(ir::product(plan.task_counts()), body.worth_of_threads(),
                   [&](const Frame& frame, Value task) { emit_task(frame, body, plan, task); });
}

}  // namespace braze::codegen
