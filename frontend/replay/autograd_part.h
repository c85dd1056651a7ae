#pragma once

#include <span>

#include <torch/csrc/autograd/function.h>

namespace braze::internal {

/// The autograd nodes that one call has put between its inputs and a result.
class AutogradPart {
 public:
  /// `first_node` is the sequence number with which the call began.
  AutogradPart(const at::Tensor& result, std::span<const at::Tensor> inputs, uint64_t first_node);

  /// Why running its nodes could have effects, or miss a gradient. Null if it cannot.
  const char* problem() const { return problem_; }
  /// The inputs that get gradients.
  const std::vector<size_t>& sources() const { return sources_; }

  /// Gives those gradients. Unlike the engine, it touches no other node, calls no hook, and frees nothing.
  torch::autograd::variable_list run(const at::Tensor& gradient) const;

 private:
  torch::autograd::Edge root_;
  std::vector<torch::autograd::Node*> nodes_;  ///< In the order in which they run.
  std::vector<size_t> sources_;
  std::vector<torch::autograd::Edge> ends_;  ///< One for each source.
  const char* problem_ = nullptr;
};

}  // namespace braze::internal
