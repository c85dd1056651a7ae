#pragma once

#include <optional>

#include "runtime/cuda/action.h"

namespace braze::runtime::cuda {

/// Actions as a CUDA graph of two branches. One that is no kernel is a child graph, so that each can be
/// patched alone.
class Graph {
 public:
  struct Entry {
    const Action* action;
    Addresses operands;
    bool runs_beside = false;
    std::optional<size_t> waits_for;  ///< An entry of the other branch.
  };
  using Capture = std::function<Owned<CUgraph>(const Entry&)>;

  /// All must come before the first update, and stay where they are.
  void add(const Entry& entry) { nodes_.push_back({entry}); }
  size_t size() const { return nodes_.size(); }

  /// Builds it, or patches the entries whose operands have moved. Launches that are under way keep the old
  /// ones. Returns how many it had to capture. After an exception it is not ready.
  int64_t update(const Capture& capture);
  bool is_ready() const { return instance_ != nullptr; }
  void drop() { instance_ = nullptr; }
  void launch(CUstream stream) const { driver().cuGraphLaunch(instance_.get(), stream); }

 private:
  struct Child {
    std::vector<CUdeviceptr> operands;
    Owned<CUgraph> graph;
    std::vector<unsigned> clusters;  ///< Of its kernels.
  };
  struct Node {
    Entry entry;
    CUgraphNode handle = nullptr;
    std::vector<CUdeviceptr> operands;  ///< Those that the instance has.
    std::vector<unsigned> clusters;
    std::vector<Child> children;  ///< An allocator hands out the same few addresses again and again.
  };

  const Child& child_for(Node& node, const Capture& capture);
  void build(const Capture& capture);
  /// Returns false if the graph has to be built again.
  bool patch(Node& node, const Capture& capture);

  std::vector<Node> nodes_;
  int64_t captures_ = 0;
  Owned<CUgraph> graph_;  ///< A patch names one of its nodes.
  Owned<CUgraphExec> instance_;
};

Owned<CUgraph> capture_on(CUstream stream, const Action& action, Addresses operands);

}  // namespace braze::runtime::cuda
