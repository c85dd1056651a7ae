#include "frontend/export/examples.h"

namespace braze::internal {
namespace {

/// An expanded example lends no strides, since the library's input may differ where the example repeats.
at::Tensor with_strides_of(const at::Tensor& example, const at::Tensor& dense) {
  if (dense.numel() == 0 || dense.strides() == example.strides() ||
      !ir::nested_dims(ir::to_shape(example.sizes()), {0, ir::to_shape(example.strides())}))
    return dense;
  if (example.is_contiguous()) return dense.as_strided(example.sizes(), example.strides());
  return at::empty_strided(example.sizes(), example.strides(), dense.options()).copy_(dense);
}

}  // namespace

Examples::Examples(const NamedTensors& examples) {
  for (const auto& [name, tensor] : examples) {
    if (!tensor.is_cpu() || tensor.layout() != c10::kStrided)
      throw std::runtime_error("input '" + name + "' is not a dense CPU tensor. Pass one that is.");
    examples_.push_back({name, tensor.detach()});
    copies_.push_back(tensor.detach().clone(c10::MemoryFormat::Contiguous));
    if (tensor.requires_grad()) copies_.back().requires_grad_();
  }
}

Subject Examples::restoring_strides(Subject subject) {
  subject.call = [this, call = subject.call](std::vector<at::Tensor> inputs) {
    last_arguments_.clear();
    for (size_t i = 0; i < inputs.size(); ++i) {
      last_arguments_.push_back(with_strides_of(examples_[i].tensor, inputs[i].detach()));
      // A call may change its argument's shape in place, or give it a gradient, which the next must not find.
      const at::Tensor alias = last_arguments_.back().detach();
      inputs[i] = inputs[i].requires_grad() ? alias.requires_grad_() : alias;
    }
    return call(inputs);
  };
  return subject;
}

void Examples::require_no_use_of_gaps(const Trace& trace) const {
  for (size_t i = 0; i < last_arguments_.size(); ++i) {
    const at::Tensor& argument = last_arguments_[i];
    if (argument.is_non_overlapping_and_dense()) continue;
    const int32_t slot = trace.slots.find(storage_of(argument));
    const auto span = static_cast<int64_t>(argument.storage().nbytes() / argument.itemsize());
    const at::Tensor is_element = at::zeros({span}, c10::kBool);
    is_element.as_strided(argument.sizes(), argument.strides()).fill_(true);
    for (const RecordedOp* op : trace.record) {
      op->for_each_tensor([&](const TensorRef& used) {
        if (used.slot != slot) return;
        const int64_t offset = trace.slots[slot].origin + used.placement.offset.pinned();
        if (!is_element.as_strided(current_dims(used.sizes), current_dims(used.placement.steps), offset)
                 .all()
                 .item<bool>())
          throw std::runtime_error("as_strided reaches memory between the elements of input '" +
                                   examples_[i].name + "'. Pass the whole tensor that it is cut from.");
      });
    }
  }
}

}  // namespace braze::internal
