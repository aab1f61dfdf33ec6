#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>

#include "tsched/algo/layout.hpp"
#include "tsched/algo/memory_gate.hpp"
#include "tsched/algo/serial_plan.hpp"

namespace tsched::detail::planning {

/// Spreads a one-stream plan over streams. The candidates do not depend on the budget, more streams only add to them,
/// and the fastest that fits wins. So a smaller budget never gives a larger arena, nor more streams a slower plan.
class Spreader {
 public:
  Spreader(const SerialPlan& serial, const algo::ScheduleOptions& options)
      : serial_(serial),
        unrolled_(serial.unrolled),
        options_(options),
        limit_(std::min(grown(serial.layout.bytes, options.max_growth),
                        options.budget.value_or(std::numeric_limits<std::int64_t>::max()))),
        layout_(serial.layout),
        coloring_(color_fastest(with_reuse_edges(unrolled_, serial.timeline, layout_), options.streams)) {}

  [[nodiscard]] algo::Schedule run() && {
    for (const std::size_t streams : stream_counts(unrolled_.jobs, options_.streams)) try_growths(streams);
    layout_.bytes = std::max(layout_.bytes, serial_.layout.bytes);
    return assemble(unrolled_, layout_, coloring_);
  }

 private:
  /// Growth that is spent on slack, whether or not it is predicted to pay.
  static constexpr double first_growth = 0.03;

  void try_growths(std::size_t streams) {
    const double least = least_makespan(unrolled_.jobs, streams);
    if (least >= serial_.timeline.makespan * (1 - negligible_gain)) return;
    const auto score = [&](double makespan, double growth) {
      return makespan / least + options_.growth_price * growth;
    };
    // Packing needs some of the growth allowed.
    const double most = std::min(0.8 * options_.max_growth, static_cast<double>(streams));
    double best = std::numeric_limits<double>::infinity();
    for (double growth = 0;; growth = std::min(most, std::max(first_growth, 2 * growth))) {
      const bool forced = growth <= first_growth;
      if (!forced && score(least, growth) >= best) return;
      const Timeline timeline = list_schedule(unrolled_.jobs, streams, MemoryGate(unrolled_, growth));
      if (forced || score(timeline.makespan, growth) < best) consider(timeline, streams, growth);
      best = std::min(best, score(timeline.makespan, growth));
      if (growth >= most) return;
    }
  }

  void consider(const Timeline& timeline, std::size_t streams, double growth) {
    Blocks blocks(unrolled_, timeline);
    if (blocks.peak() > limit_) return;
    blocks.add_slack(grown(serial_.layout.bytes, growth > 0 ? growth : -0.1));
    const algo::PackOptions options{.alignment = options_.alignment, .enough = serial_.layout.bytes};
    Layout layout(unrolled_, blocks, algo::pack_greedy(blocks.lifetimes(), options));
    if (layout.bytes > limit_) return;
    const Jobs jobs = with_reuse_edges(unrolled_, timeline, layout);
    algo::Coloring coloring = color(jobs.inputs, jobs.timings, timeline, streams);
    // Of two that are equally fast, the later has more slack.
    const bool gains = coloring.makespan < serial_.timeline.makespan * (1 - negligible_gain);
    if (!gains || coloring.makespan > coloring_.makespan) return;
    layout_ = std::move(layout);
    coloring_ = std::move(coloring);
  }

  const SerialPlan& serial_;
  const Unrolled& unrolled_;
  const algo::ScheduleOptions& options_;
  std::int64_t limit_;
  /// The best so far. At first it is the one-stream layout, with whatever concurrency that leaves.
  Layout layout_;
  algo::Coloring coloring_;
};

[[nodiscard]] inline algo::Schedule spread(const SerialPlan& serial, const algo::ScheduleOptions& options) {
  return Spreader(serial, options).run();
}

}  // namespace tsched::detail::planning
