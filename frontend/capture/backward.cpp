// The autograd graph stays exactly eager's, so hooks, retain_graph and second derivatives need no care. Each
// of the call's nodes gets a pre-hook that turns the recorder on; the engine turns it off again after the
// node. Other nodes run eagerly, and the data hooks flush for them if they touch a pending gradient. The
// nodes of a GPU run on its own thread, which has its own session.
#include "frontend/capture/backward.h"

#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include "frontend/capture/dispatch.h"
#include "frontend/capture/recorder.h"

namespace braze::internal {
namespace {

namespace autograd = torch::autograd;

/// The recorder, if any, that a backward pass opened on this thread.
thread_local std::weak_ptr<Recorder> backward_recorder;
thread_local int backward_task = -1;

/// Closes a recorder when the engine is done, or drops its callbacks after an error.
class Closer {
 public:
  explicit Closer(std::shared_ptr<Recorder> recorder) : recorder_(std::move(recorder)) {}
  Closer(const Closer&) = delete;
  Closer& operator=(const Closer&) = delete;

  ~Closer() {
    try {
      close();
    } catch (const std::exception& error) {
      TORCH_WARN("Braze: an op failed while a backward pass was already failing: ", error.what());
    }
  }

  void close() const { recorder_->close(); }

 private:
  std::shared_ptr<Recorder> recorder_;
};

class RecorderHook final : public autograd::FunctionPreHook {
 public:
  /// Without records, the hook only continues a recorder that is open.
  RecorderHook(std::weak_ptr<Records> records, bool is_on_gpu)
      : records_(std::move(records)), is_on_gpu_(is_on_gpu) {}

  autograd::variable_list operator()(const autograd::variable_list& gradients) override {
    const std::shared_ptr<Recorder> open = backward_recorder.lock();
    // Inside a compiled call, the whole pass is being recorded already.
    if (Recorder::current() != nullptr && Recorder::current() != open.get()) return gradients;
    const std::shared_ptr<Records> records = records_.lock();
    // A GPU's thread serves the passes of all callers, and each pass has to end with its own work done.
    const bool is_other_pass = is_on_gpu_ && backward_task != autograd::get_current_graph_task_id();
    if (Recorder::current() != nullptr && (is_other_pass || (records && open->records() != records)))
      open->close();
    if (records && Recorder::current() == nullptr && records->is_enabled()) open_recorder(records);
    if (Recorder::current() != nullptr) c10::impl::tls_set_dispatch_key_included(kRecorderKey, true);
    return gradients;
  }

 private:
  static void open_recorder(const std::shared_ptr<Records>& records) {
    records->note_backward(/*is_ordinary=*/!c10::GradMode::is_enabled());
    const std::shared_ptr<Recorder> recorder = Recorder::open(records, {});
    backward_recorder = recorder;
    backward_task = autograd::get_current_graph_task_id();
    autograd::Engine::get_default_engine().queue_callback(
        [closer = std::make_shared<Closer>(recorder)] { closer->close(); });
  }

  std::weak_ptr<Records> records_;
  bool is_on_gpu_;
};

bool is_ours(const std::unique_ptr<autograd::FunctionPreHook>& hook) {
  return dynamic_cast<const RecorderHook*>(hook.get()) != nullptr;
}

/// Returns false if the node has the hook already.
bool add_hook(autograd::Node& node, std::weak_ptr<Records> records) {
  if (std::ranges::any_of(node.pre_hooks(), is_ours)) return false;
  node.add_pre_hook(std::make_unique<RecorderHook>(std::move(records), node.device().is_cuda()));
  return true;
}

}  // namespace

bool has_foreign_hooks(const autograd::Node& node) {
  return !node.post_hooks().empty() || !std::ranges::all_of(node.pre_hooks(), is_ours);
}

void capture_backward(const at::Tensor& result, uint64_t first_node,
                      const std::shared_ptr<Records>& records) {
  if (!result.defined() || !result.requires_grad() || !is_supported(result.device()) || !result.grad_fn())
    return;
  std::vector<autograd::Node*> stack = {result.grad_fn().get()};
  while (!stack.empty()) {
    autograd::Node& node = *stack.back();
    stack.pop_back();
    if (node.sequence_nr() < first_node || !is_supported(node.device())) continue;
    if (dynamic_cast<autograd::AccumulateGrad*>(&node) != nullptr) {
      // A parameter's node outlives the call, and is shared with other calls.
      static auto* const mutex = new ForkSafeMutex();
      const std::scoped_lock lock(*mutex);
      add_hook(node, {});
    } else if (add_hook(node, records)) {
      for (const autograd::Edge& edge : node.next_edges()) {
        if (edge.is_valid()) stack.push_back(edge.function.get());
      }
    }
  }
}

}  // namespace braze::internal
