#include "frontend/capture/tree.h"

namespace braze::internal {

Record Node::path() const {
  Record ops(depth);
  for (const Node* node = this; node->depth > 0; node = node->parent) ops[node->depth - 1] = &node->op;
  return ops;
}

Node* RecordTree::find(Node* parent, const Signature& signature) {
  if (parent->last_child != nullptr && *parent->last_child->signature == signature) return parent->last_child;
  const auto entry = children_.find(signature);
  return entry == children_.end() ? nullptr : parent->last_child = entry->second;
}

Node* RecordTree::add(const Signature& signature, Node& node) {
  const auto [entry, is_new] = children_.try_emplace(signature);
  if (is_new) {
    node.signature = &entry->first;
    entry->second = &nodes_.emplace_back(std::move(node));
  }
  return entry->second;
}

}  // namespace braze::internal
