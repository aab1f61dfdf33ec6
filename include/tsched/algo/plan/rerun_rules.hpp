#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tsched/algo/plan/problem.hpp"
#include "tsched/algo/ranges.hpp"

namespace tsched::detail::planning {

enum class Access : std::uint8_t {
  write,
  read,
  /// A read by a task that works in place: if it is the last read, a result takes over the bytes.
  consume,
};

struct Operand {
  std::size_t buffer = 0;
  Access access = Access::read;
};

/// What the rematerialization search needs of a problem. It has only buffers that take bytes, and *prices*, which are
/// the tasks' costs scaled to integers.
struct RerunRules {
  /// The price of running every task once.
  static constexpr std::int64_t whole_work = std::int64_t{1} << 36;

  /// `order` holds each task once, spares aside.
  RerunRules(const Problem& source, const Indices& order)
      : problem(source),
        needs(source.needs),
        overwritten(transposed(source.overwriters)),
        operands(source.needs.size()),
        producers(source.writers.size()),
        depth(source.writers.size(), none) {
    Indices first_writer(producers.size(), none);
    for (const auto& [position, task] : views::enumerate(order)) {
      for (const std::size_t buffer : problem.graph.tasks[task].writes) {
        if (first_writer[buffer] == none) first_writer[buffer] = task;
        depth[buffer] = position;
      }
    }
    for (const std::size_t buffer : indices_of(producers)) bytes.push_back(problem.bytes(buffer));
    for (const std::size_t task : indices_of(operands)) index_operands(task, first_writer);
    dependents = transposed(needs);
    set_prices();
    allow(algo::Rerun::allowed);
  }

  /// Lets the tasks with this policy run again. Returns whether there are any.
  bool allow(algo::Rerun policy) {
    bool any = false;
    for (const std::size_t task : indices_of(operands)) {
      if (problem.graph.tasks[task].rerun != policy || !problem.repeatable(task)) continue;
      for (const std::size_t buffer : problem.graph.tasks[task].writes) producers[buffer].push_back(task);
      any = true;
    }
    return any;
  }

  [[nodiscard]] bool spare(std::size_t task) const { return problem.graph.tasks[task].spare; }

  const Problem& problem;
  /// As in `Problem`, and the same edges from their other ends.
  Adjacency needs, dependents, overwritten;
  /// For each task.
  std::vector<std::vector<Operand>> operands;
  std::vector<std::int64_t> workspaces, prices;
  /// For each buffer, the tasks that may write it again.
  Adjacency producers;
  /// For each buffer. Greater than that of any buffer it is made from.
  Indices depth;
  std::vector<std::int64_t> bytes;
  /// What a run of no cost is charged, so that none is added for nothing.
  std::int64_t least_price = 1;
  /// No sequence has a lower peak.
  std::int64_t least_peak = 0;

 private:
  void index_operands(std::size_t task, const Indices& first_writer) {
    const algo::Task& t = problem.graph.tasks[task];
    std::int64_t footprint = workspaces.emplace_back(problem.workspace(task));
    const auto add = [&](std::size_t buffer, Access access) {
      if (bytes[buffer] > 0) operands[task].push_back({buffer, access});
      if (access != Access::consume) footprint += bytes[buffer];
    };

    // Each in-place result is assumed to take the operand with the fewest readers, which is the likeliest to be free.
    Indices consumed;
    for (const std::size_t write : indices_of(t.writes)) {
      std::size_t choice = none;
      for (const algo::InPlace pair : problem.in_place[task]) {
        const std::size_t buffer = t.reads[pair.read];
        if (pair.write != write || contains(consumed, buffer)) continue;
        if (choice == none || problem.readers[buffer].size() < problem.readers[choice].size()) choice = buffer;
      }
      consumed.push_back(choice);
    }
    for (const std::size_t buffer : problem.reads[task]) {
      add(buffer, contains(consumed, buffer) ? Access::consume : Access::read);
    }

    // Where several tasks write one buffer, the first allocates it. The others follow that one, and count as readers.
    for (const std::size_t buffer : t.writes) {
      const bool later_part = bytes[buffer] > 0 && !t.spare && first_writer[buffer] != task;
      if (later_part) needs[task].push_back(first_writer[buffer]);
      add(buffer, later_part ? Access::read : Access::write);
    }
    if (!t.spare) least_peak = std::max(least_peak, footprint);
  }

  void set_prices() {
    double work = 0;
    for (const std::size_t task : problem.order) work += problem.graph.tasks[task].cost;
    const std::int64_t average = whole_work / std::max<std::int64_t>(1, std::ssize(problem.order));
    least_price = std::max<std::int64_t>(1, average / 10'000);
    for (const algo::Task& task : problem.graph.tasks) {
      const double fraction = work > 0 ? std::min(task.cost / work, 1.0) : 0;
      const auto price = least_price + static_cast<std::int64_t>(fraction * static_cast<double>(whole_work));
      prices.push_back(task.rerun == algo::Rerun::reluctant ? 4 * (price + average) : price);
    }
  }
};

}  // namespace tsched::detail::planning
