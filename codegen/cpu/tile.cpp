#include "codegen/cpu/tile.h"

#include "codegen/cpu/multiply_add.h"
#include "codegen/scalar_rules.h"

namespace braze::codegen {
namespace {

// Shorter sums would notice the cost of a call.
constexpr int64_t kStepsWorthCall = 8;

/// One step of the sum: every row times every vector of the panel.
class Step {
 public:
  Step(Emitter& emit, const Body& body, const TilePlan& plan, const TileWork& work, const TileShape& shape)
      : emit_(emit),
        lhs_(body.factors[0].access),
        rhs_(body.factors[1].access),
        plan_(plan),
        work_(work),
        shape_(shape),
        columns_(shape.columns.length) {}

  Values along_columns(Value number, const Values& tile) const {
    const int64_t width = plan_.width;
    const Pointer rhs = work_.rhs.plus(emit_, emit_.evaluate(rhs_.address, work_.position));
    Values panel;
    for (int64_t lane = 0; lane < columns_; lane += width) {
      const Value count = shape_.columns.count ? emit_.add(shape_.columns.count, -lane) : Value();
      const Value mask = emit_mask(emit_, {plan_.lane_dim, width, std::min(width, columns_ - lane), count});
      panel.push_back(load_vector(emit_, rhs.plus(emit_, lane), width, mask));
    }
    if (plan_.prefetched > 0)
      prefetch(emit_, work_.upcoming.plus(emit_, emit_.multiply(number, plan_.prefetched)), plan_.prefetched,
               CacheLevel::Second);
    const Value first_row =
        plan_.stages ? emit_.multiply(number, plan_.rows) : emit_.evaluate(lhs_.address, work_.position);
    return multiply_rows(tile, panel, first_row,
                         [&](const Pointer& row) { return emit_.splat(load_scalar(emit_, row), width); });
  }

  Values along_sum(const Values& tile) const {
    const int64_t width = plan_.width;
    Position position = work_.position;
    position[plan_.lane_dim] = emit_.multiply(position[plan_.lane_dim], width);
    return emit_.choose_piece(
        position[plan_.lane_dim], plan_.sizes[plan_.lane_dim], width, [&](const Piece& piece) {
          const Value mask = emit_mask(emit_, {plan_.lane_dim, width, piece.length, piece.count});
          const auto load = [&](const Pointer& pointer) { return load_vector(emit_, pointer, width, mask); };
          const Pointer first_column = work_.rhs.plus(emit_, emit_.evaluate(rhs_.address, position));
          Values panel;
          for (int64_t column = 0; column < columns_; ++column)
            panel.push_back(load(first_column.plus(emit_, column * rhs_.stride(plan_.column_dim))));
          return multiply_rows(tile, panel, emit_.evaluate(lhs_.address, position), load);
        });
  }

 private:
  Values multiply_rows(Values tile, const Values& panel, Value first_row,
                       llvm::function_ref<Value(const Pointer&)> load_row) const {
    const int64_t vectors = std::ssize(panel);
    const Pointer start = work_.lhs.plus(emit_, first_row);
    for (int64_t row = 0; row < std::ssize(tile) / vectors; ++row) {
      const ir::Size stride = lhs_.stride(plan_.row_dim);
      const Value offset = row < shape_.sure_rows
                               ? emit_.index(row * stride)
                               : emit_.multiply(emit_.min(emit_.add(shape_.rows.count, -1), row), stride);
      const Value factor = load_row(start.plus(emit_, offset));
      for (int64_t vector = 0; vector < vectors; ++vector) {
        Value& accumulator = tile[(row * vectors) + vector];
        accumulator = multiply_add(emit_, plan_.terms, factor, panel[vector], accumulator);
      }
    }
    return tile;
  }

  Emitter& emit_;
  const ir::Access& lhs_;
  const ir::Access& rhs_;
  const TilePlan& plan_;
  const TileWork& work_;
  const TileShape& shape_;
  int64_t columns_;
};

}  // namespace

Values TileLoops::walk(Emitter& emit, Value run, Position& position, Values carried,
                       llvm::function_ref<Values(Value, const Values&)> step) const {
  std::vector<ir::Guard> untested = plan_.guards;
  const auto test_guards = [&](size_t depth, const Values& values, BlockedLoops::Continue inside) {
    const auto ready = std::ranges::partition(untested, [&](const ir::Guard& guard) {
      return llvm::any_of(llvm::drop_begin(plan_.summed, depth),
                          [&](int64_t dim) { return guard.index.depends_on(dim); });
    });
    const Value passes = emit_guards(emit, ready, position);
    untested.erase(ready.begin(), ready.end());
    return passes ? emit.choose(
                        passes, [&] { return inside(values); }, [&] { return values; })
                  : inside(values);
  };
  const auto count_step = [&](Values values) {
    const Value number = values.pop_back_val();
    values = step(number, values);
    values.push_back(emit.add(number, 1));
    return values;
  };
  carried.push_back(emit.index(0));
  carried = sum_.emit_run(emit, run, position, carried, count_step, test_guards);
  carried.pop_back();
  return carried;
}

void TileLoops::emit_inline(Emitter& emit, TileWork work, const TileShape& shape) const {
  const Step step(emit, body_, plan_, work, shape);
  const Values zeros(shape.rows.length * plan_.vectors_for(shape.columns.length),
                     emit.number(mlir::VectorType::get({plan_.width}, work.sums.element), 0));
  const auto add_term = [&](Value number, const Values& sums) {
    return plan_.is_dot ? step.along_sum(sums) : step.along_columns(number, sums);
  };
  const Values tile = walk(emit, work.run, work.position, zeros, add_term);
  const auto keep = [&](bool add) {
    for (int64_t i = 0; i < std::ssize(tile); ++i) {
      const Pointer slot = work.sums.plus(emit, i * plan_.width);
      store_vector(
          emit, slot,
          add ? emit_combine(emit, ir::ReduceKind::Sum, load_vector(emit, slot, plan_.width), tile[i])
              : tile[i]);
    }
  };
  runs() == 1 ? keep(false) : emit.when(emit.equals(work.run, 0), [&] { keep(false); }, [&] { keep(true); });
}

/// In a function of its own, the tile has all registers. Inline, LLVM may give some to the epilogue's
/// constants, and spill sums instead.
void TileLoops::emit_tile(Emitter& emit, const TileWork& work, const TileShape& shape) const {
  if (ir::product(ir::select(plan_.steps, plan_.summed)).hint() < kStepsWorthCall)
    return emit_inline(emit, work, shape);
  TileWork inside = work;
  TileShape inside_shape = shape;
  Value symbols = emit.symbols();
  llvm::SmallVector<Value*> parameters = {
      &inside.lhs.address, &inside.rhs.address,      &inside.sums.address,        &inside.upcoming.address,
      &inside.run,         &inside_shape.rows.count, &inside_shape.columns.count, &symbols};
  llvm::append_range(parameters, llvm::make_pointer_range(inside.position));
  llvm::erase_if(parameters, [](const Value* value) { return !*value; });
  const Values arguments = llvm::map_to_vector(parameters, [](const Value* value) { return *value; });

  const std::string name = emit.function().getName().str() + "_tile" + std::to_string(shape.rows.length) +
                           "x" + std::to_string(shape.columns.length) +
                           (shape.columns.count ? "_masked" : "");
  Emitter callee(emit.module(), name, mlir::ValueRange(arguments).getTypes());
  callee.make_internal();
  for (const auto [parameter, argument] : llvm::zip(parameters, callee.function().getArguments()))
    *parameter = argument;
  callee.set_symbols(symbols);
  emit_inline(callee, inside, inside_shape);
  emit.make<mlir::func::CallOp>(callee.function(), arguments);
}

}  // namespace braze::codegen
