#pragma once

#include <ATen/core/stack.h>

#include "tools/cli/pt2/operand.h"

namespace braze::cli {

/// Runs the graph of an exported program op by op, through LibTorch's dispatcher.
class Graph {
 public:
  explicit Graph(const Json& graph);
  /// If the whole program `is_functional`, no op writes in place, so a copy can stand for a view.
  Graph(const Json& graph, bool is_functional);

  /// Takes one value for each input of the graph.
  torch::jit::Stack run(torch::jit::Stack inputs) const;

 private:
  struct Node {
    std::vector<Operand> operands;
    /// Replaces the operands by the results.
    std::function<void(torch::jit::Stack&)> apply;
    /// The places of the results, with lists taken apart.
    std::vector<size_t> results;
    std::vector<size_t> last_uses;
  };

  size_t define(const std::string& name);
  size_t use(const std::string& name);
  Operand operand(const Json& argument, const c10::TypePtr& type = nullptr);
  void add_aten_op(const std::string& name, const Json& inputs, const Json& tensors, Node& node);
  void add_higher_order_op(const std::string& name, const Json& inputs, Node& node);

  bool is_functional_;
  std::unordered_map<std::string, size_t> places_;
  std::vector<size_t> last_nodes_;  ///< By place: the last node that needs it.
  size_t input_count_ = 0;
  std::vector<Node> nodes_;
  std::vector<Operand> outputs_;
};

}  // namespace braze::cli
