#include "runtime/cuda/graph.h"

#include <algorithm>
#include <array>
#include <stdexcept>

namespace braze::runtime::cuda {
namespace {

constexpr size_t kMaxChildren = 8;

std::vector<unsigned> clusters_of(CUgraph graph) {
  size_t count = 0;
  driver().cuGraphGetNodes(graph, nullptr, &count);
  std::vector<CUgraphNode> nodes(count);
  if (count > 0) driver().cuGraphGetNodes(graph, nodes.data(), &count);
  std::vector<unsigned> sizes;
  for (CUgraphNode node : nodes) {
    CUgraphNodeType type{};
    driver().cuGraphNodeGetType(node, &type);
    CUkernelNodeAttrValue value{};
    // A GPU without clusters may refuse the question.
    if (type == CU_GRAPH_NODE_TYPE_KERNEL)
      driver().cuGraphKernelNodeGetAttribute.unchecked(node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &value);
    sizes.insert(sizes.end(), {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z});
  }
  return sizes;
}

}  // namespace

const Graph::Child& Graph::child_for(Node& node, const Capture& capture) {
  const Addresses operands = node.entry.operands;
  for (const Child& child : node.children) {
    if (std::ranges::equal(child.operands, operands)) return child;
  }
  if (node.children.size() == kMaxChildren) {
    // The host's graphs own memory, which a launch that is under way may need.
    if (node.entry.action->host_call >= 0) throw std::runtime_error("The operands of attention keep moving.");
    node.children.erase(node.children.begin());
  }
  ++captures_;
  const Owned<CUgraph> graph = capture(node.entry);
  node.children.push_back({{operands.begin(), operands.end()}, graph, clusters_of(graph.get())});
  return node.children.back();
}

void Graph::build(const Capture& capture) {
  instance_ = nullptr;
  graph_ = make_owned(driver().cuGraphDestroy, driver().cuGraphCreate, 0U);
  std::array<CUgraphNode, 2> ends{};
  for (Node& node : nodes_) {
    const auto& [action, operands, runs_beside, waits_for] = node.entry;
    CUgraphNode& end = ends.at(runs_beside ? 1 : 0);
    std::vector<CUgraphNode> waits;
    if (end != nullptr) waits.push_back(end);
    if (waits_for) waits.push_back(nodes_[*waits_for].handle);
    if (action->kernel != nullptr) {
      driver().cuGraphAddKernelNode(&node.handle, graph_.get(), waits.data(), waits.size(),
                                    KernelParameters(*action, operands).get());
    } else {
      const Child& child = child_for(node, capture);
      driver().cuGraphAddChildGraphNode(&node.handle, graph_.get(), waits.data(), waits.size(),
                                        child.graph.get());
      node.clusters = child.clusters;
    }
    node.operands.assign(operands.begin(), operands.end());
    end = node.handle;
  }
  instance_ = make_owned(driver().cuGraphExecDestroy, driver().cuGraphInstantiate, graph_.get(), 0ULL);
}

bool Graph::patch(Node& node, const Capture& capture) {
  const Entry& entry = node.entry;
  if (std::ranges::equal(entry.operands, node.operands)) return true;
  std::ranges::copy(entry.operands, node.operands.begin());
  if (entry.action->kernel != nullptr) {
    driver().cuGraphExecKernelNodeSetParams(instance_.get(), node.handle,
                                            KernelParameters(*entry.action, entry.operands).get());
    return true;
  }
  // For other addresses, a library may launch other kernels. A patch would keep the old ones' clusters.
  const Child& child = child_for(node, capture);
  return child.clusters == node.clusters &&
         driver().cuGraphExecChildGraphNodeSetParams.unchecked(instance_.get(), node.handle,
                                                               child.graph.get()) == CUDA_SUCCESS;
}

int64_t Graph::update(const Capture& capture) {
  captures_ = 0;
  try {
    if (!instance_ || !std::ranges::all_of(nodes_, [&](Node& node) { return patch(node, capture); }))
      build(capture);
  } catch (...) {
    drop();
    throw;
  }
  return captures_;
}

Owned<CUgraph> capture_on(CUstream stream, const Action& action, Addresses operands) {
  driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  try {
    action.enqueue(operands, stream);
  } catch (...) {
    CUgraph unfinished = nullptr;
    driver().cuStreamEndCapture.unchecked(stream, &unfinished);
    if (unfinished != nullptr) driver().cuGraphDestroy.unchecked(unfinished);
    throw;
  }
  return make_owned(driver().cuGraphDestroy,
                    [&](CUgraph* graph) { driver().cuStreamEndCapture(stream, graph); });
}

}  // namespace braze::runtime::cuda
