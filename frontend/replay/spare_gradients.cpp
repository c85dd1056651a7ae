#include "frontend/replay/spare_gradients.h"

namespace braze::internal {
namespace {

bool has_python_object(const auto& object) { return object.pyobj_slot()->load_pyobj() != nullptr; }

/// Only then could nobody have told the allocator of its use on another stream.
bool is_unseen(const at::Tensor& gradient, const at::Tensor& owner) {
  constexpr size_t kOwnerAndInputs = 2;
  return has_python_object(*owner.unsafeGetTensorImpl()) &&
         !has_python_object(*gradient.unsafeGetTensorImpl()) && gradient.use_count() == kOwnerAndInputs &&
         gradient.storage().use_count() == 1;
}

}  // namespace

SpareGradients::SpareGradients(const Observation& observation)
    : observation_(observation), made_(observation.gradient_owners.size()) {
  const auto is_old_gradient = [&](const Cell& cell) {
    return cell.origin == Cell::Origin::Input && cell.input >= observation.first_gradient;
  };
  // A call of several stages may leave its path after a program has run.
  if (observation.stages.size() > 1 || observation.history ||
      std::ranges::any_of(observation.cells, is_old_gradient) ||
      !std::ranges::all_of(observation.outputs, [](const Output& output) {
        return output.kind == Output::Kind::OnCell || output.kind == Output::Kind::Undefined;
      }))
    return;
  std::vector<size_t> outputs_on(observation.cells.size());
  for (const Output& output : observation.outputs)
    outputs_on[output.place.cell] += output.kind == Output::Kind::OnCell ? 1 : 0;
  for (const Output& output : std::span(observation.outputs).last(made_.size())) {
    const Cell& cell = observation.cells[output.place.cell];
    may_reuse_.push_back(output.kind == Output::Kind::OnCell && !output.has_spent_history &&
                         cell.origin == Cell::Origin::Program && cell.device.is_cuda() &&
                         outputs_on[output.place.cell] == 1);
  }
  if (std::ranges::count(may_reuse_, true) == 0) may_reuse_.clear();
}

std::vector<at::Tensor> SpareGradients::find(const Inputs& inputs) const {
  std::vector<at::Tensor> spares(may_reuse_.size());
  if (spares.empty()) return spares;
  const std::scoped_lock lock(mutex_);
  for (size_t number = 0; number < spares.size(); ++number) {
    const at::Tensor& owner = inputs.tensors[observation_.gradient_owners[number]];
    const at::Tensor& gradient = gradient_of(owner);
    const std::optional<WeakTensor>& made = made_[number];
    if (made && made->_unsafe_get_target() == gradient.unsafeGetTensorImpl() && is_unseen(gradient, owner))
      spares[number] = gradient;
  }
  return spares;
}

void SpareGradients::note_made(size_t number, const at::Tensor& gradient) const {
  if (may_reuse_.empty() || !may_reuse_[number]) return;
  const std::scoped_lock lock(mutex_);
  made_[number] = WeakTensor(gradient.getIntrusivePtr());
}

}  // namespace braze::internal
