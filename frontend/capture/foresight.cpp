// Models check the positions that they have just counted out themselves, as Hugging Face's do for packing.
#include "frontend/capture/foresight.h"

#include <set>

#include "frontend/execution/libtorch_ops.h"

namespace braze::internal {
namespace {

constexpr size_t kMostOps = 32;
constexpr size_t kMostOpsPassed = 256;
constexpr int64_t kMostBytes = 1 << 20;

/// Other ops may round, or break ties, otherwise on the processor. A number may differ in a replay.
bool is_exact(const RecordedOp& op) {
  bool holds = op.info->rule != nullptr && !op.draw && !op.info->index &&
               std::ranges::count(op.arguments, Item::Kind::Number, &Item::kind) == 0;
  op.for_each_tensor([&](const TensorRef& tensor) {
    holds = holds && tensor.device == op.device && c10::isIntegralType(tensor.dtype, /*includeBool=*/true);
  });
  op.for_each_result([&](int32_t, ir::Size bytes) { holds = holds && bytes.current() <= kMostBytes; });
  return holds;
}

/// The ops that the slot's values come from. Empty if they need an input.
Record sources_of(const Node& last, int32_t slot) {
  Record sources;
  std::set<int32_t> needed = {slot};
  for (const Node* node = &last; !needed.empty(); node = node->parent) {
    if (node->depth == 0 || last.depth - node->depth > kMostOpsPassed) return {};
    const RecordedOp& op = node->op;
    bool is_source = false;
    op.for_each_written(
        [&](const TensorRef& tensor) { is_source = is_source || needed.contains(tensor.slot); });
    op.for_each_result([&](int32_t result, ir::Size) { is_source = is_source || needed.contains(result); });
    if (!is_source) continue;
    if (!is_exact(op) || sources.size() == kMostOps) return {};
    sources.push_back(&op);
    op.for_each_tensor([&](const TensorRef& tensor) { needed.insert(tensor.slot); });
    op.for_each_result([&](int32_t result, ir::Size) { needed.erase(result); });
  }
  return {sources.rbegin(), sources.rend()};
}

RecordedOp on_processor(RecordedOp op) {
  op.device = c10::kCPU;
  for (std::vector<Item>* items : {&op.arguments, &op.results}) {
    for (Item& item : *items) {
      if (item.constant.isDevice()) item.constant = op.device;
      for (TensorRef& tensor : item.tensors) tensor.device = op.device;
    }
  }
  return op;
}

}  // namespace

std::optional<c10::Scalar> foresee(const Node& last, int32_t slot, int64_t offset, c10::ScalarType dtype) {
  const Record sources = sources_of(last, slot);
  if (sources.empty()) return std::nullopt;
  const KernelsOnly kernels_only;
  std::map<int32_t, SlotMemory> memory;
  try {
    for (const RecordedOp* op : sources) {
      op->for_each_result([&](int32_t result, ir::Size bytes) {
        memory[result].storage = own(allocate_on(c10::kCPU, bytes.current()), bytes.current());
      });
      run_op(on_processor(*op), [&](int32_t number) { return memory.at(number); }, {});
    }
  } catch (const c10::Error&) {
    // A GPU divides by zero without an error.
    return std::nullopt;
  }
  return tensor_on(memory.at(slot).storage, dtype, {}, {}, offset).item();
}

}  // namespace braze::internal
