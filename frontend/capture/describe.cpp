#include "frontend/capture/describe.h"

#include <bit>

#include <torch/csrc/autograd/graph_task.h>

#include "frontend/execution/indices.h"

namespace braze::internal {
namespace {

enum Token : int8_t {
  kNone,
  kBool,
  kInt,
  kSize,
  kReal,
  kComplex,
  kText,
  kDevice,
  kList,
  kTensor,
  kVariable,
  kWrapped
};

/// A scalar argument, whether it is passed as such or wrapped in a tensor.
std::optional<c10::IValue> unwrap(const c10::IValue& value) {
  if (!value.isTensor() || !value.toTensor().defined() || !is_wrapped_number(value.toTensor()))
    return std::nullopt;
  const at::Tensor& tensor = value.toTensor();
  if (tensor.scalar_type() == c10::kDouble) return *tensor.const_data_ptr<double>();
  if (tensor.scalar_type() == c10::kLong) return *tensor.const_data_ptr<int64_t>();
  return tensor.item();
}

double safe_magnitude(Arguments arguments, bool integer) {
  if (!arguments.empty() && arguments.front().isTensorList()) arguments = arguments.front().toListRef();
  const auto* first = std::ranges::find_if(arguments, [](const c10::IValue& value) {
    return value.isTensor() && value.toTensor().defined() && !is_wrapped_number(value.toTensor());
  });
  return internal::safe_magnitude(
      first == arguments.end() ? c10::ScalarType::Undefined : first->toTensor().scalar_type(), integer);
}

/// Whether a scalar is an argument of the program rather than a constant in it.
bool is_variable(const OpInfo& info, Arguments arguments, size_t position, const c10::IValue& scalar) {
  if (!info.numbers_vary) return false;
  if (scalar.isDouble()) return std::abs(scalar.toDouble()) <= safe_magnitude(arguments, false);
  // An integer 0 or 1 is nearly always a default, and worth folding.
  return scalar.isInt() && scalar.toInt() != 0 && scalar.toInt() != 1 &&
         (has_bit(info.scalars, position) || arguments[position].isTensor()) &&
         std::abs(static_cast<double>(scalar.toInt())) <= safe_magnitude(arguments, true);
}

bool sign_tensor(const at::Tensor& tensor, SlotTable& slots, Signature& signature) {
  // Only a tensor without elements can have sizes that would pass for symbolic.
  if (tensor.numel() == 0 &&
      std::ranges::any_of(tensor.sizes(), [](int64_t size) { return size > INT64_MAX / 2; }))
    return false;
  int32_t number = TensorRef::kEmpty;
  int64_t offset = 0;
  if (tensor.numel() > 0) {
    number = slots.find(storage_of(tensor));
    if (number < 0) number = slots.add_input(tensor);
    if (slots[number].dtype != tensor.scalar_type() || is_wrapped_number(tensor)) return false;
    offset = tensor.storage_offset() - slots[number].origin;
  }
  signature.form.insert(signature.form.end(), {kTensor, number, static_cast<int64_t>(tensor.scalar_type()),
                                               tensor.get_device(), tensor.dim()});
  signature.sizes.push_back(offset);
  signature.sizes.insert(signature.sizes.end(), tensor.sizes().begin(), tensor.sizes().end());
  signature.sizes.insert(signature.sizes.end(), tensor.strides().begin(), tensor.strides().end());
  return true;
}

bool sign_value(const c10::IValue& value, bool is_size, SlotTable& slots, Signature& signature) {
  const auto append = [&](std::initializer_list<int64_t> tokens) {
    signature.form.insert(signature.form.end(), tokens);
    return true;
  };
  if (value.isTensor()) {
    return value.toTensor().defined() ? sign_tensor(value.toTensor(), slots, signature)
                                      : append({kTensor, TensorRef::kUndefined});
  }
  if (value.isInt() && is_size) {
    if (!ir::Size::from_word(value.toInt()).is_constant()) return false;
    signature.sizes.push_back(value.toInt());
    return append({kSize});
  }
  if (value.isInt()) return append({kInt, value.toInt()});
  if (value.isNone()) return append({kNone});
  if (value.isBool()) return append({kBool, value.toBool() ? 1 : 0});
  if (value.isDouble()) return append({kReal, std::bit_cast<int64_t>(value.toDouble())});
  if (value.isDevice())
    return append({kDevice, static_cast<int64_t>(value.toDevice().type()), value.toDevice().index()});
  if (value.isComplexDouble()) {
    const c10::complex<double> number = value.toComplexDouble();
    return append({kComplex, std::bit_cast<int64_t>(number.real()), std::bit_cast<int64_t>(number.imag())});
  }
  if (value.isString()) {
    const std::string& text = value.toStringRef();
    append({kText, std::ssize(text)});
    signature.form.insert(signature.form.end(), text.begin(), text.end());
    return true;
  }
  return value.isList() && append({kList, std::ssize(value.toListRef())}) &&
         std::ranges::all_of(value.toListRef(), [&](const c10::IValue& item) {
           return sign_value(item, is_size, slots, signature);
         });
}

TensorRef reference_to(const c10::IValue& value, SlotTable& slots) {
  if (!value.isTensor() || !value.toTensor().defined()) return {};
  const at::Tensor& tensor = value.toTensor();
  TensorRef reference{TensorRef::kEmpty,
                      tensor.scalar_type(),
                      ir::to_shape(tensor.sizes()),
                      {0, ir::to_shape(tensor.strides())},
                      tensor.device()};
  if (tensor.numel() > 0) {
    reference.slot = slots.find(storage_of(tensor));
    if (reference.has_data())
      reference.placement.offset = tensor.storage_offset() - slots[reference.slot].origin;
  }
  return reference;
}

Item describe_value(const c10::IValue& value, SlotTable& slots) {
  if (value.isTensor()) return {.kind = Item::Kind::Tensor, .tensors = {reference_to(value, slots)}};
  if (!value.isTensorList() && !value.isOptionalTensorList())
    return {.constant = value.isList() ? value.deepcopy() : value};
  Item list{.kind = value.isTensorList() ? Item::Kind::TensorList : Item::Kind::OptionalTensorList};
  for (const c10::IValue& item : value.toListRef()) list.tensors.push_back(reference_to(item, slots));
  return list;
}

bool same_metadata(const Item& a, const Item& b) {
  return std::ranges::equal(a.tensors, b.tensors, [](const TensorRef& x, const TensorRef& y) {
    return x.slot == y.slot && x.sizes == y.sizes && x.placement.offset == y.placement.offset &&
           x.placement.steps == y.placement.steps;
  });
}

/// Attention may return its seed and offset on the host.
std::optional<Item> describe_random_state(const RecordedOp& op, const c10::IValue& result,
                                          std::span<const Number> numbers) {
  if (!op.info->may_draw || !result.isTensor()) return std::nullopt;
  const at::Tensor& tensor = result.toTensor();
  if (!tensor.defined() || !tensor.is_cpu()) return std::nullopt;
  // Then they hold nothing.
  if (!op.draw) return Item{.constant = result};
  const bool is_seed = op.info->handle.schema().returns()[op.results.size()].name() == "philox_seed";
  const size_t position = is_seed ? op.draw->seed_number : op.draw->offset_number();
  if (tensor.dim() != 0 || tensor.scalar_type() != c10::kLong || position >= numbers.size() ||
      *tensor.const_data_ptr<int64_t>() != numbers[position].integer)
    return std::nullopt;
  return Item{.kind = Item::Kind::Number, .position = position};
}

}  // namespace

double safe_magnitude(c10::ScalarType dtype, bool integer) {
  // clang-format off
  switch (dtype) {
    case c10::kDouble: return HUGE_VAL;
    case c10::kFloat: return std::numeric_limits<float>::max();
    case c10::kHalf: case c10::kBFloat16: return std::numeric_limits<c10::Half>::max();
    case c10::kLong: return integer ? HUGE_VAL : -1;
    case c10::kInt: return integer ? std::numeric_limits<int32_t>::max() : -1;
    default: return -1;
  }
  // clang-format on
}

bool sign(const OpInfo& info, Arguments arguments, SlotTable& slots, std::vector<Number>& numbers,
          Signature& signature) {
  signature.form.insert(signature.form.end(),
                        {reinterpret_cast<int64_t>(&info), c10::GradMode::is_enabled() ? 1 : 0,
                         Switches::current(!info.is_pointwise).bits()});
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::optional<c10::IValue> wrapped = unwrap(arguments[i]);
    const c10::IValue& value = wrapped ? *wrapped : arguments[i];
    if (wrapped && has_bit(info.written, i)) return false;
    if (wrapped) signature.form.push_back(kWrapped);
    if (is_variable(info, arguments, i, value)) {
      signature.form.insert(signature.form.end(), {kVariable, value.isDouble() ? kReal : kInt});
      numbers.push_back(value.isDouble() ? Number{.real = value.toDouble()}
                                         : Number{.integer = value.toInt()});
    } else if (!sign_value(value, has_bit(info.sizes, i), slots, signature)) {
      return false;
    }
  }
  return true;
}

RecordedOp describe_call(const OpInfo& info, Arguments arguments, SlotTable& slots, size_t first_number) {
  RecordedOp op{.info = &info,
                .written = info.written_by(arguments),
                .grad_mode = c10::GradMode::is_enabled(),
                .in_backward = torch::autograd::get_current_graph_task_id() >= 0,
                .switches = Switches::current(!info.is_pointwise)};
  for_each_tensor(arguments, [&](const at::Tensor& tensor, size_t position) {
    if (has_bit(op.written, position) && !op.grad_mode && tensor.requires_grad()) op.updates_parameter = true;
  });
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::optional<c10::IValue> wrapped = unwrap(arguments[i]);
    const c10::IValue& value = wrapped ? *wrapped : arguments[i];
    Item& item = op.arguments.emplace_back(describe_value(value, slots));
    item.wrapped = wrapped.has_value();
    if (is_variable(info, arguments, i, value)) {
      item.kind = Item::Kind::Number;
      item.position = first_number++;
    } else if (has_bit(info.sizes, i)) {
      for (const c10::IValue& size : value.isList() ? value.toListRef() : Arguments(value)) {
        if (size.isInt()) item.sizes.emplace_back(size.toInt());
      }
    }
  }
  return op;
}

const char* describe_results(RecordedOp& op, Arguments arguments, Arguments results, SlotTable& slots,
                             std::span<const Number> numbers) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (has_bit(op.written, i) && !same_metadata(op.arguments[i], describe_value(arguments[i], slots))) {
      return "it resizes a tensor";
    }
  }
  const char* problem = nullptr;
  for (const c10::IValue& result : results) {
    const auto* same = std::ranges::find_if(arguments, [&](const c10::IValue& argument) {
      return argument.isTensor() && argument.toTensor().defined() && argument.is(result);
    });
    if (same != arguments.end()) {
      const auto position = static_cast<size_t>(same - arguments.begin());
      op.results.push_back({.kind = Item::Kind::SameAsArgument, .position = position});
      continue;
    }
    if (std::optional<Item> state = describe_random_state(op, result, numbers)) {
      op.results.push_back(std::move(*state));
      continue;
    }
    for_each_tensor(result, [&](const at::Tensor& tensor, size_t) {
      if (!is_plain(tensor) || tensor.is_pinned()) {
        problem = "its result is pinned, or not a dense CPU or CUDA tensor";
      } else if (op.device.is_cuda() && tensor.device() != op.device) {
        problem = "it has results on several devices";
      } else if (slots.find(storage_of(tensor)) >= 0 || !is_owned(*storage_of(tensor))) {
        problem = "its result shares memory with another tensor";
      } else if (tensor.numel() > 0) {
        slots.add_result(tensor);
        op.result_bytes.emplace_back(storage_of(tensor)->nbytes());
      }
    });
    if (problem != nullptr) break;
    op.results.push_back(describe_value(result, slots));
  }
  return problem;
}

void push_placeholders(const RecordedOp& op, torch::jit::Stack& stack, SlotTable& slots) {
  auto next_bytes = op.result_bytes.begin();
  const auto placeholder = [&](const TensorRef& reference) {
    if (reference.slot == TensorRef::kUndefined) return at::Tensor();
    c10::Storage storage =
        own({nullptr, reference.device}, reference.has_data() ? next_bytes++->current() : 0);
    at::Tensor tensor = reference.on(std::move(storage), 0);
    if (reference.has_data()) slots.add_result(tensor);
    return tensor;
  };
  const size_t first = stack.size() - op.arguments.size();
  c10::SmallVector<c10::IValue, 4> results;
  for (const Item& result : op.results) {
    if (result.kind == Item::Kind::SameAsArgument) {
      results.push_back(stack[first + result.position]);
    } else if (result.kind == Item::Kind::Tensor) {
      results.emplace_back(placeholder(result.tensors.front()));
    } else if (result.kind == Item::Kind::TensorList) {
      c10::List<at::Tensor> list;
      for (const TensorRef& reference : result.tensors) list.push_back(placeholder(reference));
      results.emplace_back(std::move(list));
    } else {
      results.push_back(result.current());
    }
  }
  stack.resize(first);
  std::ranges::move(results, std::back_inserter(stack));
}

std::optional<std::vector<IndexRange>> check_indices(const OpInfo& info, Arguments arguments,
                                                     const SlotTable& slots) {
  std::vector<IndexRange> ranges;
  if (!info.index) return ranges;
  const IndexArgument& index = *info.index;
  const at::Tensor& indexed = arguments[index.indexed].toTensor();
  const c10::IValue& given = arguments[index.indices];
  const Arguments items = given.isList() ? given.toListRef() : Arguments(given);
  // A mask stands for several dims, and LibTorch runs the op.
  if (given.isList() && has_masks(items)) return ranges;
  const int64_t rank = std::max<int64_t>(1, indexed.dim());
  for (size_t item = 0; item < items.size(); ++item) {
    if (!items[item].isTensor() || !items[item].toTensor().defined()) continue;
    const at::Tensor& indices = items[item].toTensor();
    if (!indices.is_cpu() || slots.is_written(storage_of(indices))) continue;
    int64_t dim =
        index.dim_argument ? arguments[*index.dim_argument].toInt() : index.dim + static_cast<int64_t>(item);
    if (dim < 0) dim += rank;
    if (dim < 0 || dim >= rank) return std::nullopt;
    IndexRange range{.item = item, .size = indexed.dim() > 0 ? indexed.size(dim) : 1};
    range.are_probabilities = index.are_probabilities;
    if (index.wraps) range.lowest = -range.size;
    if (index.ignored_argument) range.ignored = arguments[*index.ignored_argument].toInt();
    if (!are_in_range(indices, range)) return std::nullopt;
    ranges.push_back(range);
  }
  return ranges;
}

bool has_masks(Arguments indices) {
  bool found = false;
  for_each_tensor(indices, [&](const at::Tensor& tensor, size_t) {
    found = found || tensor.scalar_type() == c10::kBool || tensor.scalar_type() == c10::kByte;
  });
  return found;
}

}  // namespace braze::internal
