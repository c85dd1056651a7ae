// Few rows times a weight that is read once, where it lies, and decoded in registers. Each thread asks for
// its part of the weight in the order of memory, ahead of its tiles.
#include <bit>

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
using mlir::arith::CmpIPredicate;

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
        vectors_(plan.is_dot() ? plan.vectors : ceil_div(columns.length, plan.width)) {}

  /// `upcoming` is where a tile of dots starts to prefetch.
  void emit(const BlockedLoops& loops, Value run, const Pointer& upcoming) {
    const auto type = mlir::VectorType::get({plan_.width}, ir::element_of(result_.value));
    Values carried(plan_.rows * vectors_, emit_.number(type, 0));
    carried.push_back(emit_.index(0));
    carried = loops.emit_run(emit_, run, position_, carried, [&](Values sums) {
      const Value step = sums.pop_back_val();
      if (upcoming.address) prefetch_dots(upcoming, step);
      sums = plan_.is_dot() ? step_along_sum(sums) : step_along_columns(sums);
      sums.push_back(emit_.add(step, 1));
      return sums;
    });
    carried.pop_back();
    const Value is_first = loops.runs() == 1 ? Value() : emit_.equals(run, 0);
    plan_.is_dot() ? keep_dots(carried, is_first) : keep_columns(carried, is_first);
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
    const int64_t first = vector * plan_.width;
    Position position = position_;
    position[plan_.column_dim] = emit_.add(position[plan_.column_dim], first);
    return {position,
            {plan_.column_dim, plan_.width, std::min(plan_.width, columns_.length - first),
             columns_.count ? emit_.add(columns_.count, -first) : Value()}};
  }

  Values step_along_columns(const Values& sums) const {
    if (plan_.ahead != 0) {
      const Pointer weights = frame_.pointer(*plan_.weight);
      prefetch(emit_,
               weights.plus(emit_, emit_.evaluate(plan_.weight->access.address + plan_.ahead, position_)),
               columns_.length, CacheLevel::Second);
    }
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

  /// The rows of tiles share out what one of them loads.
  void prefetch_dots(const Pointer& upcoming, Value step) const {
    const int64_t loaded = plan_.columns * plan_.factor_width;
    prefetch(emit_, upcoming.plus(emit_, emit_.multiply(step, ceil_div(loaded, plan_.row_tiles))),
             ceil_div(loaded, plan_.row_tiles.hint()), CacheLevel::Second);
  }

  /// The result's own buffer holds the sums of the runs so far.
  void keep(Value sums, Position position, int64_t row, const Lanes& lanes, Value is_first) const {
    position[plan_.row_dim] = emit_.add(position[plan_.row_dim], row);
    const Pointer buffer = frame_.pointer(result_);
    const auto add = [&] {
      if (is_first) {
        const Value earlier = load(emit_, buffer, result_.access, position, lanes);
        sums = emit_.make<mlir::arith::SelectOp>(is_first, sums,
                                                 emit_combine(emit_, ir::ReduceKind::Sum, earlier, sums));
      }
      store(emit_, buffer, result_.access.address, position, lanes, sums);
    };
    const Size size = plan_.sizes[plan_.row_dim];
    if (row == 0 || size % plan_.rows == 0) return add();
    emit_.when(emit_.compare(CmpIPredicate::slt, position[plan_.row_dim], size), add);
  }

  void keep_columns(const Values& sums, Value is_first) const {
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      const auto [position, lanes] = vector_at(i % vectors_);
      keep(sums[i], position, i / vectors_, lanes, is_first);
    }
  }

  void keep_dots(const Values& sums, Value is_first) const {
    const Values dots = sum_each(emit_, sums, plan_.width);
    const Size size = plan_.sizes[plan_.column_dim];
    const Value count =
        size % vectors_ == 0 ? Value() : emit_.subtract(emit_.index(size), position_[plan_.column_dim]);
    for (int64_t row = 0; row < plan_.rows; ++row) {
      const int64_t vector = row * vectors_ / plan_.width;
      const int64_t lane = row * vectors_ % plan_.width;
      const Value next = dots[std::min<int64_t>(vector + 1, std::ssize(dots) - 1)];
      keep(emit_.make<mlir::vector::ShuffleOp>(dots[vector], next,
                                               llvm::to_vector(llvm::seq(lane, lane + vectors_))),
           position_, row, {plan_.column_dim, vectors_, vectors_, count}, is_first);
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

/// Where a tile of dots starts to prefetch: as far past the block's start as it is through the block's work.
Pointer upcoming_for(const Frame& frame, const StreamPlan& plan, const Position& block, Value tiles_before) {
  if (!plan.is_dot() || plan.ahead == 0) return {};
  Emitter& emit = frame.emit();
  const ir::Access& access = plan.weight->access;
  const Value done =
      emit.divide(emit.multiply(tiles_before, access.stride(plan.column_dim) * plan.columns), plan.row_tiles);
  return frame.pointer(*plan.weight)
      .plus(emit, emit.add(emit.evaluate(access.address + plan.ahead, block), done));
}

void emit_task(const Frame& frame, const Body& body, const StreamPlan& plan, Value task) {
  Emitter& emit = frame.emit();
  const BlockedLoops loops(plan.summed, plan.steps, plan.run_steps, plan.unroll);
  const Values counters =
      emit.unflatten(task, ir::Shape{ir::product(ir::select(plan.sizes, plan.outer)), plan.blocks});
  Position block(plan.sizes.size());
  emit.unflatten_into(block, counters[0], plan.outer, plan.sizes);
  const Value first = emit.multiply(counters[1], plan.block_tiles);
  const Value count = emit.min(emit.subtract(emit.index(plan.column_tiles), first), plan.block_tiles);
  block[plan.column_dim] = emit.multiply(first, plan.columns);
  emit.loop(emit.index(0), emit.index(loops.runs()), 1, [&](Value run) {
    emit.loop(emit.index(0), emit.index(plan.row_tiles), 1, [&](Value row_tile) {
      emit.loop(emit.index(0), count, 1, [&](Value tile) {
        Position position = block;
        position[plan.row_dim] = emit.multiply(row_tile, plan.rows);
        position[plan.column_dim] = emit.multiply(emit.add(first, tile), plan.columns);
        const Pointer upcoming =
            upcoming_for(frame, plan, block, emit.add(emit.multiply(row_tile, plan.block_tiles), tile));
        const auto emit_tile = [&](const Piece& columns) {
          Tile(frame, body, plan, position, columns).emit(loops, run, upcoming);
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
  writer.add_phase(ir::product(ir::select(plan.sizes, plan.outer)) * plan.blocks, body.worth_of_threads(),
                   [&](const Frame& frame, Value task) { emit_task(frame, body, plan, task); });
}

}  // namespace braze::codegen
