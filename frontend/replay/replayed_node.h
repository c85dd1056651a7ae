#pragma once

#include <ATen/ThreadLocalState.h>
#include <braze/internal/replay.h>
#include <torch/csrc/autograd/function.h>

#include "frontend/capture/records.h"
#include "frontend/replay/inputs.h"
#include "frontend/replay/plan.h"
#include "frontend/replay/rollback.h"

namespace braze::internal {

/// All the history of a replayed call's result. Its backward pass is a replay too.
class ReplayedNode final : public torch::autograd::Node {
 public:
  /// What the call has left for its backward pass.
  struct Saved {
    Inputs inputs;
    /// For the inputs of the backward pass's plan. The first is left for the gradient.
    std::vector<at::Tensor> tensors;
    /// Puts back what the call has changed.
    Rollback rollback;
    HostCode host_code;
    at::ThreadLocalState thread;
    std::vector<std::optional<uint32_t>> versions;  ///< Of the inputs.
    c10::VariableVersion result_version;
  };

  /// Makes one, and gives it to the result. Returns where its host code belongs.
  static HostCode& attach(const at::Tensor& result, std::shared_ptr<const Plan> plan, Saved saved,
                          const std::shared_ptr<Records>& records);
  ReplayedNode(std::shared_ptr<const Plan> plan, Saved saved, std::weak_ptr<Records> records);

  std::string name() const override { return "BrazeReplayBackward"; }
  void release_variables() override;

 protected:
  torch::autograd::variable_list apply(torch::autograd::variable_list&& gradients) override;

 private:
  static void require_unchanged(const Saved& saved, size_t input);
  std::optional<torch::autograd::variable_list> replay(const Saved& saved, const at::Tensor& gradient) const;
  /// For what only the true history can do, such as a second derivative.
  torch::autograd::variable_list recompute(const Saved& saved, const at::Tensor& gradient) const;

  std::shared_ptr<const Plan> plan_;
  std::shared_ptr<Saved> saved_;
  std::weak_ptr<Records> records_;
};

/// LibTorch 2.14 changed the kind of pointer that holds a node.
template <typename Kind, typename Pointer = decltype(torch::autograd::Edge::function), typename... Arguments>
Pointer make_node(Arguments&&... arguments) {
  if constexpr (requires(Pointer pointer) { pointer.release(); }) {
    return c10::make_intrusive<Kind>(std::forward<Arguments>(arguments)...);
  } else {
    return std::make_shared<Kind>(std::forward<Arguments>(arguments)...);
  }
}

}  // namespace braze::internal
