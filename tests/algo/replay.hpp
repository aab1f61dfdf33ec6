#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "task_graphs.hpp"

namespace task_graphs {

/// Runs a plan in a random one of the interleavings that its edges allow, with each byte holding the name of what was
/// last written there. A step writes as it starts, and its operands must be intact both then and when it ends.
class Replay {
 public:
  Replay(const TaskGraph& graph, const Schedule& plan)
      : graph_(graph),
        plan_(plan),
        arena_(plan.arena_bytes),
        replaced_(graph.buffers.size()),
        phase_(plan.steps.size()) {}

  bool reads_what_it_should(unsigned seed) && {
    Dice dice(seed);
    for (std::size_t events = 2 * plan_.steps.size(); events > 0; --events) {
      const std::vector<std::size_t> steps = able();
      const std::size_t step = steps[dice.below(steps.size())];
      if (!intact(step)) return false;
      if (phase_[step]++ == 0) write(step);
    }
    return true;
  }

 private:
  static constexpr int ended = 2;

  [[nodiscard]] std::vector<std::size_t> able() const {
    std::vector<std::size_t> steps;
    std::vector<int> blocked;
    for (std::size_t i = 0; i < phase_.size(); ++i) {
      const Step& step = plan_.steps[i];
      if (phase_[i] == ended || std::count(blocked.begin(), blocked.end(), step.stream) > 0) continue;
      blocked.push_back(step.stream);
      if (std::all_of(step.waits.begin(), step.waits.end(), [&](std::size_t w) { return phase_[w] == ended; })) {
        steps.push_back(i);
      }
    }
    return steps;
  }

  [[nodiscard]] std::size_t workspace_name(std::size_t step) const { return graph_.buffers.size() + step; }

  [[nodiscard]] bool holds(std::int64_t offset, std::int64_t bytes, std::size_t name) const {
    return std::count(arena_.begin() + offset, arena_.begin() + offset + bytes, name + 1) == bytes;
  }

  void fill(std::int64_t offset, std::int64_t bytes, std::size_t name) {
    std::fill_n(arena_.begin() + offset, bytes, name + 1);
  }

  [[nodiscard]] bool intact(std::size_t index) const {
    const Step& step = plan_.steps[index];
    const Task& task = graph_.tasks[step.task];
    const bool ending = phase_[index] > 0;
    for (std::size_t i = 0; i < task.reads.size(); ++i) {
      const std::size_t buffer = task.reads[i];
      const auto takes = [&](InPlace pair) { return pair.read == i && step.writes[pair.write] == step.reads[i]; };
      const auto updates = [&](std::size_t result) { return graph_.buffers[result].replaces == buffer; };
      const bool overwrites = std::any_of(task.in_place.begin(), task.in_place.end(), takes) ||
                              std::any_of(task.writes.begin(), task.writes.end(), updates);
      if (ending && overwrites) continue;
      if (replaced_[buffer] || !holds(step.reads[i], graph_.buffers[buffer].bytes, buffer)) return false;
    }
    return !ending || holds(step.workspace, task.workspace, workspace_name(index));
  }

  void write(std::size_t index) {
    const Step& step = plan_.steps[index];
    const Task& task = graph_.tasks[step.task];
    for (std::size_t i = 0; i < task.writes.size(); ++i) {
      const Buffer& buffer = graph_.buffers[task.writes[i]];
      if (buffer.replaces) replaced_[*buffer.replaces] = true;
      fill(step.writes[i], buffer.bytes, task.writes[i]);
    }
    fill(step.workspace, task.workspace, workspace_name(index));
  }

  const TaskGraph& graph_;
  const Schedule& plan_;
  std::vector<std::size_t> arena_;
  std::vector<bool> replaced_;
  /// For each step: 0 before it starts, 1 while it runs, then `ended`.
  std::vector<int> phase_;
};

/// External buffers must have no bytes.
inline bool survives_replays(const TaskGraph& graph, const Schedule& plan, unsigned replays) {
  for (unsigned seed = 0; seed < replays; ++seed) {
    if (!Replay(graph, plan).reads_what_it_should(seed)) return false;
  }
  return true;
}

}  // namespace task_graphs
