#include "frontend/record/record.h"

#include "frontend/storage/memory.h"

namespace braze::internal {

at::Tensor TensorRef::on(c10::Storage storage, int64_t origin) const {
  return tensor_on(std::move(storage), dtype, current_dims(sizes), current_dims(placement.steps),
                   origin + placement.offset.current());
}

c10::IValue Item::current() const {
  if (ir::are_constant(sizes)) return constant;
  return constant.isList() ? c10::IValue(ir::current(sizes)) : c10::IValue(sizes.front().current());
}

RandomState Draw::state_in(std::span<const Number> numbers) const {
  return {static_cast<uint64_t>(numbers[seed_number].integer),
          static_cast<uint64_t>(numbers[offset_number()].integer)};
}

void Draw::store(RandomState state, std::span<Number> numbers) const {
  numbers[seed_number].integer = static_cast<int64_t>(state.seed);
  numbers[offset_number()].integer = static_cast<int64_t>(state.offset);
}

void RecordedOp::for_each_tensor(c10::function_ref<void(const TensorRef&)> visit) const {
  for (const std::vector<Item>* items : {&arguments, &results}) {
    for (const Item& item : *items) {
      for (const TensorRef& tensor : item.tensors) {
        if (tensor.has_data()) visit(tensor);
      }
    }
  }
}

void RecordedOp::for_each_written(c10::function_ref<void(const TensorRef&)> visit) const {
  for (size_t position = 0; position < arguments.size(); ++position) {
    for (const TensorRef& tensor : arguments[position].tensors) {
      if (tensor.has_data() && has_bit(written, position)) visit(tensor);
    }
  }
}

void RecordedOp::for_each_result(c10::function_ref<void(int32_t, ir::Size)> visit) const {
  auto bytes = result_bytes.begin();
  for (const Item& result : results) {
    for (const TensorRef& tensor : result.tensors) {
      if (tensor.has_data()) visit(tensor.slot, *bytes++);
    }
  }
}

void RecordedOp::transform_sizes(c10::function_ref<ir::Size(ir::Size)> transform) {
  const auto each = [&](ir::Shape& sizes) { std::ranges::transform(sizes, sizes.begin(), transform); };
  for (std::vector<Item>* items : {&arguments, &results}) {
    for (Item& item : *items) {
      for (TensorRef& tensor : item.tensors) {
        each(tensor.sizes);
        each(tensor.placement.steps);
        tensor.placement.offset = transform(tensor.placement.offset);
      }
      if (item.sizes.empty()) continue;
      each(item.sizes);
      if (ir::are_constant(item.sizes))
        item.constant = item.constant.isList() ? c10::IValue(ir::pinned(item.sizes))
                                               : c10::IValue(item.sizes.front().pinned());
    }
  }
  each(result_bytes);
  if (draw) draw->increment = transform(draw->increment);
  for (IndexRange& range : checked_indices) {
    range.lowest = transform(range.lowest);
    range.size = transform(range.size);
  }
}

}  // namespace braze::internal
