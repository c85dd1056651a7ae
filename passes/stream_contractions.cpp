// contract(x, view(decode(w))) -> reduce(x * decode(view(w))) {stream}, where x has few rows. Such a product
// takes as long as reading w, so w is read once, as it is stored, and never copied.
#include "passes/narrow.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Value;

// Up to here, even a packed weight would be waited for.
constexpr int64_t kFewRows = 8;
// Up to here, packing a weight for one use costs more than the better tiles gain.
constexpr int64_t kRowsNotWorthPacking = 192;
// Each tile of dots ends with sums across its lanes.
constexpr int64_t kLongSum = 256;
// A smaller weight stays in cache, where fusion with its neighbours gains more.
constexpr int64_t kLargeWeight = 16384;

/// Null if the value is computed.
Value buffer_of(Value load) {
  auto read = behind_views(load).getDefiningOp<ReadOp>();
  return read ? read.getBuffer() : nullptr;
}

/// Training reads a weight in the kernels of its gradient and its update anyway.
bool is_updated_after(Value buffer, ContractOp op) {
  return buffer && is_kept(buffer) && llvm::any_of(buffer.getUsers(), [&](mlir::Operation* user) {
           return llvm::isa<WriteOp>(user) && op->isBeforeInBlock(user);
         });
}

/// The loops of a contraction, with its sum cut at the groups that a weight is decoded in.
std::pair<Shape, IndexMap> loops_for(ContractOp op) {
  Shape loops = shape_of(op.getRhs()).vec();
  IndexMap position = identity_map(std::ssize(loops));
  const std::optional<int64_t> group = group_length(op.getRhs());
  if (group && loops.back().is_constant() && loops.back() % *group == 0) {
    position.back() = position.back() * *group + Index::dim(std::ssize(loops));
    loops.back() /= *group;
    loops.emplace_back(*group);
  }
  return {loops, position};
}

/// How the instructions of the target can take several terms of these at once.
TermsAttr terms_for(Value lhs, Value rhs, const Target& target) {
  const std::optional<Narrow> a = Narrow::behind(lhs);
  if (!a || !Narrow::behind(rhs)) return nullptr;
  const bool is_float = a->format == Narrow::Format::BF16;
  if (!(is_float ? target.has_bf16_pairs : target.has_i16_pairs)) return nullptr;
  return TermsAttr::get(lhs.getContext(), is_float ? Terms::BF16_Pairs : Terms::I16_Pairs);
}

class Candidate {
 public:
  Candidate(ContractOp op, const Target& target)
      : op_(op),
        target_(target),
        column_(op.getChannels()[0]),
        lanes_(target.vector_bytes / bytes_of(element_of(op))) {}

  void try_to_stream() {
    if (!has_few_rows()) return;
    mlir::OpBuilder builder(op_);
    const auto [loops, position] = loops_for(op_);
    const Value rhs = unfold(builder, op_.getRhs(), loops, position);
    const llvm::SmallVector<Value> loads = loads_of(rhs);
    if (loads.empty() || !llvm::all_of(loads, can_resolve)) return;
    const Value weight =
        *llvm::max_element(loads, [](Value a, Value b) { return elements_reached(a) < elements_reached(b); });
    const Access access = access_of(weight);
    const int64_t last = std::ssize(loops) - 1;
    const int64_t lane = access.stride(last) == 1 && loops[last].hint() >= lanes_ ? last : column_;
    Value lhs = create_view(builder, op_.getLhs(), loops, position);
    if (!access.is_strided() || access.stride(lane) != 1 || loops[lane].hint() < lanes_ ||
        !access_of(lhs).is_streamed_along(lane) || !pays(weight, lane))
      return;

    TermsAttr terms;
    if (lane != column_ && loops[lane].hint() >= 2 * lanes_) {
      terms = terms_for(behind_views(lhs), rhs, target_);
      if (terms) lhs = widened_last(builder, lhs);
    }
    Dims axes = sequence(std::ssize(loops));
    axes.erase(axes.begin(), axes.begin() + rank_of(op_));
    const Value products = create_map(builder, op_.getLoc(), MapKind::Mul, {lhs, rhs});
    auto sums =
        create_reduce(builder, op_.getLoc(), ReduceKind::Sum, products, axes).getDefiningOp<ReduceOp>();
    sums.setStream(llvm::ArrayRef<int64_t>{column_, lane});
    sums.setTermsAttr(terms);
    op_.replaceAllUsesWith(sums.getResult());
  }

 private:
  bool has_few_rows() {
    if (op_.getBatchAttr() || !llvm::all_of(op_->getOperands(), can_resolve)) return false;
    const Access lhs = access_of(op_.getLhs());
    const Access rhs = access_of(op_.getRhs());
    rows_ = size_of(op_.getRhs()).hint() / std::max<int64_t>(1, elements_reached(op_.getRhs()));
    terms_ = product(shape_of(op_.getRhs()).drop_front(rank_of(op_))).hint();
    return lhs.is_strided() && rhs.is_strided() && !lhs.depends_on(column_) && rhs.depends_on(column_) &&
           terms_ > 1 && rows_ <= kRowsNotWorthPacking;
  }

  bool pays(Value weight, int64_t lane) {
    const Value buffer = buffer_of(weight);
    const bool is_large = elements_reached(weight) >= kLargeWeight;
    if (is_updated_after(buffer, op_)) return false;
    if (is_steady(op_.getRhs()))
      return is_large && rows_ <= (bytes_of(element_of(weight)) < bytes_of(element_of(op_)) ? kFewRows : 1);
    // The keys and values of a decoder's attention lie in memory, however few they are yet.
    if (rows_ <= kFewRows) return is_large || (buffer && rank_of(op_) > 2);
    return is_large && buffer && !buffer.getDefiningOp() && !op_.getTriangle() && rank_of(op_) == 2 &&
           (lane == column_ || terms_ >= kLongSum);
  }

  /// The rows are used many times, so they are stored, and only widened in the kernel.
  static Value widened_last(mlir::OpBuilder& builder, Value operand) {
    IndexMap position = identity_map(rank_of(operand));
    for (auto view = operand.getDefiningOp<ViewOp>(); view; view = view.getSource().getDefiningOp<ViewOp>())
      position = substitute(map_of(view), position).value_or(IndexMap());
    const Narrow narrow = Narrow::behind(behind_views(operand)).value_or(Narrow());
    return narrow.widen(builder, create_view(builder, narrow.bits, shape_of(operand), position));
  }

  ContractOp op_;
  const Target& target_;
  int64_t column_;
  int64_t lanes_;
  int64_t rows_ = 0;
  int64_t terms_ = 0;
};

}  // namespace

void stream_contractions(FuncOp function, const Target& target) {
  for (const ContractOp op : function.getOps<ContractOp>()) Candidate(op, target).try_to_stream();
  remove_dead_writes(function, target);
}

}  // namespace braze::passes
