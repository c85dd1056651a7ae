// contract(widen(a), widen(b)) -> contract(words(a), words(b)) {terms}, where one instruction multiplies and
// adds all the narrow terms in a word of 32 bits. A word takes one term from each half, or quarter, of the
// sum: that keeps the layout of its operand, whichever dim is innermost.
#include "passes/narrow.h"
#include "passes/passes.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Value;
using Format = Narrow::Format;

// Making the words is a pass over each operand.
constexpr int64_t kFewestReuses = 16;
constexpr int64_t kFewestTerms = 16;
constexpr double kSignOfByte = 0x80;

/// The dim of the view's source that is the loop `dim`, if no other moves along that.
std::optional<int64_t> source_dim(ViewOp view, int64_t dim) {
  const IndexMap map = map_of(view);
  const auto moves = [&](const Index& index) { return index.depends_on(dim); };
  if (llvm::count_if(map, moves) != 1) return std::nullopt;
  const int64_t found = llvm::find_if(map, moves) - map.begin();
  const bool is_whole = shape_of(view.getSource())[found] == shape_of(view)[dim] &&
                        same_over(shape_of(view), map[found], Index::dim(dim));
  const bool has_gaps = view.getDilation() && view.getDilationAttr()[found] != 1;
  return is_whole && !has_gaps ? std::optional(found) : std::nullopt;
}

struct Factor {
  ViewOp view;
  Narrow narrow;

  static std::optional<Factor> of(Value operand) {
    auto view = operand.getDefiningOp<ViewOp>();
    if (!view || (view.getFillAttr() && view.getFillAttr() != number_attribute(element_of(view), 0)))
      return std::nullopt;
    const std::optional<Narrow> narrow = Narrow::behind(view.getSource());
    return narrow ? std::optional(Factor{view, *narrow}) : std::nullopt;
  }

  int64_t reuses() const { return size_of(ViewOp(view)).hint() / size_of(narrow.bits).hint(); }

  /// With `count` terms of the loop `dim` in each word, and `offset` added to each term.
  Value words(mlir::OpBuilder& builder, int64_t dim, int64_t count, double offset) {
    const int64_t along = source_dim(view, dim).value_or(0);
    const int64_t bits = 32 / count;
    Shape shape = shape_of(narrow.bits).vec();
    const Size size = std::exchange(shape[along], ceil_div(shape[along], count));
    Value words;
    for (int64_t part = 0; part < count; ++part) {
      IndexMap map = identity_map(std::ssize(shape));
      map[along] = map[along] + (shape[along] * part);
      auto slice = create_view(builder, narrow.bits, shape, map).getDefiningOp<ViewOp>();
      if (size % count != 0) slice.setFillAttr(number_attribute(element_of(slice), 0));
      Value term = MapOp::create(builder, view.getLoc(), tensor_type(shape, builder.getI32Type()),
                                 MapKind::Cast, mlir::ValueRange{slice}, nullptr);
      if (offset != 0) term = with_number(builder, MapKind::Add, term, offset);
      term = with_number(builder, MapKind::And, term, narrow.format == Format::U8 ? 0xFF : (1 << bits) - 1);
      if (part > 0) term = with_number(builder, MapKind::Shl, term, static_cast<double>(bits * part));
      words = part > 0 ? create_map(builder, view.getLoc(), MapKind::Or, {words, term}) : term;
    }
    Shape loops = shape_of(view).vec();
    loops[dim] = shape[along];
    auto result = create_view(builder, words, loops, map_of(view)).getDefiningOp<ViewOp>();
    if (view.getFillAttr()) result.setFillAttr(builder.getI32IntegerAttr(0));
    result.setDilationAttr(view.getDilationAttr());
    return result;
  }
};

std::optional<Terms> terms_for(Format lhs, Format rhs, const Target& target) {
  if (lhs == Format::BF16) return target.has_bf16_pairs ? std::optional(Terms::BF16_Pairs) : std::nullopt;
  if (target.has_byte_quads && lhs != rhs) return lhs == Format::U8 ? Terms::U8_I8_Quads : Terms::I8_U8_Quads;
  if (target.has_byte_quads && lhs == Format::I8) return Terms::I8_U8_Quads;
  return target.has_i16_pairs ? std::optional(Terms::I16_Pairs) : std::nullopt;
}

/// The longest sum that both factors can be cut along.
std::optional<int64_t> choose_dim(ContractOp op, const Factor& lhs, const Factor& rhs) {
  std::optional<int64_t> best;
  const llvm::ArrayRef<Size> loops = shape_of(op.getLhs());
  for (int64_t dim = rank_of(op); dim < std::ssize(loops); ++dim) {
    if (source_dim(lhs.view, dim) && source_dim(rhs.view, dim) &&
        loops[dim].hint() >= (best ? loops[*best].hint() : kFewestTerms))
      best = dim;
  }
  return best;
}

/// sum(a * b) = sum(a * (b + 128)) - 128 * sum(a)
void undo_offset(mlir::OpBuilder& builder, ContractOp op, Value lhs) {
  const int64_t column = op.getChannels()[0];
  Shape loops = shape_of(lhs).vec();
  loops[column] = 1;
  Dims axes = sequence(std::ssize(loops));
  axes.erase(axes.begin(), axes.begin() + rank_of(op));
  const Value sums = create_reduce(builder, op.getLoc(), ReduceKind::Sum,
                                   create_view(builder, lhs, loops, identity_map(std::ssize(loops))), axes);
  IndexMap spread = identity_map(rank_of(op));
  spread[column] = 0;
  const Value excess =
      create_view(builder, with_number(builder, MapKind::Mul, sums, kSignOfByte), shape_of(op), spread);
  builder.setInsertionPointAfter(op);
  const Value result = create_map(builder, op.getLoc(), MapKind::Sub, {op.getResult(), excess});
  op.getResult().replaceAllUsesExcept(result, result.getDefiningOp());
}

void pack(ContractOp op, const Target& target) {
  std::optional<Factor> lhs = Factor::of(op.getLhs());
  std::optional<Factor> rhs = Factor::of(op.getRhs());
  if (!lhs || !rhs) return;
  const std::optional<Terms> terms = terms_for(lhs->narrow.format, rhs->narrow.format, target);
  const std::optional<int64_t> dim = choose_dim(op, *lhs, *rhs);
  // Integers have no other tiles.
  const bool pays = element_of(op).isInteger() || std::min(lhs->reuses(), rhs->reuses()) >= kFewestReuses;
  if (!terms || !dim || !pays) return;
  const bool has_offset = terms == Terms::I8_U8_Quads && rhs->narrow.format == Format::I8;
  const int64_t count = terms_in_word(*terms);
  mlir::OpBuilder builder(op);
  op->setOperands(
      {lhs->words(builder, *dim, count, 0), rhs->words(builder, *dim, count, has_offset ? kSignOfByte : 0)});
  op.setTerms(terms);
  if (has_offset) undo_offset(builder, op, lhs->view);
}

}  // namespace

std::optional<Terms> terms_in_tiles(ContractOp op, const Target& target) {
  const std::optional<Factor> lhs = Factor::of(op.getLhs());
  const std::optional<Factor> rhs = Factor::of(op.getRhs());
  return lhs && rhs ? terms_for(lhs->narrow.format, rhs->narrow.format, target) : std::nullopt;
}

void pack_terms(FuncOp function, const Target& target) {
  bool has_changed = false;
  for (ContractOp op : llvm::make_early_inc_range(function.getOps<ContractOp>())) {
    if (!op.getTerms()) pack(op, target);
    has_changed = has_changed || op.getTerms() || element_of(op).isInteger();
    if (element_of(op).isInteger() && !op.getTerms()) expand_contraction(op);
  }
  if (has_changed) simplify(function, target);
}

}  // namespace braze::passes
