#include "ir/ops.h"

#include <deque>

#include <llvm/Support/FormatVariadic.h>

#include "ir/affine.h"
#include "ir/dialect_defs.inc"
#include "ir/enum_defs.inc"
#include "ir/knobs.h"
#define GET_OP_CLASSES
#include "ir/op_defs.inc"

namespace braze::ir {

using mlir::LogicalResult;
using mlir::success;

void BrazeDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "ir/op_defs.inc"
      >();
}

namespace {

bool is_comparison(MapKind kind) { return kind >= MapKind::Eq && kind <= MapKind::Le; }

size_t arity(MapKind kind) {
  if (kind == MapKind::Philox) return 4;
  if (kind == MapKind::Select || kind == MapKind::Fma) return 3;
  return kind < MapKind::Select || kind >= MapKind::Pow ? 2 : 1;
}

mlir::Type map_element(MapKind kind, mlir::ValueRange inputs) {
  const mlir::Type type = element_of(inputs.back());
  if (widens(kind)) return mlir::Float32Type::get(type.getContext());
  if (narrows(kind)) return mlir::IntegerType::get(type.getContext(), 16);
  return is_comparison(kind) ? mlir::IntegerType::get(type.getContext(), 1) : type;
}

Shape without_axes(llvm::ArrayRef<Size> shape, llvm::ArrayRef<int64_t> axes) {
  Shape kept;
  for (const auto [dim, size] : llvm::enumerate(shape)) {
    if (!llvm::is_contained(axes, static_cast<int64_t>(dim))) kept.push_back(size);
  }
  return kept;
}

/// For the scope's symbols alone. A symbolic shape may have no elements.
bool stays_below(Size limit, const Linear& form, Sizes shape) {
  const Shape sizes = to_shape(current(shape));
  const Linear now{form.offset.current(), to_shape(current(form.steps))};
  return (!are_constant(shape) && product(sizes) == 0) ||
         Interval{0, limit.current() - 1}.contains(now.range(sizes));
}

LogicalResult verify_placement(mlir::Operation* op, mlir::Value value, mlir::Value buffer, Size offset,
                               llvm::ArrayRef<Size> strides) {
  if (element_of(value) != element_of(buffer)) return op->emitOpError("needs the buffer's element type");
  if (std::ssize(strides) != rank_of(value)) return op->emitOpError("needs one stride for each dim");
  if (size_of(value) == 0) return op->emitOpError("needs at least one element");
  if (!stays_below(size_of(buffer), {offset, strides.vec()}, shape_of(value))) {
    return op->emitOpError("reaches outside the buffer");
  }
  return success();
}

template <typename Op>
LogicalResult verify_order(Op op) {
  const std::optional<llvm::ArrayRef<int64_t>> order = op.getOrder();
  if (order && !std::ranges::is_permutation(*order, sequence(rank_of(op)))) {
    return op.emitOpError("needs an order that lists each dim once");
  }
  return success();
}

}  // namespace

bool accepts(MapKind kind, mlir::Type type) {
  const bool real = llvm::isa<mlir::FloatType>(type);
  if (widens(kind)) return type.isInteger(16);
  if (type.isInteger(8) || type.isInteger(16)) return kind == MapKind::Cast;
  if (narrows(kind)) return type.isF32();
  if (kind == MapKind::Philox) return type.isInteger(64);
  if (kind == MapKind::Fma || kind >= MapKind::Sqrt) return real;
  if (kind >= MapKind::And && kind <= MapKind::Xor) return !real;
  if (kind == MapKind::Shl || kind == MapKind::Shr) return !real && !type.isInteger(1);
  return is_comparison(kind) || kind == MapKind::Select || kind == MapKind::Cast || !type.isInteger(1);
}

IndexMap map_of(ViewOp view) {
  return from_affine({view.getMap(), view.getSymbolsAttr()}).value_or(IndexMap());
}

Index index_of(IotaOp iota) {
  return from_affine({iota.getMap(), iota.getSymbolsAttr()}).value_or(IndexMap(1)).front();
}

bool has_symbols(mlir::Operation* op) {
  const auto is_symbolic = [](mlir::Value value) { return !are_constant(shape_of(value)); };
  const auto holds_symbols = [](mlir::NamedAttribute named) {
    if (auto list = llvm::dyn_cast<mlir::DenseI64ArrayAttr>(named.getValue()))
      return !are_constant(as_sizes(list));
    return named.getName() == "offset" &&
           !Size::from_word(llvm::cast<mlir::IntegerAttr>(named.getValue()).getInt()).is_constant();
  };
  const auto visit = [&](mlir::Operation* inner) {
    const bool found = llvm::any_of(inner->getOperands(), is_symbolic) ||
                       llvm::any_of(inner->getResults(), is_symbolic) ||
                       llvm::any_of(inner->getAttrDictionary(), holds_symbols);
    return found ? mlir::WalkResult::interrupt() : mlir::WalkResult::advance();
  };
  return !SizeScope::symbols().empty() && op->walk(visit).wasInterrupted();
}

mlir::TypedAttr number_attribute(mlir::Type type, double value) {
  if (llvm::isa<mlir::FloatType>(type)) return mlir::FloatAttr::get(type, value);
  if (type.isInteger(1)) return mlir::IntegerAttr::get(type, llvm::APInt(1, value != 0 ? 1 : 0));
  return mlir::IntegerAttr::get(type, static_cast<int64_t>(value));
}

mlir::Value create_view(mlir::OpBuilder& builder, mlir::Value source, llvm::ArrayRef<Size> shape,
                        const IndexMap& map) {
  const auto [affine, symbols] = to_affine(builder.getContext(), shape.size(), map);
  return ViewOp::create(builder, source.getLoc(), tensor_type(shape, element_of(source)), source, affine,
                        nullptr, nullptr, symbols);
}

mlir::Value create_iota(mlir::OpBuilder& builder, mlir::Location location, mlir::Type type,
                        const Index& index) {
  const auto [affine, symbols] =
      to_affine(builder.getContext(), llvm::cast<mlir::ShapedType>(type).getRank(), {index});
  return IotaOp::create(builder, location, type, affine, symbols);
}

mlir::Value create_constant(mlir::OpBuilder& builder, mlir::Location location, llvm::ArrayRef<Size> shape,
                            mlir::TypedAttr value) {
  return ConstantOp::create(builder, location, tensor_type(shape, value.getType()), value);
}

mlir::Value create_map(mlir::OpBuilder& builder, mlir::Location location, MapKind kind,
                       mlir::ValueRange inputs) {
  const auto type = tensor_type(shape_of(inputs.back()), map_element(kind, inputs));
  return MapOp::create(builder, location, type, kind, inputs, nullptr);
}

mlir::Value create_reduce(mlir::OpBuilder& builder, mlir::Location location, ReduceKind kind,
                          mlir::Value input, llvm::ArrayRef<int64_t> axes) {
  const auto type = tensor_type(without_axes(shape_of(input), axes), element_of(input));
  return ReduceOp::create(builder, location, type, kind, input, axes, nullptr, nullptr, nullptr);
}

mlir::Value create_alloc(mlir::OpBuilder& builder, mlir::Location location, mlir::Type element, Size size) {
  return AllocOp::create(builder, location, mlir::MemRefType::get({size.word()}, element),
                         mlir::ValueRange());
}

KernelOp create_kernel(mlir::OpBuilder& builder, mlir::Location location, mlir::ValueRange buffers) {
  auto kernel = KernelOp::create(builder, location, mlir::TypeRange(), buffers);
  mlir::Block& body = kernel.getRegion().emplaceBlock();
  for (const mlir::Value buffer : buffers) body.addArgument(buffer.getType(), builder.getUnknownLoc());
  return kernel;
}

LogicalResult AllocOp::verify() {
  if (getOffset().value_or(0).current() < 0) return emitOpError("lies before the arena");
  return success();
}

LogicalResult ReadOp::verify() {
  return verify_placement(*this, getResult(), getBuffer(), getOffset(), getStrides());
}

LogicalResult WriteOp::verify() {
  return verify_placement(*this, getValue(), getBuffer(), getOffset(), getStrides());
}

LogicalResult CallOp::verify() {
  for (const int64_t position : getWritten()) {
    if (position < 0 || position >= std::ssize(getBuffers()))
      return emitOpError("writes a buffer that it lacks");
  }
  return success();
}

// MLIR knows a trait by its type's name, which clang and g++ spell differently, and libMLIR may come from the
// other.
mlir::OperationName::HasTraitFn KernelOp::getHasTraitFn() {
  struct Resolver : mlir::detail::FallbackTypeIDResolver {
    using FallbackTypeIDResolver::registerImplicitTypeID;
  };
  static const std::vector<mlir::TypeID> traits = [] {
    std::vector<mlir::TypeID> ids;
    for (const char* name : {"IsIsolatedFromAbove", "NoTerminator", "SingleBlock"}) {
      for (const char* spelling : {"mlir::OpTrait::{0}<Empty>",
                                   "mlir::OpTrait::{0}<mlir::TypeID::get<mlir::OpTrait::{0}>()::Empty>"}) {
        // The registry keeps a reference to the text.
        static auto* const texts = new std::deque<std::string>();
        ids.push_back(Resolver::registerImplicitTypeID(texts->emplace_back(llvm::formatv(spelling, name))));
      }
    }
    return ids;
  }();
  return [](mlir::TypeID id) { return llvm::is_contained(traits, id); };
}

LogicalResult KernelOp::verify() {
  if (!llvm::equal(getBody()->getArgumentTypes(), getBuffers().getTypes())) {
    return emitOpError("needs one block argument for each buffer, of its type");
  }
  if (getConditional() && (getBuffers().empty() || !element_of(getBuffers().front()).isInteger(32)))
    return emitOpError("needs its condition in a first buffer of i32");
  if (getStartsAttr() && std::size(getStartsAttr().asArrayRef()) != getBuffers().size())
    return emitOpError("needs a start for each buffer");
  const size_t loops = getCountsAttr() ? std::size(getCountsAttr().asArrayRef()) : 0;
  if (getBand().has_value() != (loops > 0) ||
      (getShiftsAttr() ? std::size(getShiftsAttr().asArrayRef()) : 0) != loops * getBuffers().size())
    return emitOpError("needs counts, and a shift for each buffer and count, just if it is in a band");
  if (!getBody()->getOps<MoveOp>().empty())
    return llvm::hasSingleElement(*getBody()) ? success() : emitOpError("may hold nothing beside a move");
  if (getBody()->getOps<WriteOp>().empty()) return emitOpError("writes nothing");
  if (llvm::any_of(*getBody(), llvm::IsaPred<AllocOp, CallOp, KernelOp>)) {
    return emitOpError("may hold only reads, writes and values");
  }
  return success();
}

LogicalResult MoveOp::verify() {
  const bool is_indexed = getKind() <= MoveKind::Scatter_Add;
  if (is_indexed != (getOffsets() != nullptr) || (is_indexed && !element_of(getOffsets()).isInteger(64)))
    return emitOpError("needs i64 offsets just for a gather or a scatter");
  if (element_of(getSource()) != element_of(getTarget()))
    return emitOpError("needs buffers of one element type");
  if (getKind() >= MoveKind::Scatter_Add &&
      (!accepts(MapKind::Add, element_of(getSource())) || getSizes().empty()))
    return emitOpError("needs a dim, and elements that can be added");
  const auto fits = [&](mlir::Value buffer, llvm::ArrayRef<Size> placement) {
    return placement.size() == getSizes().size() + 1 &&
           stays_below(size_of(buffer), to_linear(placement), getSizes());
  };
  if (!fits(getSource(), getFrom()) || !fits(getTarget(), getTo()) ||
      (is_indexed && !fits(getOffsets(), getBy().value_or(llvm::ArrayRef<Size>())))) {
    return emitOpError("needs placements of its rank inside its buffers");
  }
  return success();
}

bool may_write(mlir::Operation* op, int64_t position) {
  if (auto call = llvm::dyn_cast<CallOp>(op)) return llvm::is_contained(call.getWritten(), position);
  mlir::Block& body = *llvm::cast<KernelOp>(op).getBody();
  const mlir::Value buffer = body.getArgument(position);
  if (auto move = llvm::dyn_cast<MoveOp>(body.front())) return move.getTarget() == buffer;
  return llvm::any_of(buffer.getUsers(), llvm::IsaPred<WriteOp>);
}

bool continues_band(mlir::Operation* op) {
  auto kernel = llvm::dyn_cast_or_null<KernelOp>(op);
  auto before = kernel ? llvm::dyn_cast_or_null<KernelOp>(op->getPrevNode()) : nullptr;
  return before && kernel.getBand() && kernel.getBand() == before.getBand();
}

bool continues_step(mlir::Operation* op) {
  return continues_band(op) ||
         (op != nullptr && (op->hasAttr(kJoinsAttribute) || op->hasAttr(kFinishesAttribute)));
}

llvm::SmallVector<mlir::Operation*> step_from(mlir::Operation* op) {
  llvm::SmallVector<mlir::Operation*> members = {op};
  while (continues_step(members.back()->getNextNode())) members.push_back(members.back()->getNextNode());
  return members;
}

LogicalResult ConstantOp::verify() {
  if (getValue().getType() != element_of(*this)) return emitOpError("needs a value of the element type");
  return success();
}

LogicalResult IotaOp::verify() {
  if (getMap().getNumDims() != rank_of(*this) || getMap().getNumResults() != 1 ||
      !from_affine({getMap(), getSymbolsAttr()})) {
    return emitOpError("needs a map from its position to one index");
  }
  return success();
}

LogicalResult ViewOp::verify() {
  const mlir::Type element = element_of(getSource());
  if (element_of(*this) != element || (getFillAttr() && getFillAttr().getType() != element)) {
    return emitOpError("needs a result and a fill of the source's element type");
  }
  const std::optional<IndexMap> map = from_affine({getMap(), getSymbolsAttr()});
  if (!map || getMap().getNumDims() != rank_of(*this) || std::ssize(*map) != rank_of(getSource())) {
    return emitOpError("needs a map from its position to the source's, without nested divisions");
  }
  if (const auto dilation = getDilation()) {
    const bool positive = llvm::all_of(*dilation, [](int64_t gap) { return gap > 0; });
    if (!getFillAttr() || !is_linear(*map) || dilation->size() != map->size() || !positive) {
      return emitOpError("needs a fill, a linear map and a positive dilation for each dim of the source");
    }
  }
  for (const auto [index, size] : llvm::zip(*map, shape_of(getSource()))) {
    if (!getFillAttr() && index.is_linear() && !stays_below(size, index.linear, shape_of(*this))) {
      return emitOpError("reaches outside the source and has no fill");
    }
  }
  return success();
}

LogicalResult MapOp::verify() {
  const MapKind kind = getKind();
  if (getInputs().size() != arity(kind)) return emitOpError("needs ") << arity(kind) << " operands";
  const mlir::Type type = element_of(getInputs().back());
  for (const auto [position, input] : llvm::enumerate(getInputs())) {
    if (shape_of(input) != shape_of(*this)) return emitOpError("needs operands of the result's shape");
    const bool condition = kind == MapKind::Select && position == 0;
    if (condition ? !element_of(input).isInteger(1) : element_of(input) != type) {
      return emitOpError("has operands of mismatched types");
    }
  }
  if (!accepts(kind, type)) return emitOpError("does not apply to ") << type;
  if (kind != MapKind::Cast && element_of(*this) != map_element(kind, getInputs())) {
    return emitOpError("has the wrong result type");
  }
  return verify_order(*this);
}

namespace {

mlir::Type sum_type(mlir::MLIRContext* context, Terms terms) {
  mlir::Builder builder(context);
  return terms == Terms::BF16_Pairs ? mlir::Type(builder.getF32Type()) : builder.getI32Type();
}

}  // namespace

LogicalResult ReduceOp::verify() {
  int64_t previous = -1;
  for (const int64_t axis : getAxes()) {
    if (axis <= previous || axis >= rank_of(getInput()))
      return emitOpError("needs increasing axes of its input");
    previous = axis;
  }
  if (shape_of(*this).vec() != without_axes(shape_of(getInput()), getAxes()) ||
      element_of(*this) != element_of(getInput())) {
    return emitOpError("needs a result like its input without the axes");
  }
  if (element_of(*this).isInteger(1)) return emitOpError("does not apply to booleans");
  if (const auto stream = getStream()) {
    const int64_t kept = rank_of(*this);
    if (getKind() != ReduceKind::Sum || getAxes().empty() || getAxes().front() != kept ||
        stream->size() != 2 || stream->front() < 0 || stream->front() >= kept ||
        (stream->back() != stream->front() && stream->back() != getAxes().back()))
      return emitOpError("can stream only a sum of trailing dims, along a dim of its result or the last");
  }
  if (getTerms() &&
      (!getStream() || getStreamAttr()[0] == getStreamAttr()[1] || getTerms() > Terms::I16_Pairs ||
       element_of(*this) != sum_type(getContext(), getTermsAttr().getValue())))
    return emitOpError("can take terms only as pairs of its type, in streamed dots");
  return verify_order(*this);
}

LogicalResult ContractOp::verify() {
  const llvm::ArrayRef<Size> loops = shape_of(getLhs());
  const mlir::Type factor = element_of(getLhs());
  const bool types_fit =
      getTerms()
          ? factor.isInteger(32) && element_of(*this) == sum_type(getContext(), getTermsAttr().getValue())
          : element_of(*this) == factor && (factor.isFloat() || factor.isInteger(32));
  if (getLhs().getType() != getRhs().getType() || !types_fit)
    return emitOpError(
        "needs operands of one shape, and one float type or i32 throughout, or words of its terms");
  if (loops.take_front(rank_of(*this)) != shape_of(*this)) {
    return emitOpError("needs a result with the operands' leading dims");
  }
  const auto below = [](int64_t dim, int64_t limit) { return dim >= 0 && dim < limit; };
  const llvm::ArrayRef<int64_t> channels = getChannels();
  if (channels.size() != 2 || !below(channels[0], rank_of(*this)) || !below(channels[1], std::ssize(loops)) ||
      (getBatchAttr() && !below(getBatchAttr().getInt(), std::ssize(loops)))) {
    return emitOpError("needs two channel dims, the first in the result, and a batch dim that exists");
  }
  if (getDotAttr() && !below(getDotAttr().getInt() - rank_of(*this), std::ssize(loops) - rank_of(*this))) {
    return emitOpError("needs a dot dim that is summed");
  }
  if (getKnobsAttr() && (std::size(getKnobsAttr().asArrayRef()) != kKnobCount ||
                         std::ranges::min(getKnobsAttr().asArrayRef()) < 0))
    return emitOpError("needs one number, not below zero, for each knob");
  return verify_order(*this);
}

}  // namespace braze::ir
