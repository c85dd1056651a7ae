#include "frontend/execution/libtorch_ops.h"

#include <ATen/ScalarOps.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/empty_strided.h>

#include "frontend/execution/bernoulli.h"
#include "frontend/support/threads.h"

namespace braze::internal {
namespace {

at::Tensor tensor_for(const TensorRef& reference, MemoryOf memory_of) {
  if (reference.slot == TensorRef::kUndefined) return {};
  if (!reference.has_data())
    return at::empty_strided(current_dims(reference.sizes), current_dims(reference.placement.steps),
                             at::dtype(reference.dtype).device(reference.device));
  SlotMemory memory = memory_of(reference.slot);
  return reference.on(std::move(memory.storage), memory.origin);
}

c10::IValue value_for(const Item& item, MemoryOf memory_of, std::span<const Number> numbers) {
  if (item.kind == Item::Kind::Tensor) return tensor_for(item.tensors.front(), memory_of);
  if (item.kind == Item::Kind::TensorList) {
    c10::List<at::Tensor> list;
    for (const TensorRef& reference : item.tensors) list.push_back(tensor_for(reference, memory_of));
    return list;
  }
  if (item.kind == Item::Kind::OptionalTensorList) {
    c10::List<std::optional<at::Tensor>> list;
    for (const TensorRef& reference : item.tensors) {
      at::Tensor tensor = tensor_for(reference, memory_of);
      list.push_back(tensor.defined() ? std::optional(std::move(tensor)) : std::nullopt);
    }
    return list;
  }
  c10::IValue value = item.current();
  if (item.kind == Item::Kind::Number) {
    value = value.isDouble() ? c10::IValue(numbers[item.position].real)
                             : c10::IValue(numbers[item.position].integer);
  }
  return item.wrapped ? at::native::wrapped_scalar_tensor(value.toScalar()) : value;
}

struct Copies {
  std::vector<at::Tensor> targets;
  std::vector<at::Tensor> sources;
};

void add_result(const RecordedOp& op, const TensorRef& reference, const at::Tensor& result,
                MemoryOf memory_of, Copies& copies) {
  if (reference.slot == TensorRef::kUndefined) return;
  const c10::DimVector sizes = current_dims(reference.sizes);
  TORCH_CHECK(result.defined() && result.sizes() == sizes && result.scalar_type() == reference.dtype,
              "Braze: ", op.info->name, " was recorded with a result of shape ", c10::IntArrayRef(sizes),
              " and now gives another for inputs of the same shapes. Move it out of the compiled function.");
  if (!reference.has_data()) return;
  at::Tensor target = tensor_for(reference, memory_of);
  at::Tensor source = result;
  // An expanded result holds each element once.
  for (int64_t dim = 0; dim < target.dim(); ++dim) {
    if (target.stride(dim) != 0) continue;
    target = target.narrow(dim, 0, 1);
    source = source.narrow(dim, 0, 1);
  }
  copies.targets.push_back(std::move(target));
  copies.sources.push_back(std::move(source));
}

}  // namespace

void run_op(const RecordedOp& op, MemoryOf memory_of, std::span<const Number> numbers) {
  // Autograd and autocast have had their turn. Some kernels look at the grad mode to size their workspaces.
  const KernelsOnly kernels_only;
  const c10::AutoGradMode grad_mode(op.grad_mode);
  torch::jit::Stack stack;
  stack.reserve(op.arguments.size());
  for (const Item& argument : op.arguments) stack.push_back(value_for(argument, memory_of, numbers));
  c10::OptionalDeviceGuard on_gpu;
  if (op.device.is_cuda()) on_gpu.reset_device(op.device);
  std::optional<at::NoTF32Guard> exact;
  if (op.device.is_cuda() && !op.gpu_switches.precision.tf32_matmuls) exact.emplace();
  std::optional<RewoundGenerator> generator;
  if (op.draw) generator.emplace(op.device, op.draw->state_in(numbers));
  if (!try_to_draw_mask(op.info->handle, stack)) {
    const ImposedSwitches switches(op.switches);
    op.info->handle.callBoxed(stack);
  }

  Copies copies;
  for (size_t i = 0; i < op.results.size(); ++i) {
    const Item& result = op.results[i];
    for (size_t k = 0; k < result.tensors.size(); ++k) {
      add_result(op, result.tensors[k],
                 stack[i].isTensor() ? stack[i].toTensor() : stack[i].toListRef()[k].toTensor(), memory_of,
                 copies);
    }
  }
  // On a GPU, that is mostly one launch.
  if (op.device.is_cuda() && copies.targets.size() > 1)
    return at::_foreach_copy_(copies.targets, copies.sources);
  for (size_t i = 0; i < copies.targets.size(); ++i) copies.targets[i].copy_(copies.sources[i]);
}

void interpret(const Record& record, std::span<const SlotMemory> memory, std::span<const Number> numbers,
               const UndoLog& counters, void (*note_result_bytes)(size_t)) {
  std::vector<size_t> last_use(memory.size());
  for (size_t i = 0; i < record.size(); ++i)
    record[i]->for_each_tensor([&](const TensorRef& t) { last_use[t.slot] = i; });
  std::vector<c10::Storage> working(memory.size());
  for (size_t slot = 0; slot < memory.size(); ++slot) {
    if (const c10::Storage& input = memory[slot].storage; memory[slot].is_input)
      working[slot] = borrow(data_of(input), input.nbytes(), input.device());
  }

  for (size_t i = 0; i < record.size(); ++i) {
    try {
      record[i]->for_each_result([&](int32_t slot, ir::Size size) {
        const size_t bytes = size.current();
        if (note_result_bytes != nullptr) note_result_bytes(bytes);
        c10::DataPtr data = allocate_on(record[i]->device, bytes);
        if (const c10::Storage& placeholder = memory[slot].storage) {
          give_memory(placeholder, std::move(data));
          working[slot] = borrow(data_of(placeholder), bytes, record[i]->device);
        } else {
          working[slot] = own(std::move(data), bytes);
        }
      });
      // A compile may end long before the record does.
      const CoreLeftFree core;
      run_op(
          *record[i], [&](int32_t slot) { return SlotMemory{working[slot], memory[slot].origin}; }, numbers);
    } catch (...) {
      counters.undo_after(i);
      invalidate_results(record, i, memory);
      throw;
    }
    record[i]->for_each_tensor([&](const TensorRef& tensor) {
      if (last_use[tensor.slot] == i) working[tensor.slot] = {};
    });
  }
}

void invalidate_results(const Record& record, size_t first, std::span<const SlotMemory> memory) {
  const std::string message =
      "Braze: this tensor has no value, because " + record[first]->info->name +
      " failed before it was computed. Compute it again; for a gradient, call zero_grad().";
  const auto invalidate = [&](const SlotMemory& slot) {
    if (slot.is_live)
      slot.storage.unsafeGetStorageImpl()->release_data_and_set_meta_custom_data_ptr_error_msg_(message);
  };
  for (const RecordedOp* op : std::span(record).subspan(first)) {
    op->for_each_result([&](int32_t slot, ir::Size) { invalidate(memory[slot]); });
  }
  for (const SlotMemory& slot : memory) {
    if (slot.ops_before > first) invalidate(slot);
  }
}

}  // namespace braze::internal
