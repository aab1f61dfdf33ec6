#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <vector>

#include "tsched/cuda/codegen/nvrtc.hpp"

namespace tsched::detail::cuda {

[[nodiscard]] inline Recording::Nodes nodes_of(cudaGraph_t graph) {
  std::size_t count = 0;
  check(cudaGraphGetNodes(graph, nullptr, &count), "list a graph's nodes");
  Recording::Nodes nodes(count);
  if (count > 0) check(cudaGraphGetNodes(graph, nodes.data(), &count), "list a graph's nodes");
  return nodes;
}

/// Some runtimes have no name for a conditional node's type.
[[nodiscard]] inline std::optional<cudaGraphNodeType> type_of(cudaGraphNode_t node) {
  cudaGraphNodeType type{};
  if (cudaGraphNodeGetType(node, &type) == cudaSuccess) return type;
  cudaGetLastError();
  return std::nullopt;
}

/// The nodes before or after one, as `query` says.
[[nodiscard]] inline Recording::Nodes neighbours(cudaGraphNode_t node, decltype(&cudaGraphNodeGetDependencies) query) {
  std::size_t count = 0;
  check(query(node, nullptr, nullptr, &count), "read a node's edges");
  Recording::Nodes nodes(count);
  // CUDA refuses to list a programmatic edge without its data.
  std::vector<cudaGraphEdgeData> edges(count);
  if (count > 0) check(query(node, nodes.data(), edges.data(), &count), "read a node's edges");
  return nodes;
}

/// What was recorded since the capture's tail was `before`.
[[nodiscard]] inline Recording::Nodes recorded_since(const Recording& recording, const Recording::Nodes& before) {
  std::set<cudaGraphNode_t> seen(before.begin(), before.end());
  Recording::Nodes added;
  for (Recording::Nodes pending = recording.tail(); !pending.empty();) {
    cudaGraphNode_t node = pending.back();
    pending.pop_back();
    if (!seen.insert(node).second) continue;
    added.push_back(node);
    for (cudaGraphNode_t earlier : neighbours(node, &cudaGraphNodeGetDependencies)) pending.push_back(earlier);
  }
  return added;
}

/// Only kernels have one. CUDA counts down from 0, through a few levels.
inline void set_priority(cudaGraphNode_t node, unsigned priority) {
  if (priority == 0 || type_of(node) != cudaGraphNodeTypeKernel) return;
  int least = 0;
  int greatest = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "find the range of priorities");
  cudaLaunchAttributeValue value{};
  value.priority = -static_cast<int>(std::min(priority, static_cast<unsigned>(-greatest)));
  check(cudaGraphKernelNodeSetAttribute(node, cudaLaunchAttributePriority, &value), "set a kernel's priority");
}

/// cuDNN clears a few words before many of its kernels. A memset node stalls its branch for about 4 µs, and a kernel
/// node for about 1, so small ones are exchanged.
inline void replace_memset(cudaGraph_t graph, cudaGraphNode_t node, const void* set_words, unsigned priority) {
  cudaMemsetParams memset{};
  check(cudaGraphMemsetNodeGetParams(node, &memset), "read a memset node");
  const std::size_t bytes = memset.width * memset.elementSize;
  if (memset.height != 1 || bytes % 4 != 0 || bytes == 0 || bytes > 4_MiB ||
      reinterpret_cast<std::uintptr_t>(memset.dst) % 4 != 0)
    return;

  unsigned word = memset.elementSize == 1   ? (memset.value & 0xffU) * 0x01010101U
                  : memset.elementSize == 2 ? (memset.value & 0xffffU) * 0x00010001U
                                            : memset.value;
  auto count = static_cast<std::int64_t>(bytes / 4);
  std::array<void*, 3> parameters{static_cast<void*>(&memset.dst), &word, &count};
  const cudaKernelNodeParams kernel{const_cast<void*>(set_words),
                                    dim3(static_cast<unsigned>(ceil_div(count, 1024))),
                                    dim3(256),
                                    0,
                                    parameters.data(),
                                    nullptr};

  const Capture::Nodes before = neighbours(node, &cudaGraphNodeGetDependencies);
  cudaGraphNode_t added = nullptr;
  check(cudaGraphAddKernelNode(&added, graph, before.data(), before.size(), &kernel), "add a kernel node");
  set_priority(added, priority);
  for (cudaGraphNode_t after : neighbours(node, &cudaGraphNodeGetDependentNodes)) {
    check(cudaGraphAddDependencies(graph, &added, &after, nullptr, 1), "add an edge");
  }
  check(cudaGraphDestroyNode(node), "remove a memset node");
}

/// The executable points into `probes`. `priority` is the highest that a node has been given.
[[nodiscard]] inline GraphExec make_executable(const CudaGraph& graph, const Module& probes, unsigned priority = 0) {
  const Recording::Nodes nodes = nodes_of(graph.get());
  // cuBLAS and cuSOLVER may allocate in stream order, and no node can be removed from a graph that does.
  const bool allocates =
      std::ranges::any_of(nodes, [](cudaGraphNode_t node) { return type_of(node) == cudaGraphNodeTypeMemAlloc; });
  for (cudaGraphNode_t node : nodes) {
    if (!allocates && type_of(node) == cudaGraphNodeTypeMemset)
      replace_memset(graph.get(), node, probes.kernel("set_words"), priority);
  }
  const unsigned long long flags = priority > 0 ? unsigned{cudaGraphInstantiateFlagUseNodePriority} : 0U;
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiateWithFlags(&executable, graph.get(), flags), "instantiate a graph");
  return GraphExec(executable);
}

}  // namespace tsched::detail::cuda
