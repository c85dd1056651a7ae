#include "frontend/lowering/lower.h"

#include "codegen/step_summary.h"
#include "frontend/lowering/op.h"

namespace braze::internal {
namespace {

std::vector<SlotBuffer> measure_slots(const Record& record, std::span<const SlotMemory> memory) {
  std::vector<SlotBuffer> slots(memory.size());
  std::vector<bool> is_result(memory.size());
  for (const RecordedOp* op : record) {
    op->for_each_tensor([&](const TensorRef& tensor) {
      SlotBuffer& slot = slots[tensor.slot];
      const ir::Interval extent = tensor.extent();
      if (slot.item_bytes == 0) slot.extent = extent;
      // A result of symbolic size fills its storage, so no view can reach further.
      if (!is_result[tensor.slot] || slot.extent.high.is_constant())
        slot.extent = {smaller(slot.extent.low, extent.low), larger(slot.extent.high, extent.high)};
      slot.dtype = tensor.dtype;
      slot.device = tensor.device;
      slot.item_bytes = static_cast<int64_t>(c10::elementSize(tensor.dtype));
    });
    op->for_each_written([&](const TensorRef& tensor) { slots[tensor.slot].is_written = true; });
    op->for_each_result([&](int32_t slot, ir::Size bytes) {
      is_result[slot] = true;
      slots[slot].result_bytes = memory[slot].is_live ? bytes : 0;
      slots[slot].is_written = true;
    });
  }
  // A library binds its buffers once for all sizes.
  for (SlotBuffer& slot : slots) {
    if (!slot.extent.low.is_constant() && is_never_negative(slot.extent.low)) slot.extent.low = 0;
  }
  return slots;
}

size_t count_numbers(const Record& record) {
  size_t count = 0;
  for (const RecordedOp* op : record) {
    count += std::ranges::count(op->arguments, Item::Kind::Number, &Item::kind) + (op->draw ? 2 : 0);
  }
  return count;
}

/// The optimizer is what follows the last backward pass without grad mode, in a record that trains.
std::vector<codegen::Part> parts_of(const Record& record) {
  std::vector<codegen::Part> parts(record.size(), codegen::Part::Forward);
  bool may_optimize = std::ranges::any_of(
      record, [](const RecordedOp* op) { return op->in_backward || op->updates_parameter; });
  for (size_t number = record.size(); number-- > 0;) {
    const RecordedOp& op = *record[number];
    may_optimize = may_optimize && !op.in_backward;
    if (op.in_backward) parts[number] = codegen::Part::Backward;
    if ((may_optimize && !op.grad_mode) || op.updates_parameter) parts[number] = codegen::Part::Optimizer;
  }
  return parts;
}

}  // namespace

std::string CallSite::failure(const Record& record) const {
  const std::string& name = record[op]->info->name;
  try {
    check(false);
  } catch (const c10::Error& error) {
    return name + ": " + error.msg();
  }
  return name + " failed";
}

std::optional<ir::Element> element_for(c10::ScalarType dtype) {
  // clang-format off
  switch (dtype) {
    case c10::kBool: return ir::Element::Bool;
    case c10::kByte: return ir::Element::U8;
    case c10::kChar: return ir::Element::I8;
    case c10::kShort: return ir::Element::I16;
    case c10::kInt: return ir::Element::I32;
    case c10::kLong: return ir::Element::I64;
    case c10::kBFloat16: return ir::Element::BF16;
    case c10::kHalf: return ir::Element::F16;
    case c10::kFloat: return ir::Element::F32;
    case c10::kDouble: return ir::Element::F64;
    default: return std::nullopt;
  }
  // clang-format on
}

GraphMemory::GraphMemory(const Record& record, std::span<const SlotMemory> memory,
                         const std::vector<bool>& steady, ir::Graph& graph, StandIns stand_ins)
    : graph_(graph), stand_ins_(std::move(stand_ins)), lowering_{.slots = measure_slots(record, memory)} {
  if (!record.empty() && record.front()->device.is_cuda()) pooled_numbers_ = count_numbers(record);
  for (size_t number = 0; number < memory.size(); ++number) {
    const SlotBuffer& slot = lowering_.slots[number];
    const ir::Graph::BufferType type{element_for(slot.dtype), slot.item_bytes, slot.size()};
    if (memory[number].is_input || memory[number].is_live) {
      buffers_.push_back(graph.argument(type, /*scratch=*/!memory[number].is_live,
                                        steady[number] && are_constant(slot.extent.low, slot.extent.high)));
      lowering_.arguments.push_back({.position = number});
    } else {
      buffers_.push_back(graph.temporary(type));
    }
  }
}

ir::Linear GraphMemory::placement_of(const TensorRef& tensor) const {
  return {tensor.placement.offset - lowering_.slots[tensor.slot].extent.low, tensor.placement.steps};
}

ir::Value GraphMemory::read(const TensorRef& tensor) {
  return graph_.read(buffers_[tensor.slot], tensor.sizes, placement_of(tensor));
}

void GraphMemory::write(ir::Value value, const TensorRef& tensor) {
  graph_.write(value, buffers_[tensor.slot], placement_of(tensor));
  if (!marked_op_) return;
  graph_.mark_last_write(std::ssize(lowering_.marks));
  lowering_.marks.emplace_back(*marked_op_, tensor);
}

ir::Buffer GraphMemory::buffer_of_number(size_t position, ir::Element element) {
  const bool is_pooled = pooled_numbers_ > 0;
  const Binding binding = is_pooled ? Binding{true, 0, pooled_numbers_} : Binding{true, position};
  const auto [entry, is_new] = numbers_.try_emplace(is_pooled ? static_cast<size_t>(element) : position);
  if (is_new) {
    entry->second =
        graph_.argument({element, sizeof(Number), static_cast<int64_t>(binding.count)}, /*scratch=*/true);
    lowering_.arguments.push_back(binding);
  }
  return entry->second;
}

ir::Value GraphMemory::read_number(size_t position, ir::Element element) {
  if (stand_ins_.number) return stand_ins_.number(position, element);
  return graph_.read(buffer_of_number(position, element), {},
                     {static_cast<int64_t>(pooled_numbers_ > 0 ? position : 0)});
}

void GraphMemory::add_check(size_t op, ir::Value invalid, Check check) {
  const ir::Buffer verdict = graph_.temporary({ir::Element::I32, sizeof(int32_t), 1});
  graph_.write(ir::max(cast(invalid, ir::Element::I32), ir::sequence(invalid.rank())), verdict, {});
  graph_.call("check", std::ssize(lowering_.calls), {&verdict, 1}, {});
  lowering_.calls.push_back({.op = op, .check = check});
}

void GraphMemory::add_call(size_t number, const RecordedOp& op, std::string_view callee) {
  CallSite site{.op = number};
  std::vector<ir::Buffer> buffers;
  op.for_each_tensor([&](const TensorRef& tensor) {
    if (std::ranges::find(site.slots, tensor.slot) != site.slots.end()) return;
    site.slots.push_back(tensor.slot);
    buffers.push_back(buffers_[tensor.slot]);
  });
  ir::Dims written;
  const auto note_written = [&](int32_t slot) {
    written.push_back(std::ranges::find(site.slots, slot) - site.slots.begin());
  };
  op.for_each_written([&](const TensorRef& tensor) { note_written(tensor.slot); });
  op.for_each_result([&](int32_t slot, ir::Size) { note_written(slot); });
  if (op.draw && callee == ir::kAttentionCallee)
    buffers.push_back(buffer_of_number(op.draw->seed_number, ir::Element::I64));
  graph_.call(callee, std::ssize(lowering_.calls), buffers, written);
  lowering_.calls.push_back(std::move(site));
}

void GraphMemory::add_ops(const Record& record, const LoweringOptions& options) {
  const std::vector<codegen::Part> parts = parts_of(record);
  for (size_t number = 0; number < record.size(); ++number) {
    const RecordedOp& op = *record[number];
    // A GPU's library may refuse a step, which is then traced back to its op.
    graph_.set_origin(codegen::kPartNames[static_cast<size_t>(parts[number])] + (" " + op.info->name),
                      op.device.is_cuda() ? std::optional<unsigned>(number) : std::nullopt);
    if (stand_ins_.before_op) stand_ins_.before_op(number);
    if (options.marks_writes) marked_op_ = number;
    if (options.calls_attention && op.info->is_fused_attention()) {
      add_call(number, op, ir::kAttentionCallee);
      continue;
    }
    try {
      if (const char* reason = options.objection ? options.objection(op) : nullptr)
        throw std::invalid_argument(reason);
      Op(op, number, *this).apply_rule();
    } catch (const std::invalid_argument& refusal) {
      // The rule has written nothing, so what it built is dead code.
      add_call(number, op, op.info->name);
      lowering_.fallbacks.push_back({op.info, refusal.what()});
    }
  }
}

Lowering lower(const Record& record, std::span<const SlotMemory> memory, const std::vector<bool>& steady,
               ir::Graph& graph, const LoweringOptions& options) {
  GraphMemory graph_memory(record, memory, steady, graph);
  graph_memory.add_ops(record, options);
  return graph_memory.finish();
}

}  // namespace braze::internal
