#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <typeindex>
#include <vector>

#include "tsched/graph/op.hpp"

namespace tsched::detail {

inline constexpr std::string_view optimizer_prefix = "optimizer.";

/// The key of one of an optimizer's scalars.
[[nodiscard]] inline std::string optimizer_key(const std::string& optimizer, const std::string& scalar) {
  return cat(optimizer_prefix, optimizer, optimizer.empty() ? "" : "_", scalar);
}

inline constexpr std::string_view average_slot = "weight_ema";

[[nodiscard]] inline std::string average_key(const std::string& parameter) {
  return cat(optimizer_prefix, average_slot, ".", parameter);
}

/// What one call of `minimize` asked for. Programs that share a state tell their optimizers apart by it.
struct Recipe {
  std::string name;
  Site site;
  std::type_index method;
  double rate = 0;
  /// The ops that its schedule added.
  std::vector<Op> schedule{};
  /// It has a schedule, accumulates or scales its loss, so its updates depend on how often it has run.
  bool counts_runs = false;
  bool accumulates = false;
  std::set<std::string> parameters{};
  /// The keys of what it keeps for each parameter.
  std::set<std::string> slots{};
  /// The first rates of the groups that have their own, by their keys.
  std::map<std::string, double> group_rates{};

  [[nodiscard]] bool has_rate(const std::string& key) const {
    return key == optimizer_key(name, "rate") || group_rates.contains(key);
  }

  [[nodiscard]] bool agrees_on_group_rates(const Recipe& other) const {
    return std::ranges::all_of(group_rates, [&](const auto& group) {
      return !other.group_rates.contains(group.first) || other.group_rates.at(group.first) == group.second;
    });
  }

  [[nodiscard]] bool shares_a_parameter(const Recipe& other) const {
    return std::ranges::any_of(parameters, [&](const std::string& each) { return other.parameters.contains(each); });
  }

  [[nodiscard]] bool has_same_schedule(const Recipe& other) const {
    return std::ranges::equal(schedule, other.schedule, [](const Op& a, const Op& b) {
      const bool can_compare = a.same_as(a);
      return can_compare ? a.same_as(b) : a.type() == b.type();
    });
  }
};

}  // namespace tsched::detail
