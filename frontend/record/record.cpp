#include "frontend/record/record.h"

namespace braze::internal {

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

void RecordedOp::for_each_result(c10::function_ref<void(int32_t, size_t)> visit) const {
  auto bytes = result_bytes.begin();
  for (const Item& result : results) {
    for (const TensorRef& tensor : result.tensors) {
      if (tensor.has_data()) visit(tensor.slot, *bytes++);
    }
  }
}

}  // namespace braze::internal
