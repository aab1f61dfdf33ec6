#pragma once

#include <memory>

#include "tsched/host/backend.hpp"
#include "tsched/host/factory.hpp"

namespace tsched::detail::host {

TSCHED_API std::shared_ptr<Queue> make_queue() { return std::make_shared<HostQueue>(); }
TSCHED_API BackendFactory backend_factory() { return copies_of(HostBackend()); }

}  // namespace tsched::detail::host
