#include "ir/builder.h"

#include <stdexcept>

#include "ir/builder_state.h"

namespace braze::ir {
namespace {

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

template <typename T>
llvm::ArrayRef<T> array(std::span<const T> values) {
  return {values.data(), values.size()};
}

mlir::Type type_of(Graph& graph, Element element) {
  mlir::OpBuilder& builder = graph.state().builder;
  const std::array<mlir::Type, 10> types = {builder.getI1Type(),  builder.getI8Type(),  builder.getI8Type(),
                                            builder.getI16Type(), builder.getI32Type(), builder.getI64Type(),
                                            builder.getI16Type(), builder.getI16Type(), builder.getF32Type(),
                                            builder.getF64Type()};
  return types.at(static_cast<size_t>(element));
}

mlir::Type item_type(Graph& graph, const Graph::BufferType& type) {
  return type.element ? type_of(graph, *type.element)
                      : graph.state().builder.getIntegerType(8 * type.item_bytes);
}

mlir::RankedTensorType tensor_type(Graph& graph, Sizes shape, Element element) {
  return ir::tensor_type(array(shape), type_of(graph, element));
}

template <typename Op, typename... Arguments>
Value create(Graph& graph, Arguments&&... arguments) {
  return wrap(graph,
              Op::create(graph.state().builder, graph.state().origin, std::forward<Arguments>(arguments)...));
}

Value convert(MapKind kind, Value value) {
  Graph::State& state = value.graph().state();
  return wrap(value.graph(), create_map(state.builder, state.origin, kind, unwrap(value)));
}

Value create_cast(Value value, Element element) {
  Graph& graph = value.graph();
  return create<MapOp>(graph, tensor_type(graph, value.shape(), element), MapKind::Cast,
                       mlir::ValueRange{unwrap(value)}, nullptr);
}

bool is_only_stored(Element element) { return computed_as(element) != element; }

Value widen(Value bits, Element stored) {
  if (is_half(stored)) return convert(stored == Element::BF16 ? MapKind::From_BF16 : MapKind::From_F16, bits);
  const Value wide = create_cast(bits, Element::I32);
  return stored == Element::U8 ? wide & 0xFF : wide;
}

Value narrow(Value value, Element stored) {
  value = cast(value, computed_as(stored));
  if (!is_half(stored)) return create_cast(value, stored);
  return convert(stored == Element::BF16 ? MapKind::To_BF16 : MapKind::To_F16, value);
}

Shape broadcast_shape(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  for (const auto [size, other] : llvm::zip(llvm::reverse(a), llvm::reverse(b))) {
    if (size == 1) size = other;
  }
  return a;
}

Value reduce(ReduceKind kind, Value input, Ints axes) {
  require(input.element() != Element::Bool, "it is not generated for this type");
  if (axes.empty()) return input;
  Graph::State& state = input.graph().state();
  return wrap(input.graph(), create_reduce(state.builder, state.origin, kind, unwrap(input), array(axes)));
}

}  // namespace

Shape Value::shape() const { return shape_of(unwrap(*this)).vec(); }

Element Value::element() const {
  const mlir::Type type = element_of(unwrap(*this));
  if (llvm::isa<mlir::FloatType>(type)) return type.isF32() ? Element::F32 : Element::F64;
  if (type.isInteger(1)) return Element::Bool;
  return type.isInteger(32) ? Element::I32 : Element::I64;
}

Graph::Graph() : state_(std::make_unique<State>()) {
  state_->context.loadDialect<BrazeDialect, mlir::func::FuncDialect>();
  mlir::OpBuilder& builder = state_->builder;
  state_->module = mlir::ModuleOp::create(state_->origin);
  builder.setInsertionPointToStart(state_->module->getBody());
  state_->function =
      mlir::func::FuncOp::create(builder, state_->origin, "main", builder.getFunctionType({}, {}));
  builder.setInsertionPointToStart(state_->function.addEntryBlock());
  builder.setInsertionPoint(mlir::func::ReturnOp::create(builder, state_->origin));
}

Graph::~Graph() = default;

mlir::ModuleOp Graph::module() const {
  // The signature is set once here: doing so for each argument would take quadratic time.
  mlir::func::FuncOp function = state_->function;
  function.setType(state_->builder.getFunctionType(function.front().getArgumentTypes(), {}));
  function.setAllArgAttrs(state_->argument_attributes);
  return *state_->module;
}

Buffer Graph::argument(const BufferType& type, bool scratch, bool steady) {
  mlir::NamedAttrList attributes;
  if (scratch) attributes.set(kScratchAttribute, state_->builder.getUnitAttr());
  if (steady) attributes.set(kSteadyAttribute, state_->builder.getUnitAttr());
  state_->argument_attributes.push_back(attributes.getDictionary(&state_->context));
  const auto buffer = mlir::MemRefType::get({type.size.word()}, item_type(*this, type));
  return {state_->function.front().addArgument(buffer, state_->builder.getUnknownLoc()).getAsOpaquePointer(),
          type.element};
}

Buffer Graph::temporary(const BufferType& type) {
  return {
      create_alloc(state_->builder, state_->origin, item_type(*this, type), type.size).getAsOpaquePointer(),
      type.element};
}

void Graph::set_origin(std::string_view name, std::optional<unsigned> number) {
  const mlir::StringAttr text = state_->builder.getStringAttr(name);
  state_->origin =
      number ? mlir::NameLoc::get(text, mlir::FileLineColLoc::get(&state_->context, "op", *number, 0))
             : mlir::NameLoc::get(text);
}

Value Graph::read(Buffer buffer, Sizes shape, const Linear& placement) {
  const auto type = ir::tensor_type(array(shape), element_of(unwrap(buffer)));
  const Value stored = create<ReadOp>(*this, type, unwrap(buffer), placement.offset, placement.steps);
  const Value value =
      buffer.element && is_only_stored(*buffer.element) ? widen(stored, *buffer.element) : stored;
  state_->reads[value.handle()] = {buffer, placement};
  return value;
}

void Graph::write(Value value, Buffer buffer, const Linear& placement) {
  if (buffer.element && is_only_stored(*buffer.element)) value = narrow(value, *buffer.element);
  WriteOp::create(state_->builder, state_->origin, unwrap(value), unwrap(buffer), placement.offset,
                  placement.steps);
}

void Graph::call(std::string_view callee, int64_t id, std::span<const Buffer> buffers, Ints written) {
  llvm::SmallVector<mlir::Value> operands;
  for (const Buffer buffer : buffers) operands.push_back(unwrap(buffer));
  CallOp::create(state_->builder, state_->origin, llvm::StringRef(callee), id, operands, array(written));
}

Value Graph::constant(Element element, double value, Sizes shape) {
  if (is_only_stored(element)) return cast(constant(computed_as(element), value, shape), element);
  return create<ConstantOp>(*this, tensor_type(*this, shape, element),
                            number_attribute(type_of(*this, element), value));
}

Value Graph::integer(Element element, int64_t value, Sizes shape) {
  const mlir::TypedAttr wide = state_->builder.getI64IntegerAttr(value);
  return cast(create<ConstantOp>(*this, tensor_type(*this, shape, Element::I64), wide), element);
}

Value Graph::iota(Element element, Sizes shape, const Index& index) {
  return wrap(*this, create_iota(state_->builder, state_->origin, tensor_type(*this, shape, element), index));
}

Value Graph::number(Element element, Size size) {
  return size.is_constant() ? integer(element, size.word()) : cast(iota(Element::I64, {}, size), element);
}

Value map(std::string_view kind_name, std::initializer_list<Operand> operands) {
  const std::optional<MapKind> kind = symbolizeMapKind(kind_name);
  if (!kind) throw std::invalid_argument("unknown map kind");
  Value typed;
  Shape shape;
  for (const Operand& operand : operands) {
    if (!operand.value()) continue;
    shape = broadcast_shape(shape, operand.value().shape());
    if (*kind == MapKind::Select && &operand == operands.begin()) {
      require(operand.value().element() == Element::Bool, "its condition is not boolean");
      continue;
    }
    require(!typed || typed.element() == operand.value().element(), "its operands have mixed types");
    typed = operand.value();
  }
  const Element element = typed.element();
  Graph& graph = typed.graph();
  require(accepts(*kind, type_of(graph, element)), "it is not generated for this type");
  llvm::SmallVector<mlir::Value> inputs;
  for (const Operand& operand : operands) {
    const Value value =
        operand.size().is_constant() ? operand.value() : graph.number(element, operand.size());
    inputs.push_back(
        unwrap(value ? broadcast(value, shape) : graph.constant(element, operand.number(), shape)));
  }
  return wrap(graph, create_map(graph.state().builder, graph.state().origin, *kind, inputs));
}

Value cast(Value value, Element element) {
  if (is_only_stored(element)) return widen(narrow(value, element), element);
  return value.element() == element ? value : create_cast(value, element);
}

Value log1p(Value a) {
  // The quotient undoes the rounding of 1 + a.
  const Value rounded = a + 1;
  const Value corrected = log(rounded) * (a / (rounded - 1));
  return where(equal(rounded, 1) | equal(a, HUGE_VAL), a, corrected);
}

Value view(Value source, Sizes shape, const IndexMap& map) {
  return wrap(source.graph(), create_view(source.graph().state().builder, unwrap(source), array(shape), map));
}

Value padded_view(Value source, Sizes shape, const IndexMap& map, double fill, Ints dilation) {
  const Value result = view(source, shape, map);
  auto op = unwrap(result).getDefiningOp<ViewOp>();
  op.setFillAttr(number_attribute(element_of(op), fill));
  if (llvm::any_of(dilation, [](int64_t gap) { return gap != 1; })) op.setDilation(array(dilation));
  return result;
}

Value broadcast(Value source, Sizes shape) {
  const Shape from = source.shape();
  if (std::ranges::equal(from, shape)) return source;
  require(from.size() <= shape.size(), "a broadcast cannot drop dims");
  IndexMap map;
  int64_t dim = std::ssize(shape) - std::ssize(from);
  for (const Size size : from) {
    require(size == 1 || size == shape[dim], "the shapes do not broadcast");
    map.push_back(size == 1 ? Index() : Index::dim(dim));
    ++dim;
  }
  return view(source, shape, map);
}

Value spread(Value source, Sizes shape, Ints axes) {
  Dims kept = sequence(std::ssize(shape));
  std::erase_if(kept, [&](int64_t dim) { return llvm::is_contained(axes, dim); });
  return view(source, shape, dims_map(kept));
}

Value with_unit_dims(Value source, Sizes shape) {
  const Shape from = source.shape();
  if (std::ranges::equal(from, shape)) return source;
  require(product(from) == product(shape), "the shapes differ in more than unit dims");
  IndexMap map;
  int64_t dim = 0;
  for (const Size size : from) {
    while (size != 1 && dim < std::ssize(shape) && shape[dim] == 1) ++dim;
    require(size == 1 || (dim < std::ssize(shape) && shape[dim] == size),
            "the shapes differ in more than unit dims");
    map.push_back(size == 1 ? Index() : Index::dim(dim++));
  }
  return view(source, shape, map);
}

Value reshape(Value source, Sizes shape) {
  const auto without_units = [](Shape sizes) { return std::erase(sizes, 1), sizes; };
  const Shape from = source.shape();
  if (without_units(from) == without_units({shape.begin(), shape.end()}))
    return with_unit_dims(source, shape);
  require(product(from) == product(shape), "a reshape must keep the number of elements");
  // Where it only splits dims, the passes turn this into a view.
  Graph& graph = source.graph();
  const Buffer buffer = graph.temporary({.element = source.element(), .size = product(shape)});
  graph.write(source, buffer, {0, dense_strides(from)});
  return graph.read(buffer, shape, {0, dense_strides(shape)});
}

Value prod(Value input, Ints axes) { return reduce(ReduceKind::Product, input, axes); }
Value sum(Value input, Ints axes) { return reduce(ReduceKind::Sum, input, axes); }
Value max(Value input, Ints axes) { return reduce(ReduceKind::Max, input, axes); }
Value min(Value input, Ints axes) { return reduce(ReduceKind::Min, input, axes); }

Value contract(Value lhs, Value rhs, const Contraction& dims) {
  require((is_float(lhs.element()) || lhs.element() == Element::I32) && lhs.element() == rhs.element(),
          "it is not generated for this type");
  Graph& graph = lhs.graph();
  Shape shape = lhs.shape();
  shape.resize(dims.result_rank);
  const mlir::IntegerAttr batch = dims.batch ? graph.state().builder.getI64IntegerAttr(*dims.batch) : nullptr;
  const Value result = create<ContractOp>(graph, tensor_type(graph, shape, lhs.element()), unwrap(lhs),
                                          unwrap(rhs), Dims{dims.rhs_channel, dims.lhs_channel}, batch,
                                          nullptr, nullptr, nullptr, nullptr, nullptr);
  if (dims.is_exact)
    unwrap(result).getDefiningOp()->setAttr(kExactAttribute, graph.state().builder.getUnitAttr());
  if (!dims.convolution.empty())
    unwrap(result).getDefiningOp()->setAttr(kConvolutionAttribute,
                                            graph.state().builder.getDenseI64ArrayAttr(dims.convolution));
  return result;
}

}  // namespace braze::ir
