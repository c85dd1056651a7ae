#pragma once

#include "frontend/capture/slots.h"
#include "frontend/record/signature.h"

// Translates between the values that an op is called with and their form in a record.
namespace braze::internal {

using Arguments = c10::ArrayRef<c10::IValue>;

/// Calls `visit(tensor, argument_position)` for each defined tensor, within lists too.
template <typename Visit>
void for_each_tensor(Arguments arguments, const Visit& visit) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].isTensor()) {
      if (arguments[i].toTensor().defined()) visit(arguments[i].toTensor(), i);
    } else if (arguments[i].isList()) {
      for (const c10::IValue& item : arguments[i].toListRef()) {
        if (item.isTensor() && item.toTensor().defined()) visit(item.toTensor(), i);
      }
    }
  }
}

inline bool all_tensors(Arguments arguments, c10::function_ref<bool(const at::Tensor&)> holds) {
  bool all = true;
  for_each_tensor(arguments, [&](const at::Tensor& tensor, size_t) { all = all && holds(tensor); });
  return all;
}

inline bool is_wrapped_number(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->is_wrapped_number();
}

/// Appends to `signature`, gives new storages slots, and collects the run-time numbers.
/// Returns false for a call that a record cannot express.
bool sign(const OpInfo& info, Arguments arguments, SlotTable& slots, std::vector<Number>& numbers,
          Signature& signature);

/// The arguments of a call that was just signed; its numbers start at `first_number`.
RecordedOp describe_call(const OpInfo& info, Arguments arguments, SlotTable& slots, size_t first_number);

/// Adds the results of the call, which has run, and gives them slots. Returns why placeholders could not
/// stand in for them, or null. An op that draws needs the `numbers` of its call.
const char* describe_results(RecordedOp& op, Arguments arguments, Arguments results, SlotTable& slots,
                             std::span<const Number> numbers = {});

/// Replaces the arguments on the stack by placeholders: tensors with the recorded metadata and no memory yet.
void push_placeholders(const RecordedOp& op, torch::jit::Stack& stack, SlotTable& slots);

bool has_masks(Arguments indices);

/// The ranges of those indices of the op that have values already. Nothing if an index lies outside its
/// range.
std::optional<std::vector<IndexRange>> check_indices(const OpInfo& info, Arguments arguments,
                                                     const SlotTable& slots);

/// The size up to which a scalar surely converts to the type of its op's first tensor. Eager raises an error
/// for one that does not.
double safe_magnitude(c10::ScalarType dtype, bool integer);

}  // namespace braze::internal
