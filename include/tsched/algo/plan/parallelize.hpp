#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "tsched/algo/plan/layout.hpp"
#include "tsched/algo/plan/memory_gate.hpp"
#include "tsched/algo/plan/priorities.hpp"
#include "tsched/algo/plan/serial_plan.hpp"

namespace tsched::detail::planning {

/// Turns a one-stream plan into one for several streams, by list scheduling under rising caps on live bytes. The
/// candidates do not depend on the budget, more streams only add to them, and the fastest that fits wins. So a smaller
/// budget never gives a larger arena, nor more streams a slower plan.
class Parallelizer {
 public:
  /// The first candidate keeps the one-stream offsets, with whatever concurrency they leave. It always fits.
  Parallelizer(const SerialPlan& serial, const algo::ScheduleOptions& options)
      : options_(options),
        serial_bytes_(serial.layout.bytes),
        makespan_to_beat_(serial.timeline.makespan * (1 - negligible_gain)),
        limit_(std::min(grown(serial_bytes_, options.max_growth, options.other_bytes),
                        options.budget.value_or(no_limit))) {
    const Jobs jobs = with_reuse_edges(serial.unrolled, serial.timeline, serial.layout);
    best_ = assemble(serial.unrolled, serial.layout, color_fastest(jobs, options.streams));
  }

  /// Tries these runs on each number of streams, with more and more memory.
  void try_runs(const Unrolled& unrolled) {
    const std::int64_t peak = Blocks(unrolled, Timeline::serial(unrolled.jobs)).peak();
    for (const std::size_t streams : stream_counts(unrolled.jobs, options_.streams))
      try_growths(unrolled, peak, streams);
  }

  [[nodiscard]] algo::Schedule best() && { return std::move(best_); }

 private:
  /// This much growth of the arena is always tried. Even where it saves no predicted time, `add_slack` can use it.
  static constexpr double first_growth = 0.01;

  void try_growths(const Unrolled& unrolled, std::int64_t peak, std::size_t streams) {
    const double least = least_makespan(unrolled.jobs, streams);
    if (least >= makespan_to_beat_) return;
    const std::vector<double> priorities = find_priorities(unrolled.jobs, streams, options_.effort);
    const auto score = [&](double makespan, double growth) {
      return makespan / least + options_.growth_price * growth;
    };
    // Leaves a fifth of the allowed growth for the gaps in the packing.
    const double most = std::min(0.8 * options_.max_growth, static_cast<double>(streams));
    double best = std::numeric_limits<double>::infinity();
    for (double growth = 0;; growth = std::min(most, std::max(first_growth, 2 * growth))) {
      const bool forced = growth <= first_growth;
      if (!forced && score(least, growth) >= best) return;
      const std::int64_t cap = grown(peak, growth, options_.other_bytes);
      const Timeline timeline = list_schedule(unrolled.jobs, streams, priorities, MemoryGate(unrolled, cap));
      if (forced || score(timeline.makespan, growth) < best) consider(unrolled, timeline, streams, cap);
      best = std::min(best, score(timeline.makespan, growth));
      if (growth >= most) return;
    }
  }

  void consider(const Unrolled& unrolled, const Timeline& timeline, std::size_t streams, std::int64_t cap) {
    Blocks blocks(unrolled, timeline);
    if (blocks.peak() > limit_) return;
    // A candidate no larger than the one-stream plan is what a tight budget falls back on, so it is packed with care.
    const bool tight = cap <= serial_bytes_;
    blocks.add_slack(tight ? grown(cap, -0.1) : cap);
    const algo::PackOptions packing{.alignment = options_.alignment, .enough = serial_bytes_};
    const bool searches = tight && unrolled.runs.size() <= large_graph;
    Layout layout(unrolled, blocks,
                  searches ? algo::pack(blocks.lifetimes(), packing) : algo::pack_greedy(blocks.lifetimes(), packing));
    if (layout.bytes > limit_) return;
    // The arena must not be smaller than the one that a smaller budget would get.
    layout.bytes = std::max(layout.bytes, serial_bytes_);

    const Jobs jobs = with_reuse_edges(unrolled, timeline, layout);
    const algo::Coloring coloring = color(jobs.inputs, jobs.timings, timeline, streams);
    // Of two that are equally fast, the later has more slack.
    if (coloring.makespan < makespan_to_beat_ && coloring.makespan <= best_.makespan) {
      best_ = assemble(unrolled, layout, coloring);
    }
  }

  const algo::ScheduleOptions& options_;
  std::int64_t serial_bytes_;
  /// A candidate's makespan must be below this to beat the one-stream plan.
  double makespan_to_beat_;
  std::int64_t limit_;
  algo::Schedule best_;
};

}  // namespace tsched::detail::planning
