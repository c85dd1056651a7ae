#pragma once

#include <span>

#include "tests/cuda/emulator/device.h"

// Graphs and their instances. Callers hold the device's mutex.
#pragma GCC visibility push(default)
namespace braze::emulator::graphs {

struct Node {
  std::vector<Work> work;
  int gpu = 0;
  bool is_child = false;
};

CUgraph create();
/// A chain of what the stream has captured.
CUresult end_capture(CUstream stream, CUgraph* graph);
CUresult destroy(CUgraph graph);
/// As cuGraphGetNodes.
CUresult list_nodes(CUgraph graph, CUgraphNode* handles, size_t* count);
/// Null for a stale handle.
const Node* find(CUgraphNode handle);
/// A copy of all of the graph.
CUresult to_child(CUgraph graph, Node& child);
CUresult add(CUgraphNode* handle, CUgraph graph, std::span<const CUgraphNode> dependencies, Node node);

CUresult instantiate(CUgraphExec* instance, CUgraph graph);
CUresult destroy(CUgraphExec instance);
CUresult update(CUgraphExec instance, CUgraphNode handle, Node node);
/// Later nodes run as early as their dependencies let them, so a missing dependency shows.
CUresult launch(CUgraphExec instance, CUstream stream);

}  // namespace braze::emulator::graphs
#pragma GCC visibility pop
