#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "tsched/algo/pack/pack.hpp"
#include "tsched/algo/plan/color_streams.hpp"
#include "tsched/algo/plan/unroll.hpp"
#include "tsched/algo/ranges.hpp"

// From a timeline to lifetimes, and from their offsets to the edges that make them safe whatever the real timing.

namespace tsched::detail::planning {

/// The blocks to pack for a timeline, each with its lifetime. A result made in place lives in the block of its operand.
class Blocks {
 public:
  Blocks(const Unrolled& unrolled, const Timeline& timeline)
      : unrolled_(unrolled), timeline_(timeline), block_(unrolled.values.size(), none) {
    for (const std::size_t run : timeline.order) {
      reuse_in_place(run);
      for (const std::size_t value : unrolled.runs[run].values) {
        if (block_[value] == none) {
          block_[value] = lifetimes_.size();
          lifetimes_.push_back({tick(timeline.begin[run]), 0, unrolled.values[value].bytes});
        }
        std::int64_t& upper = lifetimes_[block_[value]].upper;
        upper = std::max(upper, tick(timeline.end[run]));
      }
    }
  }

  [[nodiscard]] const std::vector<algo::Lifetime>& lifetimes() const { return lifetimes_; }
  /// `none` for a value that takes no bytes.
  [[nodiscard]] std::size_t block_of(std::size_t value) const { return block_[value]; }

  [[nodiscard]] std::int64_t peak() const {
    const std::vector<std::int64_t> load = loads();
    return *std::max_element(load.begin(), load.end());
  }

  /// Extends the lifetimes of blocks that are used off the critical path, as far as `ceiling` live bytes allow.
  /// Otherwise the critical path reuses their bytes at once, and stalls whenever a run on a side stream is late.
  void add_slack(std::int64_t ceiling) {
    constexpr std::int64_t most_ticks = 24;
    const Indices joins = critical_joins();
    std::vector<std::int64_t> load = loads();
    std::vector<std::int64_t> wanted(lifetimes_.size());
    for (const auto& [value, block] : views::enumerate(std::as_const(block_))) {
      if (block == none) continue;
      for (const std::size_t user : unrolled_.values[value].users) {
        const std::int64_t safe = std::min(tick(joins[user]), tick(timeline_.end[user]) + most_ticks);
        wanted[block] = std::max(wanted[block], safe);
      }
    }
    // One tick at a time, so that all get a little before any gets much.
    for (std::int64_t round = 0; round < most_ticks; ++round) {
      for (const std::size_t block : indices_of(lifetimes_)) {
        algo::Lifetime& lifetime = lifetimes_[block];
        if (lifetime.upper >= wanted[block] || load[lifetime.upper] + lifetime.size > ceiling) continue;
        load[lifetime.upper++] += lifetime.size;
      }
    }
  }

 private:
  static std::int64_t tick(std::size_t start) { return static_cast<std::int64_t>(start); }

  /// Puts the run's results in its operands' blocks. An operand with no other reader is preferred: it needs no wait.
  void reuse_in_place(std::size_t run) {
    Indices taken;
    for (const bool alone : {true, false}) {
      for (const auto [from, to] : unrolled_.runs[run].in_place) {
        const Value& value = unrolled_.values[from];
        const auto over = [&](std::size_t user) { return user == run || timeline_.end[user] <= timeline_.begin[run]; };
        if (block_[to] != none || contains(taken, from) || (alone && value.users.size() > value.writers + 1)) continue;
        if (!std::all_of(value.users.rbegin(), value.users.rend(), over)) continue;
        block_[to] = block_[from];
        taken.push_back(from);
      }
    }
  }

  [[nodiscard]] std::vector<std::int64_t> loads() const {
    std::vector<std::int64_t> load(timeline_.order.size() + 1);
    for (const algo::Lifetime& lifetime : lifetimes_) {
      load[lifetime.lower] += lifetime.size;
      load[lifetime.upper] -= lifetime.size;
    }
    std::partial_sum(load.begin(), load.end(), load.begin());
    return load;
  }

  /// For each run, the tick at which the critical path first depends on it. Reuse from then on adds no wait.
  [[nodiscard]] Indices critical_joins() const {
    const Jobs& jobs = unrolled_.jobs;
    const std::vector<double> bottom_level = bottom_levels(jobs);
    std::vector<double> top_level(jobs.size());
    double longest = 0;
    for (const std::size_t job : indices_of(jobs)) {
      for (const std::size_t i : jobs.inputs[job])
        top_level[job] = std::max(top_level[job], top_level[i] + jobs.timings[i].cost);
      longest = std::max(longest, bottom_level[job]);
    }
    Indices joins(jobs.size(), jobs.size());
    for (const std::size_t job : indices_down(jobs)) {
      const bool critical = top_level[job] + bottom_level[job] >= longest * (1 - 1e-9);
      const std::size_t join = critical ? timeline_.begin[job] : joins[job];
      if (critical) joins[job] = timeline_.end[job];
      for (const std::size_t input : jobs.inputs[job]) joins[input] = std::min(joins[input], join);
    }
    return joins;
  }

  const Unrolled& unrolled_;
  const Timeline& timeline_;
  Indices block_;
  std::vector<algo::Lifetime> lifetimes_;
};

/// An offset for each value.
struct Layout {
  Layout(const Unrolled& unrolled, const Blocks& blocks, const algo::Packing& packing) : bytes(packing.bytes) {
    for (const std::size_t value : indices_of(unrolled.values)) {
      offsets.push_back(blocks.block_of(value) == none ? 0 : packing.offsets[blocks.block_of(value)]);
    }
  }

  [[nodiscard]] std::int64_t offset(std::size_t value) const { return value == none ? 0 : offsets[value]; }

  std::vector<std::int64_t> offsets;
  std::int64_t bytes;
};

/// The runs, with an edge to each writer of a value from each user of the values that held its bytes just before.
[[nodiscard]] inline Jobs with_reuse_edges(const Unrolled& unrolled, const Timeline& timeline, const Layout& layout) {
  Jobs jobs = unrolled.jobs;
  // To avoid a quadratic number of edges, later writers over a value with many users follow its first overwriter.
  constexpr std::size_t many = 64;
  Indices first_overwriter(unrolled.values.size(), none);
  const auto follow_users = [&](std::size_t writer, std::size_t old) {
    const Indices& users = unrolled.values[old].users;
    Indices& inputs = jobs.inputs[writer];
    std::size_t& overwriter = first_overwriter[old];
    if (overwriter != none && timeline.end[overwriter] <= timeline.begin[writer]) return inputs.push_back(overwriter);
    if (overwriter == none && users.size() > many) overwriter = writer;
    std::remove_copy(users.begin(), users.end(), std::back_inserter(inputs), writer);
  };

  std::map<std::int64_t, std::size_t> holders{{0, none}};  // the last value in each range of offsets, by its start
  const auto split_at = [&](std::int64_t offset) {
    const auto next = holders.upper_bound(offset);
    return holders.try_emplace(next, offset, std::prev(next)->second);
  };
  std::vector<bool> placed(unrolled.values.size());
  for (const std::size_t run : timeline.order) {
    for (const std::size_t value : unrolled.runs[run].values) {
      if (placed[value]) continue;
      placed[value] = true;
      const auto low = split_at(layout.offsets[value]);
      const auto high = split_at(layout.offsets[value] + unrolled.values[value].bytes);
      for (auto held = low; held != high; ++held) {
        if (held->second == none) continue;
        for (const std::size_t writer : unrolled.writers_of(value)) follow_users(writer, held->second);
      }
      holders.erase(std::next(low), high);
      low->second = value;
    }
  }
  for (Indices& inputs : jobs.inputs) sort_unique(inputs);
  return jobs;
}

[[nodiscard]] inline algo::Schedule assemble(const Unrolled& unrolled, const Layout& layout,
                                             const algo::Coloring& coloring) {
  const Indices step_of = positions_in(coloring.order, coloring.order.size());
  algo::Schedule schedule{.arena_bytes = layout.bytes, .makespan = coloring.makespan};
  for (const std::size_t job : coloring.order) {
    const Run& run = unrolled.runs[job];
    algo::Step step{.task = run.task, .stream = coloring.streams[job], .workspace = layout.offset(run.workspace)};
    for (const std::size_t wait : coloring.waits[job]) step.waits.push_back(step_of[wait]);
    sort_unique(step.waits);
    for (const std::size_t value : run.reads) step.reads.push_back(layout.offset(value));
    for (const std::size_t value : run.writes) step.writes.push_back(layout.offset(value));
    schedule.steps.push_back(std::move(step));
  }
  return schedule;
}

}  // namespace tsched::detail::planning
