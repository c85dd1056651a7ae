#include "frontend/capture/difference.h"

namespace braze::internal {
namespace {

std::string text_of(ir::Sizes sizes) {
  std::string text;
  for (const ir::Size size : sizes) text += (text.empty() ? "" : ", ") + size.text();
  return "[" + text + "]";
}

std::string text_of(const Item& item, bool with_layout) {
  constexpr size_t kLongest = 80;
  if (item.kind == Item::Kind::Number) return "a number";
  if (!item.sizes.empty()) return text_of(item.sizes);
  if (item.kind == Item::Kind::Constant) return c10::str(item.constant).substr(0, kLongest);
  std::string text;
  for (const TensorRef& tensor : item.tensors) {
    text += text.empty() ? "" : ", ";
    text += tensor.slot == TensorRef::kUndefined ? "None" : c10::str(tensor.dtype, text_of(tensor.sizes));
    if (with_layout)
      text += " by " + text_of(tensor.placement.steps) + " at " + tensor.placement.offset.text();
  }
  return text;
}

std::string compare(const RecordedOp& op, const RecordedOp& earlier, int64_t number) {
  if (op.info != earlier.info) return c10::str("is where graph ", number, " has ", earlier.info->name);
  for (const bool with_layout : {false, true}) {
    for (size_t position = 0; position < op.arguments.size(); ++position) {
      const std::string now = text_of(op.arguments[position], with_layout);
      const std::string before = text_of(earlier.arguments[position], with_layout);
      if (now != before) return c10::str("takes ", now, " where graph ", number, " has ", before);
    }
  }
  if (op.grad_mode == earlier.grad_mode && op.switches.bits() == earlier.switches.bits()) return "";
  return c10::str("runs in another grad mode, or under other switches, than in graph ", number);
}

}  // namespace

Difference find_difference(const Record& record, const Record& earlier, int64_t number) {
  if (record.front()->info != earlier.front()->info) return {};
  const size_t common = std::min(record.size(), earlier.size());
  for (size_t i = 0; i < common; ++i) {
    if (const std::string how = record[i] == earlier[i] ? "" : compare(*record[i], *earlier[i], number);
        !how.empty())
      return {i + 1, c10::str("its op ", i + 1, ", ", record[i]->info->name, ", ", how)};
  }
  if (record.size() != earlier.size())
    return {common + 1, c10::str("it ends at another op than graph ", number)};
  return {common + 1,
          c10::str("it keeps other results, or shares memory in another way, than graph ", number)};
}

}  // namespace braze::internal
