#include "ir/marks.h"
#include "passes/gpu/library_calls.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Value;
using runtime::cuda::Matrix;

/// Of a tensor whose last two dims are the matrix. Null if cuBLASLt could not address it.
std::optional<Matrix> as_matrix(const Linear& placement, llvm::ArrayRef<Size> shape) {
  const int64_t row = std::ssize(shape) - 2;
  const Size down = placement.step(row);
  const Size across = placement.step(row + 1);
  const bool is_row_major = across == 1 && down >= shape[row + 1];
  if (!is_row_major && (down != 1 || across < shape[row])) return std::nullopt;
  Size batches = 1;
  Size batch_stride;
  for (int64_t dim = row - 1; dim >= 0; batches *= shape[dim--]) {
    if (shape[dim] == 1) continue;
    if (batches == 1) batch_stride = placement.step(dim);
    if (placement.step(dim) != batch_stride * batches || placement.step(dim) < 0) return std::nullopt;
  }
  if (!fit_libraries({down, across})) return std::nullopt;
  return Matrix{down.word(), across.word(), batch_stride.word(), placement.offset.word()};
}

/// The same views, of another source.
Value with_source(mlir::OpBuilder& builder, Value value, Value source) {
  auto view = value.getDefiningOp<ViewOp>();
  return view ? create_view(builder, with_source(builder, view.getSource(), source), shape_of(view),
                            map_of(view))
              : source;
}

/// The operand without the dim that it ignores, and with the two given dims last.
Value matrix_of(mlir::OpBuilder& builder, Value operand, int64_t row, int64_t column) {
  const int64_t batch_rank = rank_of(operand) - 3;
  Dims dims = sequence(batch_rank);
  dims.insert(dims.end(), {row, column});
  IndexMap map(rank_of(operand));
  for (const auto [position, dim] : llvm::enumerate(dims))
    map[dim] = Index::dim(static_cast<int64_t>(position));
  return create_view(builder, operand, select(shape_of(operand), dims), map);
}

bool is_plain_matmul(ContractOp op) {
  const int64_t k = rank_of(op);
  const llvm::ArrayRef<Size> loops = shape_of(op.getLhs());
  if (k < 2 || std::ssize(loops) != k + 1 || llvm::is_contained(loops.take_back(3), 1) ||
      !fit_libraries(loops) || !fit_libraries(size_of(op)))
    return false;
  for (const Value operand : op->getOperands()) {
    for (auto view = operand.getDefiningOp<ViewOp>(); view; view = view.getSource().getDefiningOp<ViewOp>()) {
      if (!is_strided(view)) return false;
    }
  }
  return !access_of(op.getLhs()).depends_on(k - 1) && !access_of(op.getRhs()).depends_on(k - 2);
}

MapOp only_user(mlir::Operation* op, MapKind kind) {
  auto user = op->hasOneUse() ? llvm::dyn_cast<MapOp>(*op->user_begin()) : nullptr;
  return user && user.getKind() == kind && user.getInputs()[0].getDefiningOp() == op ? user : nullptr;
}

/// What the library does to the product before it stores it.
struct Epilogue {
  Epilogue(ContractOp op, const Factors& factors) : ops{op} {
    const auto rounding_of = [&](mlir::Operation* value) {
      if (!factors.widening) return MapOp();
      return only_user(value, factors.widening == MapKind::From_BF16 ? MapKind::To_BF16 : MapKind::To_F16);
    };
    // A bias has the type of the result.
    MapOp sum = only_user(op, MapKind::Add);
    if (sum && rank_of(op) == 2 && (!factors.widening || rounding_of(sum))) take_bias(sum, factors);
    if (const MapOp rounding = rounding_of(ops.back())) ops.push_back(rounding);
  }

  /// It has to be a row of numbers in memory.
  void take_bias(MapOp sum, const Factors& factors) {
    Value term = sum.getInputs()[1];
    if (factors.widening) {
      auto widened = behind_views(term).getDefiningOp<MapOp>();
      if (!widened || widened.getKind() != *factors.widening) return;
      mlir::OpBuilder builder(sum);
      term = with_source(builder, term, widened.getInputs()[0]);
    }
    if (!lasting_read(term, sum) || access_of(term).stride(0) != 0 || access_of(term).stride(1) != 1) return;
    bias = term;
    ops.push_back(sum);
  }

  llvm::SmallVector<mlir::Operation*> ops;  ///< The contraction, and those that it takes over.
  Value bias;
};

}  // namespace

bool call_matmul(ContractOp op) {
  if (!is_plain_matmul(op)) return false;
  const int64_t k = rank_of(op);
  const Shape loops = shape_of(op.getLhs()).vec();
  const Factors factors(behind_views(op.getLhs()), behind_views(op.getRhs()));
  runtime::cuda::Matmul matmul{factors.type, product(Sizes(loops).first(k - 2)).word(), loops[k - 2].word(),
                               loops[k - 1].word(), loops[k].word()};
  matmul.is_exact = op->hasAttr(kExactAttribute);
  const Epilogue epilogue(op, factors);
  mlir::Operation* last = epilogue.ops.back();
  mlir::OpBuilder builder(last);

  llvm::SmallVector<Value> buffers;
  const auto place = [&](Value value) {
    ReadOp read = lasting_read(value, last);
    std::optional<Matrix> matrix =
        read ? as_matrix(access_of(value).address.linear, shape_of(value)) : std::nullopt;
    if (!matrix) {
      read = materialize(builder, value, sequence(rank_of(value)));
      matrix = as_matrix(placement_of(read), shape_of(read));
    }
    buffers.push_back(read.getBuffer());
    return matrix.value_or(Matrix());
  };
  matmul.lhs = place(matrix_of(builder, with_source(builder, op.getLhs(), factors.values[0]), k - 2, k));
  matmul.rhs = place(matrix_of(builder, with_source(builder, op.getRhs(), factors.values[1]), k, k - 1));

  // A call cannot be skipped after a failed check, so it writes only to temporaries.
  Value result = last->getResult(0);
  const Linear dense{0, dense_strides(shape_of(op))};
  auto write = result.hasOneUse() ? llvm::dyn_cast<WriteOp>(last->getNextNode()) : nullptr;
  const bool writes_directly =
      write && write.getValue() == result && write.getBuffer().getDefiningOp<AllocOp>() &&
      size_of(write.getBuffer()) == size_of(op) &&
      same_over(shape_of(op), Index(placement_of(write)), Index(dense)) &&
      llvm::all_of(write.getBuffer().getUsers(),
                   [&](mlir::Operation* user) { return last->isBeforeInBlock(user); });
  buffers.push_back(writes_directly ? write.getBuffer()
                                    : create_alloc(builder, op.getLoc(), element_of(result), size_of(op)));
  matmul.result = {matmul.n, 1, (loops[k - 2] * loops[k - 1]).word()};
  matmul.result_type =
      factors.widening && element_of(result).isF32() ? runtime::cuda::Real::Float : factors.type;
  if (epilogue.bias) {
    buffers.push_back(behind_views(epilogue.bias).getDefiningOp<ReadOp>().getBuffer());
    matmul.bias_offset = access_of(epilogue.bias).address.linear.offset.word();
  }
  create_library_call(builder, op.getLoc(), "matmul", buffers, 2, encode(matmul));
  ReadOp stored = ReadOp::create(builder, op.getLoc(), result.getType(), buffers[2], 0, dense.steps);
  pass_mark(last, stored);
  result.replaceAllUsesWith(stored);
  if (writes_directly) write.erase();
  for (mlir::Operation* replaced : llvm::reverse(epilogue.ops)) replaced->erase();
  return true;
}

}  // namespace braze::passes
