#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "tsched/io/host_memory.hpp"
#include "tsched/runtime/plan_cache.hpp"
#include "tsched/runtime/profile.hpp"

namespace tsched::detail {

/// A copy on the host of all that a plan writes outside its arena, so that a budget need not hold one.
class Snapshot {
 public:
  Snapshot(Queue& queue, const Plan& plan, const std::vector<std::byte*>& externals) : queue_(&queue) {
    for (const algo::Task& task : plan.tasks.tasks) {
      for (const std::size_t buffer : changed_by(task)) {
        if (externals[buffer] == nullptr || contents_.contains(externals[buffer])) continue;
        check_host_has(plan.tasks.buffers[buffer].bytes);
        std::vector<std::byte>& copy = contents_[externals[buffer]];
        copy.resize(plan.tasks.buffers[buffer].bytes);
        queue.download(copy, externals[buffer]);
      }
    }
  }

  void restore() const {
    for (const auto& [address, copy] : contents_) queue_->upload(address, copy);
    queue_->wait();
  }

 private:
  Queue* queue_;
  std::map<std::byte*, std::vector<std::byte>> contents_;
};

/// Inputs are read where they lie, and outputs go to the program's own memory.
[[nodiscard]] inline Captures::Addresses last_addresses(PlanCache& cache) {
  Captures::Addresses addresses;
  for (const PortUse& use : cache.current().uses) {
    const Port& port = cache.ports()[use.port];
    if (port.is_input() && (port.value == nullptr || port.shape != use.type.shape))
      fail("there is no run to profile: ", port.title(), " has no value");
    addresses.push_back(port.is_input() ? port.value : port.own.memory.get());
  }
  return addresses;
}

TSCHED_API void profile_steps(PlanCache& cache) {
  Planned& planned = cache.current().planned;
  const std::vector<std::byte*> externals = cache.externals(planned.plan, last_addresses(cache));
  cache.refresh_copies();
  const Snapshot before(cache.queue(), planned.plan, externals);
  std::array<std::vector<double>, 3> runs;
  try {
    for (std::vector<double>& times : runs)
      times = planned.backend->time_steps(planned.plan, cache.bind(planned.plan, externals));
  } catch (...) {
    before.restore();
    throw;
  }
  before.restore();
  for (std::size_t i = 0; Report::Step & step : planned.report.steps) {
    if (step.depth > 0) continue;
    std::array times{runs[0][i], runs[1][i], runs[2][i]};
    std::ranges::sort(times);
    step.measured_microseconds = times[1];
    ++i;
  }
}

}  // namespace tsched::detail
