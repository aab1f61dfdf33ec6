#pragma once

#include <array>
#include <optional>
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

/// cuDNN clears a few words before many of its kernels. A memset node stalls its branch for about 4 µs, and a kernel
/// node for about 1, so small ones are exchanged.
inline void replace_memset(cudaGraph_t graph, cudaGraphNode_t node, const void* set_words) {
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
  for (cudaGraphNode_t after : neighbours(node, &cudaGraphNodeGetDependentNodes)) {
    check(cudaGraphAddDependencies(graph, &added, &after, nullptr, 1), "add an edge");
  }
  check(cudaGraphDestroyNode(node), "remove a memset node");
}

/// The executable points into `probes`.
[[nodiscard]] inline GraphExec make_executable(const CudaGraph& graph, const Module& probes) {
  for (cudaGraphNode_t node : nodes_of(graph.get())) {
    if (type_of(node) == cudaGraphNodeTypeMemset) replace_memset(graph.get(), node, probes.kernel("set_words"));
  }
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiateWithFlags(&executable, graph.get(), 0), "instantiate a graph");
  return GraphExec(executable);
}

}  // namespace tsched::detail::cuda
