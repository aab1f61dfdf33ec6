#pragma once

// Autotuning: the decisions that are made by running kernels. Only these and `Backend::pays` time anything.

#include <memory>
#include <utility>
#include <vector>

#include "tsched/compile/nested_plans.hpp"
#include "tsched/compile/stage.hpp"
#include "tsched/passes/decompose.hpp"

namespace tsched::detail {

/// Times nothing: an op that a library may have a kernel for stays whole, for `autotune_ops` to decide.
[[nodiscard]] inline Graph decompose(Graph graph, const Compilation& c) {
  const auto keeps = [&](const Op& op, const Call& call) { return c.backend->keeps(op, call); };
  return decompose(std::move(graph), *c.decompositions, keeps, c.report->rules);
}

/// Tries the library's kernel for each op that `decompose` left whole, and decomposes those that have none that works.
[[nodiscard]] inline Graph autotune_ops(Graph graph, const Compilation& c) {
  const auto works = [&](const Op& op, const Call& call) {
    return c.backend->keeps(op, call) && c.backend->try_out(op, call);
  };
  return decompose(std::move(graph), *c.decompositions, works, c.report->rules);
}

/// Every kernel of a plan and of the plans inside it, and how each will run, by `Kernel::number`.
struct TunedKernels {
  std::vector<Kernel> kernels{};
  std::vector<KernelChoice> choices{};
};

inline void number_kernels(Plan& plan, std::vector<Kernel>& all) {
  for (Kernel& kernel : plan.kernels) {
    kernel.number = all.size();
    all.push_back(kernel);
    for (const std::shared_ptr<Plan>& body : kernel.bodies) number_kernels(*body, all);
  }
}

/// Picks the fastest way to run each kernel, and gives the plan's tasks their costs. All ranks get the same costs.
inline TunedKernels autotune_kernels(Plan& plan, const Compilation& c) {
  TunedKernels tuned;
  number_kernels(plan, tuned.kernels);
  tuned.choices = c.backend->choose(tuned.kernels);
  c.agreement->share_costs(tuned.choices);
  apply_costs(plan, tuned.choices);
  return tuned;
}

}  // namespace tsched::detail
