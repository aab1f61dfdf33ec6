#pragma once

#include <algorithm>
#include <vector>

#include "tsched/lower/job.hpp"

namespace tsched::detail {

/// Decides which new values of state can be written straight over the old ones. That makes the writer wait for every
/// other reader of the old value, which is impossible if one of them waits for the writer, as when two are swapped.
class StateUpdates {
 public:
  StateUpdates(const std::vector<Job>& jobs, std::size_t buffers)
      : jobs_(&jobs), readers_(buffers), writers_(buffers), successors_(jobs.size()) {
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      if (jobs[i].task.spare) continue;
      for (const std::size_t buffer : jobs[i].task.reads) readers_[buffer].push_back(i);
      for (const std::size_t earlier : jobs[i].task.after) successors_[earlier].push_back(i);
    }
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      if (jobs[i].task.spare) continue;
      for (const std::size_t buffer : jobs[i].task.writes) {
        writers_[buffer].push_back(i);
        successors_[i].insert(successors_[i].end(), readers_[buffer].begin(), readers_[buffer].end());
      }
    }
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      for (const std::size_t next : successors_[i]) is_sorted_ = is_sorted_ && i < next;
    }
  }

  /// Whether `next` can be written over `old`. If so, later calls respect the order that this takes.
  bool try_in_place(std::size_t old, std::size_t next) {
    return std::ranges::all_of(writers_[next], [&](std::size_t writer) {
      // The parts of a concatenation have a writer each, and those run in any order.
      const bool reads_it = std::ranges::count(readers_[old], writer) > 0;
      return (!reads_it || (writers_[next].size() == 1 && (*jobs_)[writer].can_overwrite(old, next))) &&
             try_last(writer, old);
    });
  }

  /// Whether a job can run after all other readers of a buffer. If so, later calls respect that order.
  bool try_last(std::size_t job, std::size_t buffer) {
    std::vector<std::size_t> others = readers_[buffer];
    std::erase(others, job);
    const bool are_earlier = others.empty() || others.back() < job;
    if (!others.empty() && !(is_sorted_ && are_earlier) && reaches_any(job, others)) return false;
    is_sorted_ = is_sorted_ && are_earlier;
    for (const std::size_t reader : others) successors_[reader].push_back(job);
    return true;
  }

  [[nodiscard]] std::size_t writer(std::size_t buffer) const { return writers_[buffer].back(); }
  [[nodiscard]] const std::vector<std::size_t>& readers(std::size_t buffer) const { return readers_[buffer]; }

 private:
  [[nodiscard]] bool reaches_any(std::size_t start, const std::vector<std::size_t>& targets) const {
    std::vector<bool> seen(successors_.size());
    std::vector<std::size_t> pending{start};
    while (!pending.empty()) {
      const std::size_t job = pending.back();
      pending.pop_back();
      for (const std::size_t next : successors_[job]) {
        if (!seen[next]) pending.push_back(next);
        seen[next] = true;
      }
    }
    return std::ranges::any_of(targets, [&](std::size_t target) -> bool { return seen[target]; });
  }

  const std::vector<Job>* jobs_;
  std::vector<std::vector<std::size_t>> readers_;
  std::vector<std::vector<std::size_t>> writers_;
  std::vector<std::vector<std::size_t>> successors_;
  /// While every edge leads to a later job, none can reach an earlier one, which saves the search.
  bool is_sorted_ = true;
};

}  // namespace tsched::detail
