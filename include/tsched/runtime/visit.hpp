#pragma once

// A call on the caller's stream.

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "tsched/core/queue.hpp"
#include "tsched/plan/captured_parts.hpp"

namespace tsched::detail {

/// While it lives, the queue is on the caller's stream, if there is one.
class Visit {
 public:
  Visit(Queue& queue, std::optional<CudaStream> stream) : queue_(stream ? &queue : nullptr) {
    if (stream) queue.enter(*stream);
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() {
    if (queue_ != nullptr) queue_->leave();
  }

 private:
  Queue* queue_;
};

/// Refuses a half that has steps which the caller's capture could not record.
inline void check_recordable(const Plan& plan, Half half) {
  std::vector<std::string> reasons;
  for (std::size_t task = 0; task < plan.kernels.size(); ++task) {
    const Kernel& kernel = plan.kernels[task];
    const bool is_backward = !plan.in_backward.empty() && plan.in_backward[task];
    if (!kernel.obstacle().empty() && is_backward == (half == Half::backward))
      reasons.push_back(cat(kernel.origin, ": ", kernel.obstacle()));
  }
  if (!reasons.empty()) fail("the program cannot be recorded into a capture: ", join(reasons, "; "));
}

}  // namespace tsched::detail
