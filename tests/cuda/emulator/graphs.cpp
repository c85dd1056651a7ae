#include "tests/cuda/emulator/graphs.h"

#include <algorithm>
#include <utility>

namespace braze::emulator::graphs {
namespace {

struct Graph {
  std::vector<std::shared_ptr<const Node>> nodes;
  std::vector<std::vector<size_t>> dependencies;
  std::map<CUgraphNode, size_t> places;
};

struct Instance {
  Graph graph;
  CUgraph origin = nullptr;
  Mark last_launch;
  std::array<std::vector<size_t>, 2> orders;  ///< Forward and backward.
};

template <typename Handle, typename Object>
std::map<Handle, Object>& all() {
  static auto* const objects = new std::map<Handle, Object>();
  return *objects;
}
std::map<CUgraph, Graph>& graphs() { return all<CUgraph, Graph>(); }
std::map<CUgraphExec, Instance>& instances() { return all<CUgraphExec, Instance>(); }

CUresult require(bool holds, const char* complaint) {
  return holds ? CUDA_SUCCESS : Device::refuse(CUDA_ERROR_INVALID_VALUE, complaint);
}
CUresult check(CUgraph graph) { return require(graphs().contains(graph), "a graph does not exist"); }
CUresult check(CUgraphExec instance) {
  return require(instances().contains(instance), "a graph's instance does not exist");
}

/// Each node, from the last to the first, behind nothing but what it depends on.
std::vector<size_t> last_node_first(const Graph& graph) {
  std::vector<size_t> order;
  std::vector<bool> is_placed(graph.nodes.size());
  const auto place = [&](const auto& self, size_t node) -> void {
    if (is_placed[node]) return;
    is_placed[node] = true;
    for (const size_t dependency : graph.dependencies[node]) self(self, dependency);
    order.push_back(node);
  };
  for (size_t node = graph.nodes.size(); node-- > 0;) place(place, node);
  return order;
}

/// Always the newest of the nodes that are ready.
std::vector<size_t> newest_ready_first(const Graph& graph) {
  std::vector<std::vector<size_t>> dependents(graph.nodes.size());
  std::vector<size_t> missing;
  std::set<size_t, std::greater<>> ready;
  for (size_t node = 0; node < graph.nodes.size(); ++node) {
    for (const size_t dependency : graph.dependencies[node]) dependents[dependency].push_back(node);
    if (missing.emplace_back(graph.dependencies[node].size()) == 0) ready.insert(node);
  }
  std::vector<size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.extract(ready.begin()).value());
    for (const size_t dependent : dependents[order.back()])
      if (--missing[dependent] == 0) ready.insert(dependent);
  }
  return order;
}

std::vector<Work> in_order(const Graph& graph) {
  std::vector<Work> work;
  for (const size_t node :
       Device::instance().runs_backward ? newest_ready_first(graph) : last_node_first(graph))
    work.insert(work.end(), graph.nodes[node]->work.begin(), graph.nodes[node]->work.end());
  return work;
}

}  // namespace

CUgraph create() { return graphs().emplace(new_handle<CUgraph>(), Graph()).first->first; }

CUresult end_capture(CUstream stream, CUgraph* graph) {
  std::vector<Work> captured;
  *graph = nullptr;
  ATTEMPT(Device::instance().end_capture(stream, captured));
  *graph = create();
  CUgraphNode last = nullptr;
  for (Work& work : captured) {
    CUgraphNode before = last;
    add(&last, *graph, {&before, before != nullptr ? 1U : 0U},
        {{std::move(work)}, Device::instance().find(stream)->gpu});
  }
  return CUDA_SUCCESS;
}

CUresult destroy(CUgraph graph) {
  ATTEMPT(check(graph));
  for (const auto& [handle, place] : graphs()[graph].places) all<CUgraphNode, const Node*>().erase(handle);
  graphs().erase(graph);
  return CUDA_SUCCESS;
}

CUresult list_nodes(CUgraph graph, CUgraphNode* handles, size_t* count) {
  ATTEMPT(check(graph));
  const Graph& whole = graphs()[graph];
  for (const auto& [handle, place] : whole.places) {
    if (handles != nullptr && place < *count) handles[place] = handle;
  }
  *count = whole.nodes.size();
  return CUDA_SUCCESS;
}

const Node* find(CUgraphNode handle) {
  const auto& nodes = all<CUgraphNode, const Node*>();
  return nodes.contains(handle) ? nodes.at(handle) : nullptr;
}

CUresult to_child(CUgraph graph, Node& child) {
  ATTEMPT(check(graph));
  const Graph& whole = graphs()[graph];
  child = {in_order(whole), whole.nodes.empty() ? Device::current_gpu() : whole.nodes.front()->gpu, true};
  return CUDA_SUCCESS;
}

CUresult add(CUgraphNode* handle, CUgraph graph, std::span<const CUgraphNode> dependencies, Node node) {
  ATTEMPT(check(graph));
  Graph& whole = graphs()[graph];
  std::set<size_t> places;
  for (CUgraphNode dependency : dependencies) {
    ATTEMPT(require(whole.places.contains(dependency), "a node depends on no node of its graph"));
    ATTEMPT(require(places.insert(whole.places[dependency]).second, "a node has one dependency twice"));
  }
  whole.places[*handle = new_handle<CUgraphNode>()] = whole.nodes.size();
  all<CUgraphNode, const Node*>()[*handle] =
      whole.nodes.emplace_back(std::make_shared<Node>(std::move(node))).get();
  if (places.size() > 1) ++Device::instance().counts["join of branches"];
  whole.dependencies.emplace_back(places.rbegin(), places.rend());
  return CUDA_SUCCESS;
}

CUresult instantiate(CUgraphExec* instance, CUgraph graph) {
  ATTEMPT(check(graph));
  instances()[*instance = new_handle<CUgraphExec>()] = {
      graphs()[graph], graph, {}, {last_node_first(graphs()[graph]), newest_ready_first(graphs()[graph])}};
  return CUDA_SUCCESS;
}

CUresult destroy(CUgraphExec instance) {
  ATTEMPT(check(instance));
  instances().erase(instance);
  return CUDA_SUCCESS;
}

CUresult update(CUgraphExec instance, CUgraphNode handle, Node node) {
  ATTEMPT(check(instance));
  auto& [graph, origin, last_launch, orders] = instances()[instance];
  ATTEMPT(require(graphs().contains(origin), "an update names a node of a graph that is gone"));
  ATTEMPT(require(graph.places.contains(handle), "an update names no node that was instantiated"));
  const Node& old = *graph.nodes[graph.places[handle]];
  ATTEMPT(require(old.gpu == node.gpu, "an update changes a node's context"));
  ATTEMPT(require(
      old.is_child == node.is_child && std::ranges::equal(old.work, node.work, {}, &Work::kind, &Work::kind),
      "an update changes a graph's topology"));
  for (size_t i = 0; i < node.work.size(); ++i) {
    if (std::exchange(node.work[i].cluster, old.work[i].cluster) != old.work[i].cluster)
      node.work[i].run = [] {
        Device::instance().fault("a patched kernel runs in the clusters of the one before");
      };
  }
  graph.nodes[graph.places[handle]] = std::make_shared<Node>(std::move(node));
  return CUDA_SUCCESS;
}

CUresult launch(CUgraphExec instance, CUstream stream) {
  ATTEMPT(check(instance));
  Device& device = Device::instance();
  auto& [graph, origin, last_launch, orders] = instances()[instance];
  ATTEMPT(device.forbid_capturing(stream, "a graph's launch"));
  ATTEMPT(require(graph.nodes.empty() || graph.nodes.front()->gpu == device.find(stream)->gpu,
                  "a graph goes to a stream of another context"));
  ATTEMPT(device.order(stream, last_launch));
  // As one piece of work, so that a launch takes the host as little time as a real one.
  std::vector<std::shared_ptr<const Node>> nodes;
  nodes.reserve(graph.nodes.size());
  for (const size_t node : orders.at(device.runs_backward ? 1 : 0)) nodes.push_back(graph.nodes[node]);
  auto run = [nodes = std::move(nodes), &device, &clock = device.find(stream)->microseconds] {
    for (const std::shared_ptr<const Node>& node : nodes) {
      for (const Work& work : node->work) {
        clock += work.microseconds;
        device.perform(work);
      }
    }
  };
  ATTEMPT(device.enqueue(stream, {std::move(run), Work::Kind::Order}));
  last_launch = Mark(device.find(stream));
  return CUDA_SUCCESS;
}

}  // namespace braze::emulator::graphs
