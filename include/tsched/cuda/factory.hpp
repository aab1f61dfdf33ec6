#pragma once

// All that the rest of tsched sees of the CUDA backend.

#include <memory>

#include "tsched/algo/effort.hpp"
#include "tsched/backend/backend.hpp"
#include "tsched/core/linkage.hpp"
#include "tsched/core/queue.hpp"
#include "tsched/extend/library_fusions.hpp"

namespace tsched::detail::cuda {

struct Tuning {
  bool deterministic = false;
  algo::Effort effort = algo::Effort::normal;
  LibraryFusions fusions{};
};

[[nodiscard]] TSCHED_API bool has_device();

/// On the current device. If there is none, the error says why.
[[nodiscard]] TSCHED_API std::shared_ptr<Queue> make_queue();

// These two take a queue from `make_queue`.
[[nodiscard]] TSCHED_API int device_of(const Queue& queue);
[[nodiscard]] TSCHED_API BackendFactory backend_factory(const std::shared_ptr<Queue>& queue, const Tuning& tuning,
                                                        bool captures);

}  // namespace tsched::detail::cuda
