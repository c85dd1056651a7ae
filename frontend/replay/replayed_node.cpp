#include "frontend/replay/replayed_node.h"

#include <ATen/SequenceNumber.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/empty_strided.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/functions/utils.h>

#include "frontend/capture/dispatch.h"
#include "frontend/capture/recorder.h"
#include "frontend/replay/autograd_part.h"
#include "frontend/replay/replay.h"

namespace braze::internal {
namespace {

namespace autograd = torch::autograd;

constexpr const char* kChangedInPlace =
    "one of the variables needed for gradient computation has been modified by an inplace operation: ";

/// Whether the ops of a backward pass would be those of the trial.
bool is_ordinary(const at::Tensor& gradient) {
  return !c10::GradMode::is_enabled() && is_plain(gradient) && !gradient._fw_grad(0).defined() &&
         !at::autocast::is_autocast_enabled(gradient.device().type()) &&
         !autograd::AnomalyMode::is_enabled() &&
         !c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Python);
}

/// Nodes ask the backward pass that is under way which gradients it needs, and it knows none that are newer.
/// So they run within a pass of their own, which needs all.
void run_in_own_pass(c10::function_ref<void()> body) {
  struct Root final : autograd::Node {
    explicit Root(c10::function_ref<void()> body) : body(body) {}
    c10::function_ref<void()> body;

   protected:
    autograd::variable_list apply(autograd::variable_list&& /*gradients*/) override {
      body();
      return {};
    }
  };
  const at::Tensor nothing = at::empty_strided({}, {}, c10::TensorOptions(c10::kCPU));
  const auto root = make_node<Root>(body);
  root->add_input_metadata(nothing);
  c10::AutogradState& state = c10::AutogradState::get_tls_state();
  const auto restore = c10::make_scope_exit([&, had_threads = state.get_multithreading_enabled()] {
    state.set_multithreading_enabled(had_threads);
  });
  state.set_multithreading_enabled(false);
  autograd::Engine::get_default_engine().execute({{root, 0}}, {nothing}, /*keep_graph=*/true,
                                                 /*create_graph=*/false, /*accumulate_grad=*/true);
}

}  // namespace

HostCode& ReplayedNode::attach(const at::Tensor& result, std::shared_ptr<const Plan> plan, Saved saved,
                               const std::shared_ptr<Records>& records) {
  for (const at::Tensor& input : saved.inputs.tensors)
    saved.versions.push_back(input.defined() ? version_of(*input.unsafeGetTensorImpl()) : std::nullopt);
  saved.result_version = result.unsafeGetTensorImpl()->version_counter();
  const auto node = make_node<ReplayedNode>(std::move(plan), std::move(saved), records);
  autograd::set_history(result, node);
  return static_cast<ReplayedNode&>(*node).saved_->host_code;
}

ReplayedNode::ReplayedNode(std::shared_ptr<const Plan> plan, Saved saved, std::weak_ptr<Records> records)
    : plan_(std::move(plan)),
      saved_(std::make_shared<Saved>(std::move(saved))),
      records_(std::move(records)) {
  for (const size_t source : plan_->history().sources)
    add_next_edge(autograd::impl::gradient_edge(saved_->inputs.tensors[source]));
}

void ReplayedNode::release_variables() {
  // Freeing it takes the interpreter's lock.
  std::shared_ptr<Saved> saved;
  const std::scoped_lock lock(mutex_);
  saved.swap(saved_);
}

void ReplayedNode::require_unchanged(const Saved& saved, size_t input) {
  const at::Tensor& tensor = saved.inputs.tensors[input];
  TORCH_CHECK(!tensor.defined() || saved.versions[input] == version_of(*tensor.unsafeGetTensorImpl()),
              kChangedInPlace, "a tensor of shape ", tensor.sizes(), " that a compiled call has used.");
}

autograd::variable_list ReplayedNode::apply(autograd::variable_list&& gradients) {
  const std::shared_ptr<const Saved> saved = [&] {
    const std::scoped_lock lock(mutex_);
    return saved_;
  }();
  TORCH_CHECK(saved, autograd::ERR_BACKWARD_TWICE);
  const std::vector<Cell>& cells = plan_->observation().cells;
  const History& history = plan_->history();
  for (const std::optional<size_t>& cell : history.cells) {
    if (cell && cells[*cell].origin == Cell::Origin::Input) require_unchanged(*saved, cells[*cell].input);
    TORCH_CHECK(cell != plan_->observation().outputs[history.result].place.cell ||
                    saved->result_version.current_version() == 0,
                kChangedInPlace, "the result of a compiled call.");
  }
  if (!gradients.front().defined()) return autograd::variable_list(num_outputs());
  std::optional<autograd::variable_list> results;
  if (is_ordinary(gradients.front())) results = replay(*saved, gradients.front());
  return results ? std::move(*results) : recompute(*saved, gradients.front());
}

std::optional<autograd::variable_list> ReplayedNode::replay(const Saved& saved,
                                                            const at::Tensor& gradient) const {
  Inputs inputs;
  inputs.tensors = saved.tensors;
  inputs.fixed_count = inputs.tensors.size();
  const ir::Dims& strides = plan_->history().gradient_strides;
  inputs.tensors.front() =
      gradient.strides() == c10::IntArrayRef(strides) && is_owned(*storage_of(gradient))
          ? gradient
          : at::empty_strided(gradient.sizes(), strides, gradient.options()).copy_(gradient);
  if (const Recorder* recorder = Recorder::current())
    recorder->obstruct("it runs the backward pass of another compiled call");
  const c10::impl::ExcludeDispatchKeyGuard unrecorded(kRecorderKey);
  Replay replay(plan_->backward(), inputs);
  std::optional<Results> results =
      replay.admit() == Replay::Verdict::Holds ? replay.run(nullptr) : std::nullopt;
  return results ? std::optional(std::move(results->flat.tensors)) : std::nullopt;
}

autograd::variable_list ReplayedNode::recompute(const Saved& saved, const at::Tensor& gradient) const {
  if (const std::shared_ptr<Records> records = records_.lock()) records->note_backward(/*is_ordinary=*/false);
  const std::vector<size_t>& changed = plan_->observation().changed_inputs;
  for (size_t input = 0; input < saved.inputs.tensors.size(); ++input) {
    if (std::ranges::find(changed, input) == changed.end()) require_unchanged(saved, input);
  }
  const uint64_t first_node = at::sequence_number::peek();
  at::Tensor result;
  {
    const at::ThreadLocalStateGuard as_then(saved.thread);
    const std::optional<Flat> guards = saved.host_code.guards();
    const std::optional<Inputs> now = guards ? std::optional(Inputs(*guards, {})) : std::nullopt;
    TORCH_CHECK(
        now && now->is_same_call_as(saved.inputs),
        "Braze: this backward pass needs the whole history of a replayed call, as one with create_graph=True "
        "does, but the model or its arguments have changed since the call. Compile it in the default mode.");
    const Rollback present = saved.rollback.with_present_values();
    const auto restore = c10::make_scope_exit([&] { present.undo(); });
    saved.rollback.undo();
    result = saved.host_code.run().at(plan_->history().result);
  }
  const AutogradPart part(result, saved.inputs.tensors, first_node);
  TORCH_CHECK(part.sources() == plan_->history().sources,
              "Braze: a replayed call has another history when it runs again.");
  autograd::variable_list gradients;
  run_in_own_pass([&, builds_graph = c10::GradMode::is_enabled()] {
    const c10::AutoGradMode mode(builds_graph);
    gradients = part.run(gradient);
  });
  return gradients;
}

}  // namespace braze::internal
