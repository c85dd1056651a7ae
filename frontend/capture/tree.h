#pragma once

#include <deque>

#include "frontend/record/record.h"
#include "frontend/record/signature.h"
#include "frontend/record/slot.h"

namespace braze::internal {

class Executable;
class FirstInputs;

/// The ops from the root to a node make a record: a run of ops between two flushes.
struct Node {
  Node* parent = nullptr;
  const Signature* signature = nullptr;
  RecordedOp op;
  size_t depth = 0;
  size_t slot_count = 0;
  /// Set if the op turned out not to be deferrable, which ends the record at the parent.
  const char* runs_at_once = nullptr;
  Node* last_child = nullptr;
  std::shared_ptr<const FirstInputs> first_inputs;  ///< Set once a record has ended here.
  /// Set if a record of the processor starts here, in a call that goes on to use a GPU.
  bool precedes_gpu = false;
  bool counted_as_break = false;
  bool is_left_to_libtorch = false;
  std::vector<std::pair<Liveness, std::shared_ptr<Executable>>> executables;

  Record path() const;
};

/// The records of one function. Those that start alike share nodes. A signature's form starts with the
/// parent.
class RecordTree {
 public:
  Node* root() { return &nodes_.front(); }
  size_t size() const { return nodes_.size(); }

  Node* find(Node* parent, const Signature& signature);
  /// Takes `node` unless another thread has recorded the same op meanwhile.
  Node* add(const Signature& signature, Node& node);

 private:
  std::deque<Node> nodes_ = std::deque<Node>(1);
  std::unordered_map<Signature, Node*, Signature::Hash> children_;
};

}  // namespace braze::internal
