#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <span>
#include <vector>

#include "tsched/algo/effort.hpp"
#include "tsched/algo/pack/problem.hpp"
#include "tsched/algo/pack/solver.hpp"
#include "tsched/algo/ranges.hpp"

namespace tsched::algo {

struct PackOptions {
  /// Every offset is a multiple of it.
  std::int64_t alignment = 1;
  Effort effort = Effort::normal;
  /// Stop once the arena is at most this. It changes nothing else in the search, so asking for a size that was
  /// once found finds it again.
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

/// From one offset for each block to one for each buffer. Those that need no room lie at 0.
[[nodiscard]] inline algo::Packing by_buffer(const Problem& problem, const algo::Packing& packing, std::size_t count) {
  algo::Packing result{std::vector<std::int64_t>(count), packing.bytes};
  for (const auto& [buffer, offset] : views::zip(problem.buffers, packing.offsets)) result.offsets[buffer] = offset;
  return result;
}

/// Without an effort, only the greedy passes run.
[[nodiscard]] inline algo::Packing solve(std::span<const algo::Lifetime> lifetimes, const algo::PackOptions& options,
                                         std::optional<algo::Effort> effort) {
  const Problem problem(lifetimes, options.alignment);
  Solver solver(problem, options.enough.value_or(0));
  solver.fill();
  if (effort) solver.improve(*effort);
  return by_buffer(problem, solver.best(), lifetimes.size());
}

}  // namespace tsched::detail::packing

namespace tsched::algo {

/// Offsets in as small an arena as the effort finds. Never worse than `pack_greedy`, unless `enough` stops it sooner.
template <LifetimeRange R>
[[nodiscard]] Packing pack(R&& lifetimes, const PackOptions& options = {}) {
  return detail::packing::solve(detail::packing::collect(lifetimes), options, options.effort);
}

/// A few greedy passes and no search, for callers that pack many candidates. `effort` is not read.
template <LifetimeRange R>
[[nodiscard]] Packing pack_greedy(R&& lifetimes, const PackOptions& options = {}) {
  return detail::packing::solve(detail::packing::collect(lifetimes), options, std::nullopt);
}

}  // namespace tsched::algo
