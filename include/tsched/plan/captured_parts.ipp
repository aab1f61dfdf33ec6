#pragma once

#include <algorithm>
#include <span>

#include "tsched/algo/instantiate.hpp"
#include "tsched/plan/captured_parts.hpp"

namespace tsched::detail {

TSCHED_API StepRange steps_in(const Plan& plan, Half half) {
  const std::vector<algo::Step>& steps = plan.schedule.steps;
  std::size_t turn = 0;
  while (turn < steps.size() && (plan.in_backward.empty() || !plan.in_backward[steps[turn].task])) ++turn;
  return half == Half::forward ? StepRange{0, turn} : StepRange{turn, steps.size()};
}

TSCHED_API std::vector<Part> parts_of(const Plan& plan, Half half, bool captures) {
  struct Levels {
    /// Even for a step that is captured, and odd for one that is not.
    using Node = int;
    const Plan* plan;
    StepRange range;
    bool captures;

    [[nodiscard]] Node add(std::size_t step, std::span<const Node> predecessors) const {
      if (step < range.begin || step >= range.end) return -1;
      const int parity = captures && plan->kernels[plan->schedule.steps[step].task].obstacle().empty() ? 0 : 1;
      int level = 0;
      for (const Node earlier : predecessors) level = std::max(level, earlier);
      return level + (level % 2 == parity ? 0 : 1);
    }
  };
  Levels levels{&plan, steps_in(plan, half), captures};
  std::vector<Part> parts;
  for (std::size_t step = 0; const int level : algo::instantiate(plan.schedule, levels)) {
    while (std::ssize(parts) <= level) parts.push_back({parts.size() % 2 == 0});
    if (level >= 0) parts[level].steps.push_back(step);
    ++step;
  }
  std::erase_if(parts, [](const Part& part) { return part.steps.empty(); });
  return parts;
}

}  // namespace tsched::detail
