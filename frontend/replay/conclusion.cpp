// The half of Observer that looks at what a call has left behind.
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/graph_task.h>

#include "frontend/capture/recorder.h"
#include "frontend/replay/history.h"
#include "frontend/replay/observer.h"
#include "frontend/replay/optimizers.h"

namespace braze::internal {

Observation Observer::conclude(const Inputs& after, const Results& results, const Training& training,
                               const std::shared_ptr<Records>& records) {
  if (Recorder::open_count() > 0) observation_.may_be_accident = true;
  // The caller's reason names the cause of which the others may be only signs.
  if (!training.obstacle.empty() && !observation_.is_disturbed) observation_.obstacle = training.obstacle;
  if (!results.flat.unknown_type.empty())
    refuse("it returns a " + results.flat.unknown_type + ", which Braze cannot rebuild");
  require_unchanged(after);
  require_generator_untouched();
  observation_.inputs = inputs_.numbers;
  observation_.finals = after.numbers;
  observation_.results = results.flat.numbers;
  complete_tape(training.tape);
  observation_.is_compiled =
      observation_.stages.front().executable && !has_uncompiled_stage_ && deferred_ops_ == 0;
  if (!observation_.obstacle.empty() || !observation_.is_compiled) return std::move(observation_);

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
  if (!results_with_history_.empty() && observation_.obstacle.empty()) add_history(results, records);
  require_nothing_kept();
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
            .has_spent_history = tensor.requires_grad() && has_spent_history(tensor)};
  if (tensor.requires_grad() && !output.has_spent_history)
    results_with_history_.push_back(earlier.size() - 1);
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

void Observer::add_history(const Results& results, const std::shared_ptr<Records>& records) {
  const auto give_up = [&](const std::string& why) {
    refuse("a result requires grad, and only the host code can build its history" + why +
           ". Compile the whole step, or call it under no_grad");
  };
  const size_t result = results_with_history_.front();
  if (!is_guarded_ || !records || ran_backward_ || result >= results.flat.tensors.size() ||
      !records->has_ordinary_backward())
    return give_up("");
  if (records->has_other_backward())
    return give_up(": a backward pass has needed all of it, as for a second derivative");
  if (results_with_history_.size() > 1) return give_up(": several of its results do");
  const Tape& tape = observation_.tape;
  const bool keeps_numbers = std::ranges::all_of(
      tape.finals, [&, input = Tape::Id{0}](Tape::Id step) mutable { return step == input++; });
  if (!tape.sinks().empty() || !keeps_numbers) return give_up(": it computes with numbers that change");
  const Cell::Origin origin = observation_.cells[observation_.outputs[result].place.cell].origin;
  const at::Tensor& tensor = results.flat.tensors[result];
  const bool shares_memory =
      std::ranges::count_if(results.flat.tensors, [&](const at::Tensor& other) {
        return other.defined() && !other.is_same(tensor) && storage_of(other) == storage_of(tensor);
      }) > 0;
  if (origin != Cell::Origin::Program || shares_memory || !tensor.grad_fn() ||
      !observation_.gradient_owners.empty() || torch::autograd::AnomalyMode::is_enabled() ||
      torch::autograd::get_current_graph_task_id() >= 0)
    return give_up("");
  const std::span inputs = std::span(inputs_.tensors).first(inputs_.fixed_count);
  const AutogradPart part(tensor, inputs, first_node_);
  const std::string problem = part.problem() != nullptr
                                  ? part.problem()
                                  : observe_history(observation_, result, tensor, inputs, part, records);
  if (!problem.empty()) give_up(": " + problem);
}

void Observer::require_known_parameters(const Training& training) {
  std::unordered_set<const c10::TensorImpl*> known;
  std::unordered_set<const c10::TensorImpl*> optimized;
  for (const at::Tensor& parameter : training.optimized) optimized.insert(parameter.unsafeGetTensorImpl());
  for (const at::Tensor& parameter : training.parameters) {
    if (!parameter.defined() || !is_plain(parameter)) continue;
    known.insert(parameter.unsafeGetTensorImpl());
    const Cell* cell = find(storage_of(parameter));
    if (cell != nullptr && cell->written && !optimized.contains(parameter.unsafeGetTensorImpl()))
      refuse(c10::str("it updates parameters with no known optimizer, which are ", kKnownOptimizers));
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
  // Guards have shown that the host code keeps nothing, so the result's history does.
  const auto is_kept = [&](const Cell& cell) {
    return !observation_.history && cell.origin != Cell::Origin::Input &&
           cell.origin != Cell::Origin::Outside && !cell.is_output && !cell.storage.expired();
  };
  // Autocast keeps the weights that it has cast until its region ends. It would cast them again.
  const bool casts =
      at::autocast::is_autocast_enabled(c10::kCPU) || at::autocast::is_autocast_enabled(c10::kCUDA);
  if (casts && std::ranges::any_of(observation_.cells, is_kept)) at::autocast::clear_cache();
  for (const auto& [storage, reference] : filled_by_host_) {
    const Cell* cell = find(storage);
    if (!reference.expired() &&
        (cell == nullptr || !cell->is_output || !(allocations_.contains(storage) || observation_.history)))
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

/// Where the tape does not follow a value that was read, the host code may have done anything with it.
void Observer::complete_tape(const Tape& tape) {
  observation_.tape = tape;
  for (size_t position = 0; position < observation_.reads.size(); ++position) {
    if (!tape.has_read(position))
      observation_.tape.pin(observation_.tape.read(position, observation_.reads[position]),
                            [&] { return observation_.places_of_reads[position]; });
  }
}

}  // namespace braze::internal
