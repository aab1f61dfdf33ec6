#pragma once

// The verifier's own view of slices. The planner looks for a gap between two; this looks for a byte that they share.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <map>
#include <numeric>
#include <span>
#include <vector>

#include "tsched/algo/task_graph.hpp"

namespace tsched::detail::planning {

/// Any multiple of `stride` from 0 to `most` times.
struct Multiples {
  std::int64_t stride = 0;
  std::int64_t most = 0;
};

/// Whether one multiple from each term can add up to something from `low` to `high`. The largest stride is first, so
/// the axes of one array leave at most two choices at each level.
[[nodiscard]] inline bool can_add_up(std::span<const Multiples> terms, std::int64_t low, std::int64_t high) {
  std::int64_t reach = 0;
  std::int64_t unit = 0;
  for (const auto [stride, most] : terms) {
    reach += stride * most;
    unit = std::gcd(unit, stride);
  }
  if (high < 0 || low > reach) return false;
  if (low <= 0) return true;
  if (high / unit * unit < low) return false;
  const auto [stride, most] = terms.front();
  const std::int64_t rest = reach - stride * most;
  for (std::int64_t times = std::min(most, high / stride); times >= 0 && times * stride + rest >= low; --times) {
    if (can_add_up(terms.subspan(1), low - times * stride, high - times * stride)) return true;
  }
  return false;
}

/// Exact. It counts a's runs from its first and b's from its last, so that every step brings the two closer.
[[nodiscard]] inline bool share_a_byte(const algo::Slice& a, const algo::Slice& b) {
  std::vector<Multiples> terms;
  for (const algo::Slice* slice : {&a, &b}) {
    for (const algo::Slice::Axis axis : slice->axes) {
      auto term = std::find_if(terms.begin(), terms.end(), [&](Multiples each) { return each.stride <= axis.stride; });
      if (term == terms.end() || term->stride != axis.stride) term = terms.insert(term, {axis.stride, 0});
      term->most += axis.extent - 1;
    }
  }
  const std::int64_t distance = b.end() - b.bytes - a.offset;
  return can_add_up(terms, distance - a.bytes + 1, distance + b.bytes - 1);
}

/// The tasks that use each slice of one buffer.
class SliceUsers {
 public:
  using Require = std::function<void(std::size_t early, std::size_t late)>;

  /// Tasks are added in rising order.
  void add(std::size_t task, const algo::SliceUse& use) {
    Users& users = users_[use.slice];
    users.all.push_back(task);
    if (use.updates) users.updaters.push_back(task);
  }

  /// Calls `require` with pairs of tasks that must be ordered. All other such pairs follow by transitivity.
  void conflicts(const Require& require) const {
    for (auto a = users_.begin(); a != users_.end(); ++a) {
      const std::int64_t end = a->first.end();
      for (auto b = a; b != users_.end() && b->first.offset < end; ++b) {
        if ((a->second.updaters.empty() && b->second.updaters.empty()) || !share_a_byte(a->first, b->first)) continue;
        keep_between(a->second.all, b->second.updaters, require);
        keep_between(b->second.all, a->second.updaters, require);
      }
    }
  }

 private:
  struct Users {
    Indices all, updaters;
  };

  /// Each user lies between the update before it and the update after it.
  static void keep_between(const Indices& users, const Indices& updaters, const Require& require) {
    for (const std::size_t user : users) {
      const auto [own, next] = std::equal_range(updaters.begin(), updaters.end(), user);
      if (own != updaters.begin()) require(*std::prev(own), user);
      if (next != updaters.end()) require(user, *next);
    }
  }

  std::map<algo::Slice, Users> users_;
};

}  // namespace tsched::detail::planning
