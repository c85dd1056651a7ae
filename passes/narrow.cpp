#include "passes/narrow.h"

#include "passes/digits.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

constexpr int kMaxMaps = 20;

Value behind_strided_views(Value value) {
  auto view = value.getDefiningOp<ViewOp>();
  return view && is_strided(view) ? behind_strided_views(view.getSource()) : value;
}

/// The one write that fills a temporary. A reshape that joins dims goes through such a buffer.
WriteOp sole_write(ReadOp read) {
  if (!read || !read.getBuffer().getDefiningOp<AllocOp>()) return nullptr;
  const auto others = llvm::filter_to_vector(read.getBuffer().getUsers(),
                                             [](Operation* user) { return !llvm::isa<ReadOp>(user); });
  return others.size() == 1 && others[0]->isBeforeInBlock(read) ? llvm::dyn_cast<WriteOp>(others[0])
                                                                : nullptr;
}

/// Null if the map is too costly to compute again for each use.
MapOp as_cheap_map(Value value) {
  auto map = value.getDefiningOp<MapOp>();
  return map && is_cheap(map.getKind()) ? map : nullptr;
}

/// `budget` counts the maps that may still be met.
bool is_decoded_within(Value value, int& budget) {
  value = behind_strided_views(value);
  if (llvm::isa_and_present<ReadOp, ConstantOp, IotaOp>(value.getDefiningOp())) return true;
  MapOp map = as_cheap_map(value);
  if (!map || budget == 0) return false;
  --budget;
  return llvm::all_of(map.getInputs(), [&](Value input) { return is_decoded_within(input, budget); });
}

bool is_kept_anyway(Value value) {
  return llvm::any_of(value.getUsers(), [](Operation* user) {
    auto write = llvm::dyn_cast<WriteOp>(user);
    return write && is_kept(write.getBuffer());
  });
}

// from_bf16(to_bf16(x)) -> x, and the same for f16, where x is a byte, which both hold exactly
Value without_exact_rounding(MapOp map) {
  auto rounded = map.getInputs()[0].getDefiningOp<MapOp>();
  if (!widens(map.getKind()) || !rounded ||
      rounded.getKind() != (map.getKind() == MapKind::From_BF16 ? MapKind::To_BF16 : MapKind::To_F16))
    return map;
  auto cast = rounded.getInputs()[0].getDefiningOp<MapOp>();
  const std::optional<Narrow> narrow =
      cast && cast.getKind() == MapKind::Cast ? Narrow::behind(cast.getInputs()[0]) : std::nullopt;
  return narrow && narrow->format != Narrow::Format::BF16 ? cast : map;
}

}  // namespace

std::optional<Narrow> Narrow::behind(Value value) {
  auto map = value.getDefiningOp<MapOp>();
  if (!map) return std::nullopt;
  const Value input = map.getInputs()[0];
  if (map.getKind() == MapKind::From_BF16) return Narrow{input, Format::BF16};
  if (!element_of(map).isInteger(32)) return std::nullopt;
  if (map.getKind() == MapKind::Cast && element_of(input).isInteger(8)) return Narrow{input, Format::I8};
  if (map.getKind() != MapKind::And || !is_number(map.getInputs()[1], 0xFF)) return std::nullopt;
  const std::optional<Narrow> inner = behind(input);
  return inner ? std::optional(Narrow{inner->bits, Format::U8}) : std::nullopt;
}

Value Narrow::widen(mlir::OpBuilder& builder, Value other) const {
  if (format == Format::BF16) return create_map(builder, other.getLoc(), MapKind::From_BF16, other);
  const Value wide =
      MapOp::create(builder, other.getLoc(), tensor_type(shape_of(other), builder.getI32Type()),
                    MapKind::Cast, other, nullptr);
  return format == Format::U8 ? with_number(builder, MapKind::And, wide, 0xFF) : wide;
}

Value with_number(mlir::OpBuilder& builder, MapKind kind, Value value, double number) {
  const Value constant =
      create_constant(builder, value.getLoc(), shape_of(value), number_attribute(element_of(value), number));
  return create_map(builder, value.getLoc(), kind, {value, constant});
}

bool is_decoded(Value value) {
  int budget = kMaxMaps;
  return is_decoded_within(value, budget);
}

Value unfold(mlir::OpBuilder& builder, Value value, const Shape& loops, const IndexMap& position) {
  const mlir::Type type = tensor_type(loops, element_of(value));
  if (auto view = value.getDefiningOp<ViewOp>(); view && is_strided(view)) {
    if (const std::optional<IndexMap> inner = substitute(map_of(view), position))
      return unfold(builder, view.getSource(), loops, *inner);
  }
  if (auto constant = value.getDefiningOp<ConstantOp>())
    return create_constant(builder, value.getLoc(), loops, constant.getValue());
  if (auto iota = value.getDefiningOp<IotaOp>()) {
    if (const std::optional<Index> index = substitute(index_of(iota), position))
      return create_iota(builder, value.getLoc(), type, *index);
  }
  if (WriteOp write = sole_write(value.getDefiningOp<ReadOp>());
      write && as_cheap_map(write.getValue()) && is_decoded(write.getValue())) {
    const std::optional<Index> address = substitute(Index(placement_of(value)), position);
    if (const auto place =
            address && address->is_linear() ? locate(loops, address->linear, write) : std::nullopt)
      return unfold(builder, write.getValue(), loops, *place);
  }
  MapOp map = as_cheap_map(value);
  const bool unfolds =
      map && (widens(map.getKind()) || Narrow::behind(map) || (is_decoded(map) && !is_kept_anyway(map)));
  if (!unfolds) return create_view(builder, value, loops, position);
  const auto inputs = llvm::map_to_vector(
      map.getInputs(), [&](Value input) { return unfold(builder, input, loops, position); });
  return without_exact_rounding(MapOp::create(builder, value.getLoc(), type, map.getKind(), inputs, nullptr));
}

std::optional<int64_t> group_length(Value value) {
  value = behind_strided_views(value);
  if (MapOp map = as_cheap_map(value); map && map.getInputs().size() == 1)
    return group_length(map.getInputs()[0]);
  WriteOp write = sole_write(value.getDefiningOp<ReadOp>());
  if (!write || !as_cheap_map(write.getValue()) || !is_decoded(write.getValue())) return std::nullopt;
  const llvm::ArrayRef<Size> shape = shape_of(write.getValue());
  if (shape.empty() || !are_constant(shape)) return std::nullopt;
  return shape[order_by_stride(Index(placement_of(write)), shape).back()].pinned();
}

llvm::SmallVector<Value> loads_of(Value unfolded) {
  if (unfolded.getDefiningOp<ViewOp>()) return {unfolded};
  llvm::SmallVector<Value> loads;
  for (const Value input : unfolded.getDefiningOp()->getOperands()) loads.append(loads_of(input));
  return loads;
}

}  // namespace braze::passes
