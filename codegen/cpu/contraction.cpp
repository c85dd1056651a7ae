// Matmul and the three convolutions. A task takes a block of tiles through the sum one run at a time, so that
// the run's part of the panel stays in cache, and applies the fused elementwise ops to each tile as it is
// finished.
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

#include "codegen/cpu/blocked_loops.h"
#include "codegen/cpu/kernel.h"
#include "codegen/cpu/tile_plan.h"
#include "codegen/scalar_rules.h"

namespace braze::codegen {
namespace {

using ir::Shape;

/// The code of one task, for a panel of a given number of columns.
class PanelTask {
 public:
  PanelTask(const Frame& frame, const Body& body, const TilePlan& plan, int64_t columns, Position position)
      : frame_(frame),
        emit_(frame.emit()),
        body_(body),
        plan_(plan),
        sum_(plan.summed, plan.steps, plan.run_steps),
        element_(ir::element_of(body.factors[0].value)),
        columns_(columns),
        vectors_(plan.vectors_for(columns)),
        position_(std::move(position)) {}

  void emit(Value block) {
    const bool one_run = sum_.runs() == 1;
    const int64_t tile_size = plan_.rows * vectors_ * plan_.width;
    const Pointer scratch =
        emit_scratch(emit_, element_, tile_size * (one_run ? 1 : ir::ceil_div(plan_.tiles, plan_.blocks)));
    const Value first = emit_.divide(emit_.multiply(block, plan_.tiles), plan_.blocks);
    const Value end = emit_.divide(emit_.multiply(emit_.add(block, 1), plan_.tiles), plan_.blocks);
    const auto emit_run = [&](Value run) {
      const auto in_last_run = [&](llvm::function_ref<void()> work) {
        one_run ? work() : emit_.when(emit_.equals(run, sum_.runs() - 1), work);
      };
      emit_.loop(first, end, 1, [&](Value tile) {
        emit_.unflatten_into(position_, tile, plan_.tiled, plan_.steps);
        Value& row = position_[plan_.row_dim];
        row = emit_.multiply(row, plan_.rows);
        const Pointer sums =
            one_run ? scratch : scratch.plus(emit_, emit_.multiply(emit_.subtract(tile, first), tile_size));
        in_last_run([&] { prefetch_epilogue(); });
        emit_.for_piece(row, plan_.sizes[plan_.row_dim], plan_.rows,
                        [&](int64_t rows) { emit_tile(run, rows, sums); });
        in_last_run([&] { emit_epilogue(sums); });
      });
    };
    one_run ? emit_run(emit_.index(0)) : emit_.loop(emit_.index(0), emit_.index(sum_.runs()), 1, emit_run);
  }

 private:
  /// Adds one run of the sum to the tile at `sums`.
  void emit_tile(Value run, int64_t rows, const Pointer& sums) {
    std::vector<ir::Guard> untested = plan_.guards;
    const auto test_guards = [&](size_t depth, const Values& tile, BlockedLoops::Continue inside) {
      const auto ready = std::ranges::partition(untested, [&](const ir::Guard& guard) {
        return llvm::any_of(llvm::drop_begin(plan_.summed, depth),
                            [&](int64_t dim) { return guard.index.depends_on(dim); });
      });
      const Value passes = emit_guards(emit_, ready, position_);
      untested.erase(ready.begin(), ready.end());
      return passes ? emit_.choose(passes, [&] { return inside(tile); }, [&] { return tile; }) : inside(tile);
    };
    const auto step = [&](const Values& tile) {
      return plan_.is_dot ? emit_dot_step(tile) : emit_step(tile);
    };
    const Values zeros(rows * vectors_, emit_.number(mlir::VectorType::get({plan_.width}, element_), 0));
    const Values tile = sum_.emit_run(emit_, run, position_, zeros, step, test_guards);

    const auto keep = [&](bool add) {
      for (int64_t i = 0; i < std::ssize(tile); ++i) {
        const Pointer slot = sums.plus(emit_, i * plan_.width);
        store_vector(
            emit_, slot,
            add ? emit_.make<mlir::arith::AddFOp>(load_vector(emit_, slot, plan_.width), tile[i]) : tile[i]);
      }
    };
    sum_.runs() == 1 ? keep(false)
                     : emit_.when(emit_.equals(run, 0), [&] { keep(false); }, [&] { keep(true); });
  }

  Pointer address(const Transfer& transfer, const Position& position) const {
    return frame_.pointer(transfer).plus(emit_, emit_.evaluate(transfer.access.address, position));
  }

  Values multiply_add(Values tile, const Values& panel, const Position& position,
                      llvm::function_ref<Value(const Pointer&)> load_row) const {
    const Transfer& lhs = body_.factors[0];
    const Pointer first_row = address(lhs, position);
    for (int64_t row = 0; row < std::ssize(tile) / vectors_; ++row) {
      const Value factor = load_row(first_row.plus(emit_, row * lhs.access.stride(plan_.row_dim)));
      for (int64_t vector = 0; vector < vectors_; ++vector) {
        Value& accumulator = tile[(row * vectors_) + vector];
        accumulator = emit_.make<mlir::math::FmaOp>(factor, panel[vector], accumulator);
      }
    }
    return tile;
  }

  Values emit_step(const Values& tile) const {
    const int64_t width = plan_.width;
    const Pointer rhs = address(body_.factors[1], position_);
    Values panel;
    for (int64_t lane = 0; lane < columns_; lane += width) {
      const Value mask = emit_mask(emit_, {plan_.lane_dim, width, std::min(width, columns_ - lane)});
      panel.push_back(load_vector(emit_, rhs.plus(emit_, lane), width, mask));
    }
    return multiply_add(tile, panel, position_,
                        [&](const Pointer& row) { return emit_.splat(load_scalar(emit_, row), width); });
  }

  Values emit_dot_step(const Values& tile) const {
    const int64_t width = plan_.width;
    Position position = position_;
    position[plan_.lane_dim] = emit_.multiply(position[plan_.lane_dim], width);
    return emit_.choose_piece(
        position[plan_.lane_dim], plan_.sizes[plan_.lane_dim], width, [&](int64_t active) {
          const Value mask = emit_mask(emit_, {plan_.lane_dim, width, active});
          const auto load = [&](const Pointer& pointer) { return load_vector(emit_, pointer, width, mask); };
          const Transfer& rhs = body_.factors[1];
          const Pointer first_column = address(rhs, position);
          Values panel;
          for (int64_t column = 0; column < columns_; ++column) {
            panel.push_back(load(first_column.plus(emit_, column * rhs.access.stride(plan_.column_dim))));
          }
          return multiply_add(tile, panel, position, load);
        });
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
  void prefetch_epilogue() const {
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
    for_each_row([&](const Position& position, Value) {
      for (const Transfer* stream : streams) prefetch(emit_, address(*stream, position), columns_);
    });
  }

  /// One vector that holds the sum over the lanes of each column's accumulator.
  Value gather_dots(const Pointer& accumulators) const {
    const Value zero = emit_.number(element_, 0);
    Values dots(plan_.width, zero);
    for (int64_t column = 0; column < columns_; ++column) {
      const Value partial = load_vector(emit_, accumulators.plus(emit_, column * plan_.width), plan_.width);
      dots[column] =
          emit_.make<mlir::vector::ExtractOp>(emit_combine_lanes(emit_, ir::ReduceKind::Sum, partial), 0);
    }
    return emit_.make<mlir::vector::FromElementsOp>(mlir::VectorType::get({plan_.width}, element_), dots);
  }

  void emit_epilogue(const Pointer& sums) const {
    for_each_row([&](Position& position, Value row) {
      const Pointer row_sums = sums.plus(emit_, emit_.multiply(row, vectors_ * plan_.width));
      for_each_vector(emit_, plan_.column_dim, columns_, plan_.width, emit_.index(0), emit_.index(columns_),
                      [&](Value column, const Lanes& lanes) {
                        position[plan_.column_dim] = emit_.add(position_[plan_.column_dim], column);
                        Frame::Known known;
                        known[ir::ContractOp(body_.contraction)] =
                            plan_.is_dot ? gather_dots(row_sums)
                                         : load_vector(emit_, row_sums.plus(emit_, column), plan_.width);
                        frame_.perform(body_.stores, position, lanes, known);
                      });
    });
  }

  const Frame& frame_;
  Emitter& emit_;
  const Body& body_;
  const TilePlan& plan_;
  BlockedLoops sum_;
  mlir::Type element_;
  int64_t columns_;
  int64_t vectors_;
  Position position_;
};

}  // namespace

void write_contraction(KernelWriter& writer) {
  const Body& body = writer.body();
  const TilePlan plan(body, writer.target());
  const int64_t batches = ir::product(ir::select(plan.sizes, plan.batched));
  writer.add_phase(
      batches * plan.blocks * plan.panels, body.is_worth_threads(), [&](const Frame& frame, Value task) {
        Emitter& emit = frame.emit();
        const Values counters =
            emit.unflatten(task, plan.panels_outermost ? Shape{batches, plan.panels, plan.blocks}
                                                       : Shape{batches, plan.blocks, plan.panels});
        const Value column = emit.multiply(counters[plan.panels_outermost ? 1 : 2], plan.columns);
        Position position(plan.sizes.size());
        emit.unflatten_into(position, counters[0], plan.batched, plan.sizes);
        position[plan.column_dim] = column;
        emit.for_piece(column, plan.sizes[plan.column_dim], plan.columns, [&](int64_t columns) {
          PanelTask(frame, body, plan, columns, position).emit(counters[plan.panels_outermost ? 2 : 1]);
        });
      });
}

}  // namespace braze::codegen
