#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "tsched/passes/backend.hpp"
#include "tsched/passes/report.hpp"

namespace tsched::detail {

/// What the compiler makes of a graph at one size of each named extent.
struct Planned {
  Plan plan{};
  Report report{};
  std::function<std::unique_ptr<Executable>(const Plan&, std::vector<Arguments>, Half)> instantiate{};
};

/// Its second argument is what the program holds on the device already, and would give up for this plan.
using Planner = std::function<Planned(const std::vector<Size>&, std::int64_t)>;

/// The bytes outside the arena that a tensor of the plan takes.
[[nodiscard]] inline std::int64_t port_bytes(const External& external, const Queue& queue) {
  const std::int64_t bytes = external.type.bytes();
  return round_up(bytes, buffer_alignment) * (external.kind == External::Kind::input && queue.stages(bytes) ? 2 : 1);
}

}  // namespace tsched::detail
