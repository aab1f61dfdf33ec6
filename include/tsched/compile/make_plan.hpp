#pragma once

// One try at a plan: the pipeline, fusion and lowering, autotuning, scheduling, and the report.

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/compile/autotune.hpp"
#include "tsched/compile/dump.hpp"
#include "tsched/compile/fill_report.hpp"
#include "tsched/compile/nested_plans.hpp"
#include "tsched/compile/schedule.hpp"
#include "tsched/compile/stage.hpp"
#include "tsched/compile/weight_copies.hpp"
#include "tsched/report/describe_saved.hpp"

namespace tsched::detail {

struct PlanRequest {
  std::vector<Size> sizes{};
  /// The most bytes that the device has for the program.
  std::int64_t room = INT64_MAX;
  CompileMode mode{};
  /// See `Compilation`.
  bool checkpoints_scans = false;
  /// If the state alone is over the budget, gives up without looking for the least budget that fits.
  bool fails_fast = false;
  /// Makes the backend of the plan that refreshes copies of the weights. Without it there are no copies.
  BackendFactory for_refresh{};
  /// See `Compilation`.
  LogitChunks* logits = nullptr;
};

[[nodiscard]] inline Planned make_plan(const Graph& user, const Options& options, const PlanRequest& request,
                                       std::shared_ptr<Backend> backend, const dist::Agreement& agreement) {
  Planned made{.backend = std::move(backend)};
  Report& report = made.report;
  report.sizes = request.sizes;
  const Rules decompositions = decomposition_table(*options.scheme, options.decompositions);
  std::optional<Graph> refresh;
  const Compilation c{.options = &options,
                      .sizes = &request.sizes,
                      .decompositions = &decompositions,
                      .backend = made.backend.get(),
                      .agreement = &agreement,
                      .report = &report,
                      .mode = request.mode,
                      .checkpoints_scans = request.checkpoints_scans,
                      .refresh = request.for_refresh ? &refresh : nullptr,
                      .logits = request.logits};

  made.backend->expect(user);
  Graph graph = run_stages(functionalize(user), c, Form::written, Form::partitioned);
  describe_saved(graph, !options.partitioner, report);
  made.graph = std::make_shared<const Graph>(run_stages(std::move(graph), c, Form::partitioned, Form::placed));

  TunedKernels tuned;
  const Matches outside_bodies = report.rules;
  const auto plan_within = [&](std::optional<std::int64_t> budget) {
    report.rules = outside_bodies;
    report.memory_budget = budget;
    const LoweringOptions lowering{
        .spares = budget.has_value(), .split = c.mode.split, .waits_for_host_ops = !c.backend->restores_state()};
    made.plan = lower_with_bodies(*made.graph, lowering, c);
    if (refresh) place_copies(*refresh, made.plan);
    for (External& external : made.plan.externals) {
      external.is_staged = options.stage_inputs && external.kind == External::Kind::input &&
                           store_of(*options.state).queue->stages(external.type.bytes());
    }
    tuned = autotune_kernels(made.plan, c);
    count_fixed_bytes(made.plan, *made.graph, store_of(*options.state), c.mode, report);
    const std::int64_t fixed = report.state_bytes + report.io_bytes;
    if (request.fails_fast && budget && fixed >= *budget) throw BudgetError("the state alone does not fit", INT64_MAX);
    made.plan.schedule = schedule_within(made.plan, budget, fixed, options);
    return fixed + made.plan.schedule.arena_bytes;
  };
  if (plan_within(options.memory_budget) > request.room) plan_within(request.room);

  if (refresh) made.refresh = plan_refresh(*refresh, request.for_refresh(), c);
  fill_report(made, tuned.choices, options);
  dump_kernels(tuned.kernels, tuned.choices);
  return made;
}

}  // namespace tsched::detail
