#include "frontend/execution/cpu/loop.h"

#include <cstring>

#include "frontend/lowering/op.h"
#include "frontend/record/scan.h"
#include "frontend/storage/memory.h"
#include "frontend/support/threads.h"
#include "runtime/sizes.h"

namespace braze::internal {
namespace {

using namespace scan;

/// Null if it is absent.
const TensorRef* tensor_of(const Item& item) {
  return !item.tensors.empty() && item.tensors.front().has_data() ? &item.tensors.front() : nullptr;
}

int64_t item_bytes(const TensorRef& tensor) { return static_cast<int64_t>(c10::elementSize(tensor.dtype)); }

std::byte* address_of(const TensorRef& tensor, MemoryOf memory_of) {
  const SlotMemory memory = memory_of(tensor.slot);
  return static_cast<std::byte*>(data_of(memory.storage)) +
         ((memory.origin + tensor.placement.offset.current()) * item_bytes(tensor));
}

/// A step may have one row, and no symbol stands for one. So its symbol counts a row more.
std::array<int64_t, 1> symbols_for(int64_t rows) { return {rows + 1}; }

std::vector<Step> steps_in(const RecordedOp& op, MemoryOf memory_of) {
  std::span<const int64_t> batch_sizes;
  if (const TensorRef* sizes = tensor_of(op.arguments[kBatchSizes])) {
    batch_sizes = {reinterpret_cast<const int64_t*>(address_of(*sizes, memory_of)),
                   static_cast<size_t>(sizes->sizes[0].current())};
  }
  return steps_of(batch_sizes, tensor_of(op.arguments[kState])->sizes[0].current(),
                  tensor_of(op.arguments[kSequence])->sizes[0].current(),
                  op.arguments[kReverse].constant.toBool() == (op.info->name == kForward));
}

}  // namespace

Loop::Loop(const RecordedOp& op, const codegen::CompileOptions& options) : op_(op) {
  const ir::Size batch = tensor_of(op.arguments[kState])->sizes[0];
  const bool rows_vary =
      !batch.is_constant() || (tensor_of(op.arguments[kBatchSizes]) != nullptr && batch != 1);
  const std::array hints = symbols_for(batch.current());
  const ir::SizeScope scope(hints, &assumptions_);
  std::vector<SlotMemory> roles;
  const RecordedOp step = one_step(rows_vary ? ir::Size::symbol(0) - 1 : batch, roles);
  std::vector<bool> steady(roles.size());
  steady[tensor_of(step.arguments[kWeight])->slot] = true;
  ir::Graph graph;
  TORCH_INTERNAL_ASSERT(lower({&step}, roles, steady, graph).calls.empty());
  codegen::Compilation compilation = codegen::compile(graph, options);
  program_ = std::move(compilation.program);
  kernels_ = compilation.kernels;
}

/// Each tensor gets a slot of its own. The state and the cells are updated in place, in the scan's results.
RecordedOp Loop::one_step(ir::Size rows, std::vector<SlotMemory>& roles) {
  RecordedOp step = op_;
  step.arguments[kBatchSizes] = {};
  const auto place = [&](Item& item, const Item& whole, bool has_rows, bool moves, bool is_written) {
    if (tensor_of(item) == nullptr) return;
    TensorRef& tensor = item.tensors.front();
    if (has_rows) tensor.sizes[0] = rows;
    tensor.placement = {0, ir::dense_strides(tensor.sizes)};
    tensor.slot = static_cast<int32_t>(operands_.size());
    operands_.push_back({tensor_of(whole), moves ? fixed(tensor.sizes[1]) * item_bytes(tensor) : 0});
    roles.push_back({.is_input = true, .is_live = is_written});
  };
  for (const Argument position : {kWeight, kSequence, kBias}) {
    const bool moves = position == kSequence || (position == kNotes && op_.info->name == kBackward);
    place(step.arguments[position], op_.arguments[position], moves, moves, /*is_written=*/false);
  }
  for (const Result number : {kLastState, kLastCells, kOutputs, kExtra})
    place(step.results[number], op_.results[number], /*has_rows=*/true, number >= kOutputs,
          /*is_written=*/true);
  step.arguments[kState] = step.results[kLastState];
  step.arguments[kCells] = step.results[kLastCells];
  // No storage has to be provided.
  std::ranges::fill(step.result_bytes, 0);
  return step;
}

bool Loop::run(MemoryOf memory_of, ArenaPool& arenas) const {
  const std::vector<Step> steps = steps_in(op_, memory_of);
  if (!std::ranges::all_of(steps, [&](Step step) { return ir::hold(assumptions_, symbols_for(step.rows)); }))
    return false;
  for (const auto& [first, last] : {std::pair(kState, kLastState), std::pair(kCells, kLastCells)}) {
    if (const TensorRef* carried = tensor_of(op_.results[last])) {
      std::memcpy(address_of(*carried, memory_of), address_of(*tensor_of(op_.arguments[first]), memory_of),
                  ir::product(carried->sizes).current() * item_bytes(*carried));
    }
  }
  std::vector<void*> starts;
  starts.reserve(program_.argument_count);
  for (const Operand& operand : operands_) starts.push_back(address_of(*operand.tensor, memory_of));

  const runtime::Host host = libtorch_host();
  const ArenaPool::Loan packed_weight = arenas.lend();
  runtime::add_prepared_arguments(program_, *packed_weight, starts);
  runtime::prepare(program_, starts, std::vector<bool>(starts.size(), true), host);

  const ArenaPool::Loan arena = arenas.lend();
  std::vector<void*> arguments = starts;
  runtime::Program sized;
  int64_t rows = 0;
  for (const Step& step : steps) {
    for (size_t i = 0; i < operands_.size(); ++i)
      arguments[i] = static_cast<std::byte*>(starts[i]) + (step.first * operands_[i].row_bytes);
    if (!program_.formulas.empty() && std::exchange(rows, step.rows) != step.rows)
      sized = runtime::with_sizes(program_, symbols_for(step.rows));
    runtime::execute(program_.formulas.empty() ? program_ : sized, arguments, *arena, host);
  }
  return true;
}

}  // namespace braze::internal
