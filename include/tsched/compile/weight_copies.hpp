#pragma once

// The plans' side of `copy_weights`.

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "tsched/compile/autotune.hpp"
#include "tsched/compile/nested_plans.hpp"
#include "tsched/compile/stage.hpp"
#include "tsched/runtime/planned.hpp"

namespace tsched::detail {

/// Lays the copies, which are the outputs of `refresh`, side by side in one piece of the program's memory.
inline void place_copies(const Graph& refresh, Plan& plan) {
  const GraphData& data = data_of(refresh);
  std::map<std::string, std::int64_t> offsets;
  for (std::int64_t end = 0; const Node& node : data.nodes) {
    if (const auto* write = node.op.as<WriteOutput>())
      offsets[write->key] = std::exchange(end, end + round_up(data.type(node.inputs[0]).bytes(), buffer_alignment));
  }
  for (External& external : plan.externals) {
    if (external.kind == External::Kind::input || !offsets.contains(external.key)) continue;
    external.kind = External::Kind::copy;
    external.offset = offsets.at(external.key);
  }
}

[[nodiscard]] inline Refresh plan_refresh(const Graph& graph, std::shared_ptr<Backend> backend, Compilation c) {
  c.backend = backend.get();
  Plan plan = lower_with_bodies(place_results(graph), {}, c);
  place_copies(graph, plan);
  autotune_kernels(plan, c);
  const algo::ScheduleOptions serial{.alignment = buffer_alignment};
  plan.schedule = schedule_tasks(plan.tasks, serial);
  algo::verify(plan.tasks, plan.schedule, serial);
  return {std::move(plan), std::move(backend)};
}

}  // namespace tsched::detail
