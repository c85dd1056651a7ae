#include "codegen/emitter.h"

#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/TypeUtilities.h>

#include "ir/ops.h"

namespace braze::codegen {

namespace arith = mlir::arith;
namespace scf = mlir::scf;

mlir::Type shaped_like(mlir::Type model, mlir::Type element) {
  auto vector = llvm::dyn_cast<mlir::VectorType>(model);
  return vector ? vector.clone(element) : element;
}

Emitter::Emitter(mlir::ModuleOp module, llvm::StringRef name, mlir::TypeRange parameters)
    : ImplicitLocOpBuilder(module.getLoc(), module.getContext()), module_(module) {
  setInsertionPointToEnd(module.getBody());
  function_ = make<mlir::func::FuncOp>(name, getFunctionType(parameters, {}));
  setInsertionPointToStart(function_.addEntryBlock());
  setInsertionPoint(make<mlir::func::ReturnOp>());
}

void Emitter::make_internal() {
  function_->setAttr("llvm.linkage",
                     mlir::LLVM::LinkageAttr::get(getContext(), mlir::LLVM::Linkage::Internal));
}

Value Emitter::constant(mlir::Type type, mlir::TypedAttr value) {
  if (auto vector = llvm::dyn_cast<mlir::VectorType>(type))
    value = mlir::DenseElementsAttr::get(vector, value);
  return make<arith::ConstantOp>(value);
}

Value Emitter::number(mlir::Type type, double value) {
  return constant(type, ir::number_attribute(mlir::getElementTypeOrSelf(type), value));
}

Value Emitter::index(ir::Size size) {
  if (size.is_constant()) return constant(getI64Type(), getI64IntegerAttr(size.word()));
  if (const Value known = sizes_.lookup(size.word())) return known;
  const ir::Size::Parts parts = size.parts();
  for (const ir::Size operand : {parts.first, parts.second}) {
    if (!operand.is_constant()) index(operand);
  }
  const InsertionGuard guard(*this);
  last_size_ ? setInsertionPointAfterValue(last_size_) : setInsertionPointToStart(&function_.front());
  last_size_ = compute(parts);
  return sizes_[size.word()] = last_size_;
}

Value Emitter::compute(const ir::Size::Parts& parts) {
  using Kind = ir::Size::Kind;
  const auto [kind, first, second] = parts;
  if (kind == Kind::Symbol) {
    return make<mlir::LLVM::LoadOp>(
        getI64Type(),
        make<mlir::LLVM::GEPOp>(symbols_.getType(), getI64Type(), symbols_, mlir::ValueRange{index(first)}));
  }
  const Value a = index(first);
  if (kind == Kind::Sum) return make<arith::AddIOp>(a, index(second));
  if (kind == Kind::Product) return make<arith::MulIOp>(a, index(second));
  if (kind == Kind::Minimum) return min(a, second);
  if (kind == Kind::Maximum) return make<arith::MaxSIOp>(a, index(second));
  return ir::is_never_negative(first) ? divide(a, second) : divide_signed(a, second);
}

Value Emitter::index_like(Value model, ir::Size size) {
  if (size.is_constant()) return constant(model.getType(), getI64IntegerAttr(size.word()));
  Value value = index(size);
  match_widths(model, value);
  return value;
}

Value Emitter::divide_signed(Value a, ir::Size b) {
  // Moves a numerator that padding made negative above zero, where unsigned division rounds down.
  constexpr int64_t kBias = int64_t{1} << 30;
  const Value divisor = index_like(a, b);
  const Value bias = b.is_constant() ? index(b * kBias) : multiply(divisor, kBias);
  return add(make<arith::DivUIOp>(add(a, bias), divisor), -kBias);
}

Value Emitter::lane_numbers(int64_t width) {
  const auto type = mlir::VectorType::get({width}, getI64Type());
  return make<arith::ConstantOp>(mlir::DenseIntElementsAttr::get(type, llvm::ArrayRef(ir::sequence(width))));
}

Value Emitter::splat(Value value, int64_t width) {
  if (llvm::isa<mlir::VectorType>(value.getType())) return value;
  return make<mlir::vector::BroadcastOp>(mlir::VectorType::get({width}, value.getType()), value);
}

void Emitter::match_widths(Value& a, Value& b) {
  if (auto vector = llvm::dyn_cast<mlir::VectorType>(a.getType())) b = splat(b, vector.getNumElements());
  if (auto vector = llvm::dyn_cast<mlir::VectorType>(b.getType())) a = splat(a, vector.getNumElements());
}

Value Emitter::add(Value a, Value b) {
  if (!a || !b) return a ? a : b;
  match_widths(a, b);
  return make<arith::AddIOp>(a, b);
}

Value Emitter::multiply(Value a, ir::Size b) { return b == 1 ? a : make<arith::MulIOp>(a, index_like(a, b)); }

Value Emitter::divide(Value a, ir::Size b) { return b == 1 ? a : make<arith::DivUIOp>(a, index_like(a, b)); }

Value Emitter::remainder(Value a, ir::Size b) { return make<arith::RemUIOp>(a, index_like(a, b)); }

Value Emitter::compare(arith::CmpIPredicate predicate, Value a, ir::Size b) {
  return make<arith::CmpIOp>(predicate, a, index_like(a, b));
}

Value Emitter::both(Value a, Value b) {
  if (!a || !b) return a ? a : b;
  match_widths(a, b);
  return make<arith::AndIOp>(a, b);
}

Value Emitter::evaluate(const ir::Linear& form, const Position& position) {
  Value sum;
  for (int64_t dim = 0; dim < std::ssize(position); ++dim) {
    if (position[dim] && form.step(dim) != 0) sum = add(sum, multiply(position[dim], form.step(dim)));
  }
  // The constant goes last, where it can become part of an instruction's address.
  const int64_t constant = form.offset.constant_term();
  return sum ? add(add(sum, form.offset - constant), constant) : index(form.offset);
}

Value Emitter::evaluate(const ir::Index& index, const Position& position) {
  Value sum = evaluate(index.linear, position);
  for (const ir::Quotient& q : index.quotients)
    sum = add(sum, multiply(divide_signed(evaluate(q.numerator, position), q.divisor), q.scale));
  return sum;
}

Values Emitter::unflatten(Value count, ir::Sizes sizes) {
  Values counters(sizes.size());
  for (size_t i = sizes.size(); i-- > 0;) {
    if (sizes[i] == 1) {
      counters[i] = index(0);
    } else if (ir::product(sizes.first(i)) == 1) {
      counters[i] = count;
    } else {
      counters[i] = remainder(count, sizes[i]);
      count = divide(count, sizes[i]);
    }
  }
  return counters;
}

void Emitter::unflatten_into(Position& position, Value count, ir::Ints dims, ir::Sizes sizes_by_dim) {
  for (const auto [dim, counter] : llvm::zip(dims, unflatten(count, ir::select(sizes_by_dim, dims)))) {
    position[dim] = counter;
  }
}

Values Emitter::fold(Value begin, Value end, const Values& initial,
                     llvm::function_ref<Values(Value, const Values&)> body) {
  const auto build = [&](mlir::OpBuilder&, mlir::Location, Value counter, mlir::ValueRange carried) {
    make<scf::YieldOp>(body(counter, carried));
  };
  return make<scf::ForOp>(begin, end, index(1), initial, build).getResults();
}

void Emitter::loop(Value begin, Value end, int64_t step, llvm::function_ref<void(Value)> body) {
  auto op = make<scf::ForOp>(begin, end, index(step));
  const InsertionGuard guard(*this);
  setInsertionPointToStart(op.getBody());
  body(op.getInductionVar());
}

Values Emitter::choose(Value condition, llvm::function_ref<Values()> then,
                       llvm::function_ref<Values()> otherwise) {
  return make<scf::IfOp>(
             condition, [&](mlir::OpBuilder&, mlir::Location) { make<scf::YieldOp>(then()); },
             [&](mlir::OpBuilder&, mlir::Location) { make<scf::YieldOp>(otherwise()); })
      .getResults();
}

void Emitter::when(Value condition, llvm::function_ref<void()> then, llvm::function_ref<void()> otherwise) {
  const auto run = [](llvm::function_ref<void()> branch) {
    if (branch) branch();
    return Values();
  };
  choose(condition, [&] { return run(then); }, [&] { return run(otherwise); });
}

Values Emitter::choose_piece(Value start, ir::Size size, int64_t piece,
                             llvm::function_ref<Values(const Piece&)> body) {
  const ir::Size rest = size % piece;
  const auto whole = [&] { return body({piece}); };
  if (rest == 0) return whole();
  if (!rest.is_constant()) {
    const Value left = subtract(index(size), start);
    return choose(
        compare(arith::CmpIPredicate::slt, left, piece), [&] { return body({piece, left}); }, whole);
  }
  const auto last = [&] { return body({rest.pinned()}); };
  return size == rest ? last() : choose(equals(start, size - rest), last, whole);
}

void Emitter::for_piece(Value start, ir::Size size, int64_t piece,
                        llvm::function_ref<void(const Piece&)> body) {
  choose_piece(start, size, piece, [&](const Piece& chosen) {
    body(chosen);
    return Values();
  });
}

}  // namespace braze::codegen
