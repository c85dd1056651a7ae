#include "frontend/replay/autograd_part.h"

#include <list>
#include <unordered_set>

#include <torch/csrc/autograd/engine.h>

#include "frontend/capture/backward.h"
#include "frontend/storage/memory.h"

namespace braze::internal {
namespace {

namespace autograd = torch::autograd;
using autograd::Edge;

const char* problem_of(autograd::Node& node) {
  if (has_foreign_hooks(node) || !node.tensor_pre_hooks().empty() || !node.retains_grad_hooks().empty())
    return "a tensor within it has a hook, or retains its gradient";
  const std::string type = c10::demangle(typeid(node).name());
  const bool is_known = type.starts_with("torch::autograd::generated::") ||
                        type.starts_with("torch::autograd::Copy") ||
                        type.starts_with("torch::autograd::CppNode<braze::");
  return is_known ? nullptr : "it uses an autograd Function, whose backward pass has host code too";
}

/// In place where the engine would be, so that both give one record.
void accumulate(at::Tensor& sum, at::Tensor gradient) {
  if (!sum.defined()) {
    sum = std::move(gradient);
  } else if (!c10::GradMode::is_enabled() && is_plain(sum) && sum.is_non_overlapping_and_dense() &&
             sum.use_count() == 1 && sum.unsafeGetTensorImpl()->unsafe_storage().use_count() == 1) {
    sum += gradient;
  } else {
    sum = sum + gradient;
  }
}

}  // namespace

AutogradPart::AutogradPart(const at::Tensor& result, std::span<const at::Tensor> inputs, uint64_t first_node)
    : root_(autograd::impl::gradient_edge(result)) {
  std::unordered_map<Edge, size_t> input_at;
  for (size_t position = 0; position < inputs.size(); ++position) {
    if (inputs[position].defined() && inputs[position].requires_grad())
      input_at.try_emplace(autograd::impl::gradient_edge(inputs[position]), position);
  }
  std::map<size_t, Edge> ends;
  std::unordered_set<const autograd::Node*> seen;
  std::vector<Edge> open = {root_};
  while (!open.empty() && problem_ == nullptr) {
    const Edge edge = std::move(open.back());
    open.pop_back();
    if (const auto input = input_at.find(edge); input != input_at.end()) {
      ends.try_emplace(input->second, edge);
    } else if (edge.is_valid() && seen.insert(edge.function.get()).second) {
      const uint64_t number = edge.function->sequence_nr();
      problem_ = number < first_node || number == UINT64_MAX
                     ? "its result depends on a tensor that requires grad, and is no argument or parameter"
                     : problem_of(*edge.function);
      nodes_.push_back(edge.function.get());
      open.insert(open.end(), edge.function->next_edges().begin(), edge.function->next_edges().end());
    }
  }
  std::ranges::sort(nodes_, std::greater(), &autograd::Node::sequence_nr);
  for (auto& [position, edge] : ends) {
    sources_.push_back(position);
    ends_.push_back(std::move(edge));
  }
}

autograd::variable_list AutogradPart::run(const at::Tensor& gradient) const {
  std::unordered_map<Edge, at::Tensor> sums = {{root_, gradient}};
  std::unordered_map<const autograd::Node*, size_t> waiting;
  std::unordered_map<const autograd::Node*, Edge> edge_to = {{root_.function.get(), root_}};
  for (const autograd::Node* node : nodes_) {
    for (const Edge& edge : node->next_edges()) {
      ++waiting[edge.function.get()];
      edge_to.try_emplace(edge.function.get(), edge);
    }
  }
  // As in the engine, the latest goes first. A view's node can be later than one that leads to it.
  std::list<autograd::Node*> left(nodes_.begin(), nodes_.end());
  while (!left.empty()) {
    const auto next =
        std::ranges::find_if(left, [&](const autograd::Node* node) { return waiting[node] == 0; });
    autograd::Node& node = **next;
    left.erase(next);
    autograd::variable_list gradients;
    for (uint32_t input = 0; input < node.num_inputs(); ++input) {
      auto sum = sums.extract(Edge(edge_to.at(&node).function, input));
      gradients.push_back(sum ? std::move(sum.mapped()) : at::Tensor());
    }
    gradients = node(std::move(gradients));
    autograd::validate_outputs(node.next_edges(), gradients,
                               [](const std::string& message) { return message; });
    for (size_t output = 0; output < gradients.size(); ++output) {
      const Edge& edge = node.next_edge(output);
      --waiting[edge.function.get()];
      if (!edge.is_valid() || !gradients[output].defined()) continue;
      accumulate(sums[edge], std::move(gradients[output]));
    }
  }
  autograd::variable_list gradients;
  for (const Edge& end : ends_) gradients.push_back(sums[end]);
  return gradients;
}

}  // namespace braze::internal
