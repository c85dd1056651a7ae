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
// The same, where packing lets the tiles use a quicker instruction, or saves decoding the weight for each of
// them.
constexpr int64_t kRowsNotWorthWords = 48;
constexpr int64_t kRowsNotWorthDecoding = 24;
constexpr int64_t kFewMaps = 4;
constexpr int64_t kPieces = 4;
constexpr int64_t kRowsInPieces = 16;
// Each tile of dots ends with sums across its lanes.
constexpr int64_t kLongSum = 256;
// A smaller weight stays in cache, where fusion with its neighbours gains more.
constexpr int64_t kLargeWeight = 16384;

/// Null if the value is computed.
Value buffer_of(Value load) {
  auto read = behind_views(load).getDefiningOp<ReadOp>();
  return read ? read.getBuffer() : nullptr;
}

int64_t maps_in(Value unfolded) {
  auto map = unfolded.getDefiningOp<MapOp>();
  return map ? 1 + llvm::sum_of(llvm::map_range(map.getInputs(), maps_in)) : 0;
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
    }
    if (rows_ > most_rows(rhs, terms)) return;
    if (lane == column_ && rows_ <= kRowsInPieces && rank_of(op_) == 2 && loops.size() == 3 &&
        loops[2].is_constant() && loops[2] % kPieces == 0 && terms_ >= kLongSum)
      return op_.replaceAllUsesWith(in_pieces(builder));
    op_.replaceAllUsesWith(
        stream(builder, terms ? widened_last(builder, lhs) : lhs, rhs, rank_of(op_), {column_, lane}, terms));
  }

 private:
  Value stream(mlir::OpBuilder& builder, Value lhs, Value rhs, int64_t kept, const Dims& column_and_lane,
               TermsAttr terms = nullptr) {
    Dims axes = sequence(rank_of(rhs));
    axes.erase(axes.begin(), axes.begin() + kept);
    const Value products = create_map(builder, op_.getLoc(), MapKind::Mul, {lhs, rhs});
    auto sums =
        create_reduce(builder, op_.getLoc(), ReduceKind::Sum, products, axes).getDefiningOp<ReduceOp>();
    sums.setStream(llvm::ArrayRef(column_and_lane));
    sums.setTermsAttr(terms);
    return sums;
  }

  /// Threads that shared out the columns would each fetch much of the others' part of every row. So they
  /// share out the sum.
  Value in_pieces(mlir::OpBuilder& builder) {
    Shape loops = shape_of(op_.getRhs()).vec();
    loops.back() /= kPieces;
    loops.insert(loops.begin(), kPieces);
    const IndexMap position = {Index::dim(1), Index::dim(2), Index::dim(0) * loops.back() + Index::dim(3)};
    const Value lhs = create_view(builder, op_.getLhs(), loops, position);
    const Value pieces =
        stream(builder, lhs, unfold(builder, op_.getRhs(), loops, position), 3, {column_ + 1, column_ + 1});
    Value total;
    for (int64_t piece = 0; piece < kPieces; ++piece) {
      const Value part = create_view(builder, pieces, shape_of(op_), {piece, Index::dim(0), Index::dim(1)});
      total = total ? create_map(builder, op_.getLoc(), MapKind::Add, {total, part}) : part;
    }
    return total;
  }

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
    // One row makes no register tiles.
    if (rows_ > 1 && is_updated_after(buffer, op_)) return false;
    if (is_steady(op_.getRhs()))
      return is_large && rows_ <= (bytes_of(element_of(weight)) < bytes_of(element_of(op_)) ? kFewRows : 1);
    // The keys and values of a decoder's attention lie in memory, however few they are yet.
    if (rows_ <= kFewRows) return is_large || (buffer && rank_of(op_) > 2);
    // With fewer columns than rows, as in the gradient of a narrow first layer, it is no weight.
    if (shape_of(op_)[column_].hint() < rows_) return false;
    return is_large && buffer && buffer.getDefiningOp() == nullptr && rank_of(op_) == 2 &&
           (lane == column_ || terms_ >= kLongSum);
  }

  int64_t most_rows(Value rhs, TermsAttr terms) {
    if (maps_in(rhs) > kFewMaps) return kRowsNotWorthDecoding;
    const std::optional<Terms> in_tiles = terms_in_tiles(op_, target_);
    return in_tiles && !(terms && terms.getValue() == in_tiles) ? kRowsNotWorthWords : kRowsNotWorthPacking;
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
