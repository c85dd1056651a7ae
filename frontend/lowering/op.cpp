#include "frontend/lowering/op.h"

namespace braze::internal {
namespace {

Element require_element(c10::ScalarType dtype) {
  const std::optional<Element> element = element_for(dtype);
  if (!element) throw std::invalid_argument(c10::str("no code is generated for ", dtype));
  return *element;
}

/// PyTorch's promotion: an operand of a lower category only counts if it is of a wider kind of number.
c10::ScalarType combine_categories(c10::ScalarType higher, c10::ScalarType lower) {
  if (higher == c10::ScalarType::Undefined) return lower;
  if (lower == c10::ScalarType::Undefined || c10::isFloatingType(higher)) return higher;
  return higher == c10::kBool || c10::isFloatingType(lower) ? c10::promoteTypes(higher, lower) : higher;
}

bool same_elements(const TensorRef& a, const TensorRef& b) {
  return a.sizes == b.sizes && same_over(a.sizes, Index(a.placement), Index(b.placement));
}

}  // namespace

void require(bool condition, const char* reason) {
  if (!condition) throw std::invalid_argument(reason);
}

int64_t fixed(Size size) {
  require(size.is_constant(), "its code depends on a size that changes");
  return size.pinned();
}

Value concatenated(const std::vector<Value>& pieces, int64_t dim) {
  Shape shape = pieces.front().shape();
  shape[dim] = 0;
  for (const Value& piece : pieces) shape[dim] += piece.shape()[dim];
  ir::Graph& graph = pieces.front().graph();
  const ir::Buffer buffer =
      graph.temporary({.element = pieces.front().element(), .size = ir::product(shape)});
  ir::Linear placement{0, ir::dense_strides(shape)};
  for (const Value& piece : pieces) {
    graph.write(piece, buffer, placement);
    placement.offset += piece.shape()[dim] * placement.step(dim);
  }
  return graph.read(buffer, shape, {0, placement.steps});
}

Value narrowed(Value x, int64_t dim, Size start, Size length) {
  Shape shape = x.shape();
  shape[dim] = length;
  IndexMap map = ir::identity_map(x.rank());
  map[dim] = map[dim] + start;
  return view(x, shape, map);
}

Value permuted(Value x, const Dims& order) {
  IndexMap map(order.size());
  for (int64_t dim = 0; dim < std::ssize(order); ++dim) map[order[dim]] = Index::dim(dim);
  return view(x, ir::select(x.shape(), order), map);
}

Size count_over(const Value& value, const Dims& axes) { return ir::product(ir::select(value.shape(), axes)); }

Dims non_channel_axes(int64_t rank) {
  Dims axes = ir::sequence(rank);
  axes.erase(axes.begin() + 1);
  return axes;
}

void Op::apply_rule() {
  require(op_.info->rule != nullptr, "it has no decomposition");
  bool has_effect = !op_.result_bytes.empty();
  op_.for_each_written([&](const TensorRef&) { has_effect = true; });
  // All its results are empty, and only bad indices could still make it fail.
  if (!has_effect && !op_.info->index) return;
  require_no_partial_overlap();
  if (const Value first = op_.info->rule->build(*this)) set(0, first);
  for (const Item& result : std::span(op_.results).first(std::min(first_unset_, op_.results.size()))) {
    for (const TensorRef& tensor : result.tensors) {
      const auto fills = [&](const auto& write) { return write.second.slot == tensor.slot; };
      require(!tensor.has_data() || std::ranges::any_of(writes_, fills),
              "it has a result that its decomposition lacks");
    }
  }
  for (const auto& [invalid, raise] : checks_) memory_.add_check(number_, invalid, raise);
  commit();
  if (change_) change_();
}

void Op::commit() {
  for (; committed_ < writes_.size(); ++committed_)
    memory_.write(writes_[committed_].first, writes_[committed_].second);
}

/// Where operands overlap in part, eager's answer depends on the order in which it visits them.
void Op::require_no_partial_overlap() const {
  op_.for_each_written([&](const TensorRef& target) {
    op_.for_each_tensor([&](const TensorRef& other) {
      require(other.slot != target.slot || !other.extent().overlaps(target.extent()) ||
                  same_elements(other, target) ||
                  are_interleaved(other.sizes, other.placement, target.sizes, target.placement),
              "it writes to memory that it also reads in another order");
    });
  });
}

bool Op::is_on_host(size_t position) const {
  const Item& item = op_.arguments[position];
  return item.kind != Item::Kind::Tensor || item.tensors.front().device.is_cpu();
}

bool Op::has(size_t position) const {
  if (position >= op_.arguments.size()) return false;
  const Item& item = op_.arguments[position];
  if (item.kind == Item::Kind::Tensor) return item.tensors.front().slot != TensorRef::kUndefined;
  return item.kind != Item::Kind::Constant || !item.constant.isNone();
}

Value Op::read(const TensorRef& tensor) {
  require(tensor.has_data(), "it takes a tensor without elements");
  require_element(tensor.dtype);
  return memory_.read(tensor);
}

Value Op::value(size_t position) {
  const Item& item = op_.arguments[position];
  if (item.kind == Item::Kind::Tensor) return read(item.tensors.front());
  const c10::IValue& scalar = item.constant;
  if (item.kind == Item::Kind::Number)
    return memory_.read_number(item.position, scalar.isDouble() ? Element::F64 : Element::I64);
  if (!ir::are_constant(item.sizes)) return graph().number(Element::I64, size(position));
  if (scalar.isBool()) return graph().constant(Element::Bool, scalar.toBool() ? 1 : 0);
  if (scalar.isInt()) return graph().integer(Element::I64, scalar.toInt());
  require(scalar.isDouble(), "it takes a scalar that is not a real number");
  return graph().constant(Element::F64, scalar.toDouble());
}

Value Op::value_or(size_t position, Element element, double otherwise) {
  return has(position) ? value(position, element) : graph().constant(element, otherwise);
}

const Shape& Op::shape(size_t position) const {
  require(op_.arguments[position].kind == Item::Kind::Tensor, "it takes a plain number as a tensor");
  return op_.arguments[position].tensors.front().sizes;
}

Element Op::promoted(std::initializer_list<size_t> positions) const {
  // Tensors with dims, tensors without, and scalars.
  std::array<c10::ScalarType, 3> categories{};
  categories.fill(c10::ScalarType::Undefined);
  for (const size_t position : positions) {
    if (!has(position)) continue;
    const Item& item = op_.arguments[position];
    size_t category = 2;
    c10::ScalarType dtype = item.constant.isBool() ? c10::kBool : c10::kLong;
    if (item.constant.isDouble()) dtype = op_.switches.default_dtype;
    if (item.kind == Item::Kind::Tensor) {
      category = item.tensors.front().sizes.empty() ? 1 : 0;
      dtype = item.tensors.front().dtype;
    }
    c10::ScalarType& so_far = categories.at(category);
    so_far = so_far == c10::ScalarType::Undefined ? dtype : c10::promoteTypes(so_far, dtype);
  }
  return require_element(combine_categories(categories[0], combine_categories(categories[1], categories[2])));
}

const c10::IValue& Op::constant(size_t position) const {
  std::ranges::for_each(op_.arguments[position].sizes, fixed);
  return op_.arguments[position].constant;
}

Size Op::size(size_t position) const {
  const Item& item = op_.arguments[position];
  return item.sizes.empty() ? item.constant.toInt() : item.sizes.front();
}

bool Op::is_constant(size_t position, double number) const {
  const Item& item = op_.arguments[position];
  return item.kind == Item::Kind::Constant && item.constant.isScalar() && ir::are_constant(item.sizes) &&
         item.constant.toScalar().equal(number);
}

Dims Op::integers(size_t position, size_t count) const {
  Dims values = constant(position).toIntVector();
  if (values.size() == 1) values.resize(count, values.front());
  require(values.size() == count, "it takes a list of an unusual length");
  return values;
}

int64_t Op::dim(size_t position, size_t of) const {
  return c10::maybe_wrap_dim(integer(position), std::ssize(shape(of)));
}

Dims Op::axes(size_t position) const {
  const int64_t rank = std::ssize(shape(0));
  Dims dims;
  if (has(position))
    dims = constant(position).isInt() ? Dims{integer(position)} : constant(position).toIntVector();
  if (dims.empty() || rank == 0) return ir::sequence(rank);
  for (int64_t& dim : dims) dim = c10::maybe_wrap_dim(dim, rank);
  std::ranges::sort(dims);
  return dims;
}

const TensorRef& Op::result(size_t number) const {
  const Item& item = op_.results[number];
  const Item& tensor = item.kind == Item::Kind::SameAsArgument ? op_.arguments[item.position] : item;
  static const TensorRef kNone;
  return tensor.tensors.empty() ? kNone : tensor.tensors.front();
}

Element Op::result_element(size_t number) const { return require_element(result(number).dtype); }

void Op::set(size_t number, Value value) {
  if (has_result(number)) write(value, result(number));
}

void Op::write(Value value, const TensorRef& target) {
  require(ir::nested_dims(target.sizes, target.placement).has_value(),
          "it writes to a tensor whose elements overlap");
  value = cast(value, require_element(target.dtype));
  const bool same_size = ir::product(value.shape()) == ir::product(target.sizes);
  writes_.emplace_back(same_size ? with_unit_dims(value, target.sizes) : broadcast(value, target.sizes),
                       target);
}

}  // namespace braze::internal
