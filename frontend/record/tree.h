#pragma once

#include "frontend/record/record.h"
#include "frontend/record/signature.h"
#include "frontend/record/slot.h"

namespace braze::internal {

class Executable;
class FirstInputs;

/// A record's program for one set of live slots.
struct CompiledGraph {
  Liveness liveness;
  std::shared_ptr<Executable> executable;
  int64_t number = 0;  ///< In the ledger.
  int64_t weight = 0;  ///< Of the call that it is tuned for; see Pattern.
  int64_t last_use = 0;

  /// Whether a plan or a running call has it. They count on the ops of its record.
  bool is_held() const { return executable.use_count() > 1; }
};

/// The ops from the root to a node make a record: a run of ops between two flushes.
struct Node {
  using Entry = std::pair<const Signature, std::shared_ptr<Node>>;

  Node* parent = nullptr;
  RecordedOp op;
  size_t depth = 0;
  size_t slot_count = 0;
  bool is_symbolic = false;  ///< Whether it belongs to a pattern, and not to the tree.
  /// Set if the op turned out not to be deferrable, which ends the record at the parent.
  const char* runs_at_once = nullptr;

  const Entry* entry = nullptr;  ///< Null once it is evicted.
  const Entry* last_child = nullptr;
  size_t children = 0;
  int64_t last_use = 0;

  /// Set if a record of the processor starts here, in a call that goes on to use a GPU.
  bool precedes_gpu = false;
  /// The rest is about a record that has ended here.
  std::shared_ptr<const FirstInputs> first_inputs;
  int64_t last_call = 0;
  int64_t runs_in_a_row = 0;
  bool counted_as_break = false;
  bool is_left_to_libtorch = false;
  std::vector<CompiledGraph> graphs;
  std::vector<size_t> recent_symbols;  ///< Hashes, of calls that found no graph.

  Record path() const;
};

/// The records of one function. Those that start alike share nodes. A signature's form starts with the
/// parent. Whoever holds a node keeps its whole record in the tree.
class RecordTree {
 public:
  const std::shared_ptr<Node>& root() const { return root_; }
  size_t size() const { return nodes_.size(); }

  std::shared_ptr<Node> find(Node& parent, const Signature& signature);
  /// Takes `node` unless another thread has recorded the same op meanwhile.
  std::shared_ptr<Node> add(const Signature& signature, Node& node);
  CompiledGraph& use(CompiledGraph& graph);

  /// Takes out the nodes that were used longest ago, until `size` are left or all others are held.
  std::vector<std::shared_ptr<Node>> evict_nodes(size_t size);
  /// Takes out the graph that ran longest ago, unless all are held.
  std::optional<CompiledGraph> evict_graph();

 private:
  std::shared_ptr<Node> use(const Node::Entry& entry);

  const std::shared_ptr<Node> root_ = std::make_shared<Node>();
  std::unordered_map<Signature, std::shared_ptr<Node>, Signature::Hash> nodes_;
  int64_t uses_ = 0;
};

}  // namespace braze::internal
