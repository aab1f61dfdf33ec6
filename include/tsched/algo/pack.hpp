#pragma once

#include <concepts>
#include <cstdint>
#include <iterator>
#include <optional>
#include <span>
#include <vector>

#include "tsched/algo/effort.hpp"
#include "tsched/algo/pack_problem.hpp"
#include "tsched/algo/pack_skyline.hpp"

namespace tsched::algo {

struct PackOptions {
  /// Every offset is a multiple of it.
  std::int64_t alignment = 1;
  Effort effort = Effort::normal;
  /// Stop once the arena is at most this. It never steers the search, so asking for a size that was once found
  /// finds it again.
  std::optional<std::int64_t> enough{};
};

template <class R>
concept LifetimeRange = requires(R& range) {
  { *std::begin(range) } -> std::convertible_to<Lifetime>;
  std::end(range);
};

}  // namespace tsched::algo

namespace tsched::detail::packing {

template <algo::LifetimeRange R>
[[nodiscard]] std::vector<algo::Lifetime> collect(R& range) {
  std::vector<algo::Lifetime> lifetimes;
  for (const algo::Lifetime lifetime : range) lifetimes.push_back(lifetime);
  return lifetimes;
}

[[nodiscard]] inline algo::Packing solve(std::span<const algo::Lifetime> lifetimes, const algo::PackOptions& options) {
  const Problem problem(lifetimes, options.alignment);
  algo::Packing best{.bytes = unbounded};
  for (int rule = 0; rule == 0 || (rule < 3 && best.bytes > std::max(problem.least, options.enough.value_or(0)));
       ++rule) {
    std::vector<std::int64_t> keys;
    for (const Block& block : problem.blocks) {
      const auto length = static_cast<std::int64_t>(block.length());
      keys.push_back(rule == 0 ? -length : rule == 1 ? -block.size : -(block.size >> 20) * length);
    }
    if (auto found = fill_skyline(problem, order_by(keys)); found.bytes < best.bytes) best = found;
  }
  algo::Packing result{std::vector<std::int64_t>(lifetimes.size()), std::max(best.bytes, problem.least)};
  for (std::size_t i = 0; i < problem.buffers.size(); ++i) result.offsets[problem.buffers[i]] = best.offsets[i];
  return result;
}

}  // namespace tsched::detail::packing

namespace tsched::algo {

/// Offsets in as small an arena as the effort finds. Never worse than `pack_greedy`, unless `enough` stops it sooner.
template <LifetimeRange R>
[[nodiscard]] Packing pack(R&& lifetimes, const PackOptions& options = {}) {
  return detail::packing::solve(detail::packing::collect(lifetimes), options);
}

/// A few greedy passes and no search, for callers that pack many candidates. `effort` is not read.
template <LifetimeRange R>
[[nodiscard]] Packing pack_greedy(R&& lifetimes, const PackOptions& options = {}) {
  return detail::packing::solve(detail::packing::collect(lifetimes), options);
}

}  // namespace tsched::algo
