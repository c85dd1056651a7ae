#include "frontend/record/tree.h"

#include <queue>

namespace braze::internal {

Record Node::path() const {
  Record ops(depth);
  for (const Node* node = this; node->depth > 0; node = node->parent) ops[node->depth - 1] = &node->op;
  return ops;
}

std::shared_ptr<Node> RecordTree::use(const Node::Entry& entry) {
  entry.second->parent->last_child = &entry;
  entry.second->last_use = ++uses_;
  return entry.second;
}

CompiledGraph& RecordTree::use(CompiledGraph& graph) {
  graph.last_use = ++uses_;
  return graph;
}

std::shared_ptr<Node> RecordTree::find(Node& parent, const Signature& signature) {
  if (parent.last_child != nullptr && parent.last_child->first == signature) return use(*parent.last_child);
  const auto entry = nodes_.find(signature);
  return entry == nodes_.end() ? nullptr : use(*entry);
}

std::shared_ptr<Node> RecordTree::add(const Signature& signature, Node& node) {
  const auto [entry, is_new] = nodes_.try_emplace(signature);
  if (is_new) {
    node.entry = &*entry;
    ++node.parent->children;
    entry->second = std::make_shared<Node>(std::move(node));
  }
  return use(*entry);
}

std::vector<std::shared_ptr<Node>> RecordTree::evict_nodes(size_t size) {
  const auto is_younger = [](const Node* a, const Node* b) { return a->last_use > b->last_use; };
  std::priority_queue<Node*, std::vector<Node*>, decltype(is_younger)> leaves;
  const auto offer = [&](Node& node) {
    if (node.depth > 0 && node.children == 0 && node.entry->second.use_count() == 1 &&
        std::ranges::none_of(node.graphs, &CompiledGraph::is_held))
      leaves.push(&node);
  };
  for (const auto& [signature, node] : nodes_) offer(*node);

  std::vector<std::shared_ptr<Node>> evicted;
  while (nodes_.size() > size && !leaves.empty()) {
    Node* leaf = leaves.top();
    leaves.pop();
    evicted.push_back(std::move(nodes_.extract(std::exchange(leaf->entry, nullptr)->first).mapped()));
    leaf->parent->last_child = nullptr;
    --leaf->parent->children;
    offer(*leaf->parent);
  }
  return evicted;
}

std::optional<CompiledGraph> RecordTree::evict_graph() {
  std::vector<CompiledGraph>* siblings = nullptr;
  std::vector<CompiledGraph>::iterator oldest;
  for (const auto& [signature, node] : nodes_) {
    for (auto graph = node->graphs.begin(); graph != node->graphs.end(); ++graph) {
      if (graph->is_held() || (siblings != nullptr && graph->last_use > oldest->last_use)) continue;
      siblings = &node->graphs;
      oldest = graph;
    }
  }
  if (siblings == nullptr) return std::nullopt;
  CompiledGraph evicted = std::move(*oldest);
  siblings->erase(oldest);
  return evicted;
}

}  // namespace braze::internal
