#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tsched/algo/plan/problem.hpp"
#include "tsched/algo/ranges.hpp"

namespace tsched::detail::planning {

/// Walks the given order, and runs a task ahead of its turn once that frees more bytes than it takes.
class Hoister {
 public:
  /// A task is hoisted only if at most `ceiling` bytes are live while it runs.
  Hoister(const Problem& problem, std::int64_t ceiling)
      : problem_(problem),
        ceiling_(ceiling),
        position_(positions_in(problem.order, problem.needs.size())),
        dependents_(transposed(problem.needs)),
        waiting_(degrees(problem.needs)),
        unread_(degrees(problem.readers)),
        unwritten_(degrees(problem.writers)),
        done_(problem.needs.size()) {
    for (const auto& [turn, due] : views::enumerate(problem.order)) {
      if (!done_[due]) run(due);
      while (!candidates_.empty()) {
        const std::size_t task = problem.order[candidates_.top()];
        candidates_.pop();
        if (!done_[task] && waiting_[task] == 0 && is_worth_hoisting(task, turn)) run(task);
      }
    }
  }

  [[nodiscard]] const Indices& order() const { return order_; }
  [[nodiscard]] std::int64_t peak() const { return peak_; }

 private:
  /// Swapping tasks this close gains little, and would override an order that the caller chose.
  static constexpr std::size_t neighbourhood = 4;

  [[nodiscard]] std::int64_t taken(std::size_t task) const {
    std::int64_t bytes = 0;
    for (const std::size_t buffer : problem_.graph.tasks[task].writes) {
      if (unwritten_[buffer] == problem_.writers[buffer].size()) bytes += problem_.bytes(buffer);
    }
    return bytes;
  }

  [[nodiscard]] std::int64_t freed(std::size_t task) const {
    std::int64_t bytes = 0;
    for (const std::size_t buffer : problem_.reads[task]) {
      if (unread_[buffer] == 1) bytes += problem_.bytes(buffer);
    }
    for (const std::size_t buffer : problem_.graph.tasks[task].writes) {
      if (unread_[buffer] == 0 && unwritten_[buffer] == 1) bytes += problem_.bytes(buffer);
    }
    return bytes;
  }

  [[nodiscard]] bool is_worth_hoisting(std::size_t task, std::size_t turn) const {
    const std::int64_t takes = taken(task);
    const std::int64_t frees = freed(task);
    if (live_ + takes + problem_.workspace(task) > ceiling_) return false;
    // A task that frees as much as it takes counts too, since it may unblock one that frees more.
    return frees > 0 && frees >= takes && (takes == 0 || position_[task] > turn + neighbourhood);
  }

  void run(std::size_t task) {
    live_ += taken(task);
    peak_ = std::max(peak_, live_ + problem_.workspace(task));
    live_ -= freed(task);
    done_[task] = true;
    order_.push_back(task);
    for (const std::size_t buffer : problem_.graph.tasks[task].writes) --unwritten_[buffer];
    for (const std::size_t buffer : problem_.reads[task]) {
      if (--unread_[buffer] != 1) continue;
      for (const std::size_t reader : problem_.readers[buffer]) consider(reader);
    }
    for (const std::size_t dependent : dependents_[task]) {
      if (--waiting_[dependent] == 0) consider(dependent);
    }
  }

  void consider(std::size_t task) {
    if (!done_[task] && position_[task] != none) candidates_.push(position_[task]);
  }

  const Problem& problem_;
  std::int64_t ceiling_;
  Indices position_;
  Adjacency dependents_;
  Indices waiting_, unread_, unwritten_;
  std::vector<bool> done_;
  LowestFirst candidates_;
  Indices order_;
  std::int64_t live_ = 0;
  std::int64_t peak_ = 0;
};

/// The order that planning starts from. Its peak is never above the given order's.
[[nodiscard]] inline Indices hoisted_order(const Problem& problem) {
  const Hoister given(problem, -1);
  return Hoister(problem, given.peak()).order();
}

}  // namespace tsched::detail::planning
