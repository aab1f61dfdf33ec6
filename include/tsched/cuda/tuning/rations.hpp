#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

namespace tsched::detail::cuda {

/// What a kernel asks of the compiler.
struct Appetite {
  /// That it is predicted to take in a run, over all its uses.
  double microseconds = 0;
  /// Of each candidate, the likeliest to be fastest first.
  std::vector<std::int64_t> costs{};
};

/// How many of its candidates each kernel keeps. Each has its first. The others share what those leave of `total`, but
/// no less than `least`.
[[nodiscard]] inline std::vector<std::size_t> rations(const std::vector<Appetite>& appetites, std::int64_t total,
                                                      std::int64_t least) {
  std::vector<std::size_t> counts;
  std::vector<std::pair<double, std::size_t>> claims;
  for (const Appetite& each : appetites) {
    // Each further candidate is less likely to win.
    std::int64_t cost = 0;
    for (std::size_t k = 1; k < each.costs.size(); ++k) {
      cost += each.costs[k];
      claims.emplace_back(each.microseconds / static_cast<double>(cost), counts.size());
    }
    total -= each.costs.empty() ? 0 : each.costs[0];
    counts.push_back(std::min<std::size_t>(each.costs.size(), 1));
  }
  std::ranges::stable_sort(claims, std::greater{}, [](const auto& claim) { return claim.first; });
  for (std::int64_t allowance = std::max(total, least); const auto& [worth, kernel] : claims) {
    allowance -= appetites[kernel].costs[counts[kernel]];
    if (allowance >= 0) ++counts[kernel];
  }
  return counts;
}

}  // namespace tsched::detail::cuda
