#pragma once

// A loop or a branch is one task of its plan. Its bodies have plans of their own, each on one stream.

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "tsched/algo/verify.hpp"
#include "tsched/autodiff/bodies.hpp"
#include "tsched/autodiff/differentiate.hpp"
#include "tsched/autodiff/differentiate_control.hpp"
#include "tsched/autodiff/partition.hpp"
#include "tsched/backend/control_kernel.hpp"
#include "tsched/compile/stage.hpp"
#include "tsched/fusion/fuse.hpp"
#include "tsched/graph/rebuild.hpp"
#include "tsched/lower/lower.hpp"
#include "tsched/passes/materialize.hpp"
#include "tsched/passes/simplify.hpp"
#include "tsched/plan/schedule_tasks.hpp"

namespace tsched::detail {

/// The options' rewrites, and the checkpointing of scans.
[[nodiscard]] inline Rules rewrites_of(const Compilation& c) {
  Rules rules = c.options->rewrites;
  rules.add<Control>("keep few carries", [checkpoints = c.checkpoints_scans](const Control& op, const Call& call) {
    return checkpoint_scan(op, call.inputs, checkpoints);
  });
  return rules;
}

/// A body's gradient comes from the same stages as the step's.
[[nodiscard]] inline Graph differentiate_with_bodies(const Graph& graph, const Compilation& c) {
  const BodyPasses passes{
      [&](Graph body) { return run_stages(std::move(body), c.for_body(), Form::source, Form::joint); },
      [&](const Graph& body) { return partition(simplify(place_operands(body)), c.options->partitioner); }};
  return differentiate(graph, [&](const Control& op, const Backward& b) { return control_gradient(op, b, passes); });
}

/// Fuses and lowers a graph, and takes each body in it down the pipeline to a plan of its own. No task has costs yet.
[[nodiscard]] inline Plan lower_with_bodies(const Graph& graph, LoweringOptions how, const Compilation& c) {
  how.products = {std::bind_front(&Backend::may_fuse, c.backend), std::bind_front(&Backend::pays, c.backend)};
  Plan plan = lower(graph, fuse(graph, c.options->fuse), how);
  for (Kernel& kernel : plan.kernels) {
    const Control* op = kernel.op ? kernel.op->as<Control>() : nullptr;
    if (op == nullptr) continue;
    for (const Body& body : op->bodies) {
      const GraphData& data = data_of(*body);
      std::map<std::size_t, std::size_t> histories;
      Rebuild rest(*body);
      for (std::size_t i = 0; i < data.nodes.size(); ++i) {
        const auto* output = data.nodes[i].op.as<WriteOutput>();
        const auto* input = output != nullptr ? data.producer(data.nodes[i].inputs[0]).op.as<ReadInput>() : nullptr;
        if (input != nullptr && input->position < op->carries && output->position >= op->carries) {
          histories[output->position] = input->position;
        } else {
          rest.keep(i);
        }
      }
      const Graph placed = run_stages(std::move(rest).finish(), c.for_body(), Form::source, Form::placed);
      Plan& inner = *kernel.bodies.emplace_back(std::make_shared<Plan>(lower_with_bodies(placed, {}, c)));
      inner.histories = histories;
      for (const External& external : inner.externals) {
        if (external.kind >= External::Kind::state)
          fail(kernel.origin, ": an op in its body keeps bytes or has state, which a body cannot");
      }
      for (const Kernel& step : inner.kernels) {
        if (!step.obstacle().empty())
          kernel.inner_obstacle +=
              cat(kernel.inner_obstacle.empty() ? "" : "; ", "it holds ", step.origin, ": ", step.obstacle());
      }
    }
  }
  return plan;
}

/// Gives each task its kernel's costs. A loop's cost follows from its body's schedule, so that is made here too.
inline void apply_costs(Plan& plan, std::vector<KernelChoice>& choices) {
  // What a conditional node and its two control kernels take, and a guess at a loop whose length only the data knows.
  constexpr double step_microseconds = 8;
  constexpr std::int64_t usual_iterations = 16;
  for (std::size_t i = 0; i < plan.kernels.size(); ++i) {
    const Kernel& kernel = plan.kernels[i];
    KernelChoice& choice = choices[kernel.number];
    double step = 0;
    for (const std::shared_ptr<Plan>& body : kernel.bodies) {
      apply_costs(*body, choices);
      const algo::ScheduleOptions serial{.alignment = buffer_alignment};
      body->schedule = schedule_tasks(body->tasks, serial);
      algo::verify(body->tasks, body->schedule, serial);
      step = std::max(step, body->schedule.makespan);
    }
    if (!kernel.bodies.empty()) {
      const ControlKernel control(kernel);
      const Control& op = control.op();
      const std::int64_t steps = control.is_branch()              ? 1
                                 : op.kind == Control::Kind::scan ? op.length.value()
                                                                  : std::min(op.length.value(), usual_iterations);
      choice = {op.unroll ? "unrolled" : "conditional node",
                static_cast<double>(steps) * (step + (op.unroll ? 0 : step_microseconds)), 0.5, control.workspace()};
    }
    algo::Task& task = plan.tasks.tasks[i];
    task.cost = choice.microseconds;
    task.share = choice.share;
    task.workspace = choice.workspace;
    if (!choice.works_in_place) task.in_place.clear();
  }
}

}  // namespace tsched::detail
