#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>

#include "tsched/algo/plan/layout.hpp"

namespace tsched::detail::planning {

inline constexpr std::int64_t no_limit = std::numeric_limits<std::int64_t>::max();

/// `bytes + growth * (bytes + other)`, without overflow.
[[nodiscard]] inline std::int64_t grown(std::int64_t bytes, double growth, std::int64_t other = 0) {
  constexpr double most = 0x1p62;
  return bytes +
         static_cast<std::int64_t>(std::min(most, (static_cast<double>(bytes) + static_cast<double>(other)) * growth));
}

/// A sequence of tasks on one stream, packed.
struct SerialPlan {
  Unrolled unrolled;
  Timeline timeline;
  Layout layout;
};

/// Packs a sequence for one stream. Gives nothing if its live bytes exceed `limit`, which has no other effect.
[[nodiscard]] inline std::optional<SerialPlan> pack_sequence(const Problem& problem, const Indices& sequence,
                                                             std::int64_t limit) {
  constexpr double good_enough = 0.002;
  Unrolled unrolled(problem, sequence);
  Timeline timeline = Timeline::serial(unrolled.jobs);
  const Blocks blocks(unrolled, timeline);
  const std::int64_t peak = blocks.peak();
  if (peak > limit) return std::nullopt;
  const algo::PackOptions options{.alignment = problem.alignment, .enough = grown(peak, good_enough)};
  Layout layout(unrolled, blocks, algo::pack(blocks.lifetimes(), options));
  return SerialPlan{std::move(unrolled), std::move(timeline), std::move(layout)};
}

}  // namespace tsched::detail::planning
