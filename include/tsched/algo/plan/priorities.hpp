#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "tsched/algo/effort.hpp"
#include "tsched/algo/plan/timeline.hpp"
#include "tsched/algo/random.hpp"
#include "tsched/algo/ranges.hpp"

namespace tsched::detail::planning {

/// The same jobs with time running backward. Job j of n becomes job n - 1 - j.
[[nodiscard]] inline Jobs mirrored(const Jobs& jobs) {
  Jobs mirror{.inputs = Adjacency(jobs.size()), .timings = {jobs.timings.rbegin(), jobs.timings.rend()}};
  const std::size_t last = jobs.size() - 1;
  for (const std::size_t job : indices_of(jobs)) {
    for (const std::size_t input : jobs.inputs[job]) mirror.inputs[last - input].push_back(last - job);
  }
  return mirror;
}

/// Priorities for the mirror image: what ended last starts first, give or take `noise` places.
[[nodiscard]] inline std::vector<double> mirrored(const Timeline& timeline, double noise, Random& random) {
  std::vector<double> priorities;
  for (const std::size_t end : views::reverse(timeline.end)) {
    priorities.push_back(static_cast<double>(end) + noise * random.fraction());
  }
  return priorities;
}

/// Priorities for list scheduling: bottom levels. High effort adds forward-backward improvement, which schedules the
/// graph and its mirror image in turn. Each pass pushes the jobs against one end, closing gaps that the last one left.
[[nodiscard]] inline std::vector<double> find_priorities(const Jobs& jobs, std::size_t streams, algo::Effort effort) {
  constexpr double close_enough = 1.005;
  constexpr std::size_t work = 2'000'000;
  std::vector<double> best = bottom_levels(jobs);
  if (effort == algo::Effort::normal) return best;

  std::size_t size = jobs.size() + 1;
  for (const Indices& inputs : jobs.inputs) size += inputs.size();
  const double goal = least_makespan(jobs, streams) * close_enough;
  const Jobs mirror = mirrored(jobs);
  Timeline kept = list_schedule(jobs, streams, best);
  Random random(streams);
  for (std::size_t left = std::min(work / size, size); left > 0 && kept.makespan > goal; --left) {
    const auto noise = static_cast<double>(random.up_to(4 * streams));
    const Timeline backward = list_schedule(mirror, streams, mirrored(kept, noise, random));
    std::vector<double> priorities = mirrored(backward, noise, random);
    Timeline forward = list_schedule(jobs, streams, priorities);
    if (forward.makespan > kept.makespan) continue;
    kept = std::move(forward);
    best = std::move(priorities);
  }
  return best;
}

}  // namespace tsched::detail::planning
