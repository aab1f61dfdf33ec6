#pragma once

// All that the rest of tsched sees of the host backend.

#include <memory>

#include "tsched/backend/backend.hpp"
#include "tsched/core/linkage.hpp"
#include "tsched/core/queue.hpp"

namespace tsched::detail::host {

[[nodiscard]] TSCHED_API std::shared_ptr<Queue> make_queue();
[[nodiscard]] TSCHED_API BackendFactory backend_factory();

}  // namespace tsched::detail::host
