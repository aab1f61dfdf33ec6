#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "tsched/cuda/runtime.hpp"

namespace tsched::detail::cuda {

/// Objects that live as long as a caller's CUDA graph. CUDA lets go of them on a thread that may not call it, so they
/// wait here for `release`.
class GraphOwned {
 public:
  /// The stream is being captured.
  static void add(cudaStream_t stream, std::shared_ptr<const void> object) {
    cudaStreamCaptureStatus status{};
    cudaGraph_t graph = nullptr;
    check(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph), "find the caller's graph");
    auto held = std::make_unique<Object>(std::move(object));
    cudaUserObject_t handle = nullptr;
    check(cudaUserObjectCreate(&handle, held.get(), let_go, 1, cudaUserObjectNoDestructorSync), "make a user object");
    static_cast<void>(held.release());  // NOLINT(bugprone-unused-return-value): `let_go` owns it now
    check(cudaGraphRetainUserObject(graph, handle, 1, cudaGraphUserObjectMove), "give the caller's graph its memory");
  }

  static void release() {
    std::vector<Object> objects;
    const std::scoped_lock lock(shared().mutex_);
    objects.swap(shared().unowned_);
  }

 private:
  using Object = std::shared_ptr<const void>;

  /// Never destroyed, since a graph may be, after `main` has returned.
  static GraphOwned& shared() {
    static auto* const all = new GraphOwned;
    return *all;
  }

  static void let_go(void* held) {
    const std::unique_ptr<Object> object(static_cast<Object*>(held));
    const std::scoped_lock lock(shared().mutex_);
    shared().unowned_.push_back(std::move(*object));
  }

  std::mutex mutex_;
  std::vector<Object> unowned_;
};

}  // namespace tsched::detail::cuda
