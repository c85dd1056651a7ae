#include "codegen/cpu/epilogue.h"

#include <mlir/Dialect/Vector/IR/VectorOps.h>

#include "codegen/scalar_rules.h"

namespace braze::codegen {
namespace {

constexpr int64_t kSweptAhead = 64;

}  // namespace

void Epilogue::for_each_row(llvm::function_ref<void(Position&, Value)> body) const {
  const Value first = corner_[plan_.row_dim];
  emit_.loop(first, row_end_, 1, [&](Value row) {
    Position position = corner_;
    position[plan_.row_dim] = row;
    body(position, emit_.subtract(row, first));
  });
}

void Epilogue::prefetch_lines(int64_t columns) const {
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
      prefetch(emit_,
               frame_.pointer(*stream)
                   .plus(emit_, emit_.evaluate(stream->access.address, position))
                   .plus(emit_, ahead),
               columns);
  });
}

Value Epilogue::gather_dots(const Pointer& accumulators, int64_t columns) const {
  const Value zero = emit_.number(accumulators.element, 0);
  Values dots(plan_.width, zero);
  for (int64_t column = 0; column < columns; ++column) {
    const Value partial = load_vector(emit_, accumulators.plus(emit_, column * plan_.width), plan_.width);
    dots[column] =
        emit_.make<mlir::vector::ExtractOp>(emit_combine_lanes(emit_, ir::ReduceKind::Sum, partial), 0);
  }
  return emit_.make<mlir::vector::FromElementsOp>(mlir::VectorType::get({plan_.width}, accumulators.element),
                                                  dots);
}

void Epilogue::apply(const Pointer& sums, const Piece& piece) const {
  const int64_t columns = piece.length;
  const bool doubles =
      body_.has_long_chains() && !plan_.is_dot && !piece.count && columns % (2 * plan_.width) == 0;
  const int64_t width = plan_.width * (doubles ? 2 : 1);
  for_each_row([&](Position& position, Value row) {
    const Pointer row_sums = sums.plus(emit_, emit_.multiply(row, plan_.vectors_for(columns) * plan_.width));
    const auto finish = [&](Value column, const Lanes& lanes) {
      position[plan_.column_dim] = emit_.add(corner_[plan_.column_dim], column);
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

}  // namespace braze::codegen
