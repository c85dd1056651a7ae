// The half of Observer that looks at what a call has left behind.
#include <ATen/autocast_mode.h>

#include "frontend/capture/recorder.h"
#include "frontend/replay/adam.h"
#include "frontend/replay/observer.h"

namespace braze::internal {

Observation Observer::conclude(const Inputs& after, const Results& results, const Training& training) {
  if (Recorder::open_count() > 0) observation_.may_be_accident = true;
  // The caller's reason names the cause of which the others may be only signs.
  if (!training.obstacle.empty() && !observation_.is_disturbed) observation_.obstacle = training.obstacle;
  if (!results.flat.unknown_type.empty())
    refuse("it returns a " + results.flat.unknown_type + ", which Braze cannot rebuild");
  require_unchanged(after);
  require_generator_untouched();
  if (!observation_.obstacle.empty() || !observation_.executable) return std::move(observation_);

  for (const auto& [gradient, storage] : old_gradients_) inputs_.tensors.emplace_back(gradient.lock());
  observation_.first_gradient = inputs_.fixed_count;
  observation_.result_key = results.flat.key;
  observation_.result_form = results.form;
  std::vector<const c10::TensorImpl*> earlier;
  for (const at::Tensor& result : results.flat.tensors) add_output(result, earlier);
  std::unordered_map<const c10::TensorImpl*, const c10::TensorImpl*> gradient_before;
  for (size_t i = 0; i < inputs_.owners.size(); ++i) {
    gradient_before[inputs_.tensors[inputs_.owners[i]].unsafeGetTensorImpl()] =
        old_gradients_[i].first._unsafe_get_target();
  }
  for (size_t position = 0; position < inputs_.fixed_count; ++position) {
    const at::Tensor& gradient = gradient_of(inputs_.tensors[position]);
    const c10::TensorImpl* now = gradient.defined() ? gradient.unsafeGetTensorImpl() : nullptr;
    if (std::exchange(gradient_before[inputs_.tensors[position].unsafeGetTensorImpl()], now) == now) continue;
    observation_.gradient_owners.push_back(position);
    add_output(gradient, earlier);
  }

  for (size_t position = 0; position < versions_.size(); ++position) {
    if (versions_[position] && inputs_.tensors[position].defined() &&
        versions_[position] != version_of(*inputs_.tensors[position].unsafeGetTensorImpl()))
      observation_.changed_inputs.push_back(position);
  }
  std::erase_if(observation_.sightings, [](const auto& entry) { return entry.second.tensor.expired(); });
  for (auto& [tensor, sighting] : observation_.sightings)
    sighting.changes_version = sighting.version != version_of(*tensor);

  std::unordered_map<const c10::TensorImpl*, size_t> references;
  for (const at::Tensor& tensor : inputs_.tensors) ++references[tensor.unsafeGetTensorImpl()];
  for (Cell& cell : observation_.cells) {
    if (cell.origin != Cell::Origin::Input) continue;
    cell.references = references[inputs_.tensors[cell.input].unsafeGetTensorImpl()] +
                      scripted_.count(cell.storage._unsafe_get_target());
  }

  if (!is_guarded_) require_known_parameters(training);
  require_no_outside_history();
  require_nothing_kept();
  follow_step_counts(training);
  return std::move(observation_);
}

void Observer::require_unchanged(const Inputs& after) {
  bool same = std::ranges::equal(std::span(inputs_.key).first(inputs_.fixed_key_size),
                                 std::span(after.key).first(after.fixed_key_size));
  for (size_t position = 0; same && position < inputs_.fixed_count; ++position) {
    const at::Tensor& tensor = after.tensors[position];
    same = tensor.is_same(inputs_.tensors[position]) &&
           (addresses_[position].first == nullptr ||
            addresses_[position] ==
                std::pair<const c10::StorageImpl*, int64_t>(storage_of(tensor), offset_in_bytes(tensor)));
  }
  if (!same) refuse("it changes a mode, an argument, or an attribute of a module or an optimizer");
}

bool Observer::has_spent_history(const at::Tensor& tensor) const {
  std::vector<const torch::autograd::Node*> stack = {tensor.grad_fn().get()};
  std::unordered_set<const torch::autograd::Node*> visited = {nullptr};
  while (!stack.empty() && !spent_nodes_.empty()) {
    const torch::autograd::Node* node = stack.back();
    stack.pop_back();
    if (!visited.insert(node).second) continue;
    if (spent_nodes_.contains(node->sequence_nr())) return true;
    for (const torch::autograd::Edge& edge : node->next_edges()) stack.push_back(edge.function.get());
  }
  return false;
}

void Observer::add_output(const at::Tensor& tensor, std::vector<const c10::TensorImpl*>& earlier) {
  using Kind = Output::Kind;
  Output& output = observation_.outputs.emplace_back();
  const c10::TensorImpl* identity = tensor.unsafeGetTensorImpl();
  const size_t twin = std::ranges::find(earlier, identity) - earlier.begin();
  earlier.push_back(identity);
  if (!tensor.defined()) return;
  if (!is_plain(tensor)) return refuse("it returns a tensor that is not a dense CPU or CUDA tensor");
  const auto input =
      std::ranges::find_if(inputs_.tensors, [&](const at::Tensor& t) { return t.is_same(tensor); });
  if (input != inputs_.tensors.end()) {
    output = {.kind = Kind::Input, .position = static_cast<size_t>(input - inputs_.tensors.begin())};
    use(tensor);
    return;
  }
  if (twin + 1 < earlier.size()) {
    output = {.kind = Kind::EarlierOutput, .position = twin};
    return;
  }
  // A tensor without elements has no slot, and so no cell of its own.
  if (storage_of(tensor)->nbytes() == 0 && find(storage_of(tensor)) == nullptr) note_allocation(tensor);
  output = {.kind = Kind::OnCell,
            .place = use(tensor),
            .dtype = tensor.scalar_type(),
            .sizes = tensor.sizes().vec(),
            .strides = tensor.strides().vec(),
            .is_inference = tensor.is_inference(),
            .has_spent_history = tensor.requires_grad()};
  if (tensor.requires_grad() && !has_spent_history(tensor))
    refuse(
        "a result requires grad, and only the host code can build its history. Compile the whole step, or "
        "call it under no_grad");
  Cell& cell = observation_.cells[output.place.cell];
  cell.is_output = true;
  if (cell.origin == Cell::Origin::Outside) {
    sight(tensor);
    output.seen_as = identity;
  } else if (cell.origin == Cell::Origin::Input && !tensor.requires_grad() &&
             inputs_.tensors[cell.input].scalar_type() == output.dtype) {
    output.kind = Kind::ViewOfInput;
    output.position = cell.input;
  }
}

void Observer::require_known_parameters(const Training& training) {
  std::unordered_set<const c10::TensorImpl*> known;
  std::unordered_set<const c10::TensorImpl*> optimized;
  for (const auto& [parameter, adam] : training.optimized) optimized.insert(parameter.unsafeGetTensorImpl());
  for (const at::Tensor& parameter : training.parameters) {
    if (!parameter.defined() || !is_plain(parameter)) continue;
    known.insert(parameter.unsafeGetTensorImpl());
    const Cell* cell = find(storage_of(parameter));
    if (cell != nullptr && cell->written && !optimized.contains(parameter.unsafeGetTensorImpl()))
      refuse("it updates parameters with no known optimizer, which are SGD, Adam and AdamW");
  }
  for (size_t position = argument_count_; position < inputs_.tensors.size(); ++position) {
    const at::Tensor& tensor = inputs_.tensors[position];
    if (find(addresses_[position].first) != nullptr && tensor.requires_grad() && tensor.is_leaf() &&
        !known.contains(tensor.unsafeGetTensorImpl()))
      refuse(kUnknownParameters);
  }
}

void Observer::require_no_outside_history() {
  for (size_t position = 0; position < inputs_.tensors.size(); ++position) {
    const at::Tensor& tensor = inputs_.tensors[position];
    const Cell* cell = find(addresses_[position].first);
    if (cell != nullptr && tensor.requires_grad() && !tensor.is_leaf() && (ran_backward_ || cell->written))
      refuse("it extends or runs the history of a tensor that was computed outside. Compute that inside");
  }
}

void Observer::require_nothing_kept() {
  const auto is_kept = [](const Cell& cell) {
    return cell.origin != Cell::Origin::Input && cell.origin != Cell::Origin::Outside && !cell.is_output &&
           !cell.storage.expired();
  };
  // Autocast keeps the weights that it has cast until its region ends. It would cast them again.
  const bool casts =
      at::autocast::is_autocast_enabled(c10::kCPU) || at::autocast::is_autocast_enabled(c10::kCUDA);
  if (casts && std::ranges::any_of(observation_.cells, is_kept)) at::autocast::clear_cache();
  for (const auto& [storage, reference] : filled_by_host_) {
    const Cell* cell = find(storage);
    if (!reference.expired() && (cell == nullptr || !cell->is_output || !allocations_.contains(storage)))
      refuse(kTouchesMemory);
  }
  for (Cell& cell : observation_.cells) {
    cell.outlives_call = !cell.storage.expired();
    if (is_kept(cell)) {
      const bool for_unknown_leaf = std::ranges::any_of(
          observation_.sightings, [](const auto& entry) { return entry.first->requires_grad(); });
      refuse(for_unknown_leaf
                 ? kUnknownParameters
                 : "it keeps a tensor that is neither a result nor a gradient. Return it instead");
    }
  }
}

void Observer::follow_step_counts(const Training& training) {
  const Updates updates(observation_);
  for (const auto& [parameter, adam] : training.optimized) {
    if (!adam || !is_plain(parameter)) continue;
    if (parameter.numel() == 0) refuse("it optimizes a parameter without elements");
    if (find(storage_of(parameter)) == nullptr) continue;
    AdamStep step{adam->learning_rate, adam->beta1, adam->beta2};
    Cell* count_cell = nullptr;
    if (const auto* count = std::get_if<at::Tensor>(&adam->count)) {
      count_cell = is_plain(*count) ? find(storage_of(*count)) : nullptr;
      // A fused optimizer leaves its count to its kernel.
      if (count_cell == nullptr || !count_cell->read_by_adam || count_cell->origin != Cell::Origin::Input)
        continue;
      step.count_input = count_cell->input;
      if (!inputs_.tensors[step.count_input].is_same(*count)) continue;
    } else {
      step.count = std::get<int64_t*>(adam->count);
    }
    const Updates::Outcome outcome = updates.locate_numbers(use(parameter), inputs_.tensors, step);
    if (outcome == Updates::Outcome::Unusual) refuse("it updates a parameter in another way than Adam does");
    if (outcome != Updates::Outcome::Found) continue;
    observation_.adam_steps.push_back(step);
    if (count_cell != nullptr) count_cell->read_by_adam = false;
  }
}

}  // namespace braze::internal
