#pragma once

// A loop or a branch is one task of its plan. Its bodies have plans of their own, each on one stream.

#include <algorithm>
#include <functional>
#include <memory>
#include <vector>

#include "tsched/algo/plan/schedule.hpp"
#include "tsched/algo/verify.hpp"
#include "tsched/backend/control_kernel.hpp"
#include "tsched/graph/rebuild.hpp"

namespace tsched::detail {

/// Gives every loop and branch its bodies' plans, as `lower_body` makes them.
inline void lower_bodies(Plan& plan, const std::function<Plan(Graph)>& lower_body) {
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
      Plan& inner = *kernel.bodies.emplace_back(std::make_shared<Plan>(lower_body(std::move(rest).finish())));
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
}

/// Numbers the kernels of a plan and of all inside it, and lists them.
inline void number_kernels(Plan& plan, std::vector<Kernel>& all) {
  for (Kernel& kernel : plan.kernels) {
    kernel.number = all.size();
    all.push_back(kernel);
    for (const std::shared_ptr<Plan>& body : kernel.bodies) number_kernels(*body, all);
  }
}

/// Gives each task its kernel's costs. Bodies are scheduled and verified on the way, since theirs follow from that.
inline void apply_costs(Plan& plan, std::vector<KernelChoice>& choices) {
  // What a conditional node and its two shuttles take, and a guess at a loop whose length only the data knows.
  constexpr double step_microseconds = 8;
  constexpr std::int64_t usual_iterations = 16;
  for (std::size_t i = 0; i < plan.kernels.size(); ++i) {
    const Kernel& kernel = plan.kernels[i];
    KernelChoice& choice = choices[kernel.number];
    double step = 0;
    for (const std::shared_ptr<Plan>& body : kernel.bodies) {
      apply_costs(*body, choices);
      const algo::ScheduleOptions serial{.alignment = buffer_alignment};
      body->schedule = algo::schedule(body->tasks, serial);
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
  }
}

}  // namespace tsched::detail
