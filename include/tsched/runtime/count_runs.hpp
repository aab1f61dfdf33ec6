#pragma once

// A collective cannot be inside a conditional node. So where gradients accumulate over several runs, the host keeps a
// copy of the device's count of runs, and picks a plan with the update or one without.

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>

#include "tsched/runtime/planned.hpp"
#include "tsched/state/store.hpp"

namespace tsched::detail {

[[nodiscard]] inline RunKind next_run_kind(const Planner& planner, StateStore& store) {
  if (!planner.plans_between_updates()) return RunKind::updating;
  if (store.queue->is_recording()) fail("a program that accumulates with ranks or offloading cannot be recorded");
  std::map<std::string, std::int64_t>& counted = store.counted;
  const bool updates = std::ranges::any_of(planner.accumulations(), [&](const Accumulation& over) {
    if (!counted.contains(over.counter)) counted[over.counter] = store.read(over.counter).values<std::int64_t>()[0];
    return counted[over.counter] + 1 >= over.runs;
  });
  return updates ? RunKind::updating : RunKind::accumulating;
}

inline void count_run(const Planner& planner, StateStore& store) {
  for (const Accumulation& over : planner.accumulations()) {
    const auto count = store.counted.find(over.counter);
    if (count == store.counted.end() || ++count->second < over.runs) continue;
    count->second = 0;
    // The device does not count a run with a fault, so where there can be faults the count is read again.
    if (!store.faults.empty()) store.counted.erase(count);
  }
}

}  // namespace tsched::detail
