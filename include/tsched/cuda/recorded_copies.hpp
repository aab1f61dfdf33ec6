#pragma once

// A captured copy keeps an address and not the bytes. One from an op's local array would read dead memory at every run.

#include <dlfcn.h>

#include <optional>

#include "tsched/backend/backend.hpp"
#include "tsched/cuda/graph_exec.hpp"

namespace tsched::detail::cuda {

/// Stack or heap that CUDA does not know. Nothing tells whether it is still alive, as a static variable always is.
[[nodiscard]] inline bool may_be_gone(const void* pointer) {
  if (pointer == nullptr) return false;
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, pointer), "describe a pointer");
  Dl_info image{};
  return attributes.type == cudaMemoryTypeUnregistered && ::dladdr(pointer, &image) == 0;
}

inline void check_copies_in(cudaGraphNode_t node) {
  const std::optional<cudaGraphNodeType> type = type_of(node);
  if (type == cudaGraphNodeTypeGraph) {
    cudaGraph_t child = nullptr;
    check(cudaGraphChildGraphNodeGetGraph(node, &child), "read a child graph");
    for (cudaGraphNode_t inner : nodes_of(child)) check_copies_in(inner);
  }
  if (type != cudaGraphNodeTypeMemcpy) return;
  cudaMemcpy3DParms copy{};
  check(cudaGraphMemcpyNodeGetParams(node, &copy), "read a copy node");
  if (copy.kind == cudaMemcpyDeviceToDevice) return;
  const bool reads = may_be_gone(copy.srcPtr.ptr);
  if (!reads && !may_be_gone(copy.dstPtr.ptr)) return;
  throw NotCapturable(cat("it copies ", reads ? "from" : "to",
                          " host memory that is neither pinned nor static, which may be gone when a CUDA graph runs; "
                          "pass the values to a kernel, keep them in pinned memory, or declare `.capturable = false`"));
}

}  // namespace tsched::detail::cuda
