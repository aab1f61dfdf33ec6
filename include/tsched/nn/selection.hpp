#pragma once

// Which parameters `minimize` trains, and with which group's settings.

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tsched/core/pattern.hpp"
#include "tsched/graph/graph.hpp"
#include "tsched/nn/training.hpp"
#include "tsched/ops/control/reach.hpp"

namespace tsched::detail {

/// The parameters that a gradient of the loss can reach.
[[nodiscard]] inline Values parameters_of(Value loss) {
  GraphData& data = data_of(loss.graph());
  loss = data.latest(loss.id());
  std::vector<bool> reached(data.entries.size());
  reached[loss.id()] = true;
  spread_gradient(data, reached);
  Values parameters;
  for (std::size_t i = data.nodes.size(); i-- > 0;) {
    const Node& node = data.nodes[i];
    const auto* state = node.op.as<ReadState>();
    if (state != nullptr && state->role == Role::parameter && reached[node.results[0]])
      parameters.push_back(data.value(node.results[0]));
  }
  return parameters;
}

/// By its name or by an alias.
[[nodiscard]] inline bool is_matched(Value parameter, const std::string& pattern) {
  const ReadState& read = *producer_of(parameter).op.as<ReadState>();
  const auto matches = [&](const std::string& name) { return matches_pattern(name, pattern); };
  return matches(read.key) || std::ranges::any_of(read.options.aliases, matches);
}

[[nodiscard]] inline bool is_matched(Value parameter, const std::vector<std::string>& patterns) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) { return is_matched(parameter, pattern); });
}

/// Refuses a pattern that matches nothing. A group's may match only frozen parameters, so that one list of groups
/// serves while layers are unfrozen in stages.
[[nodiscard]] inline Values trained_parameters(Value loss, const TrainingOptions& options) {
  Values parameters = parameters_of(loss);
  const auto require_matches = [&](const std::vector<std::string>& patterns, std::string_view purpose) {
    for (const std::string& pattern : patterns) {
      if (std::ranges::none_of(parameters, [&](Value p) { return is_matched(p, pattern); }))
        reject("minimize", loss, {}, "the loss depends on no parameter '", pattern, "' ", purpose);
    }
  };
  require_matches(options.frozen, "to freeze");
  require_matches(options.only, "to train");
  for (const ParameterGroup& group : options.groups) {
    if (group.match.empty()) reject("minimize", loss, {}, "a group has no pattern to match");
    require_matches(group.match, "to put in a group");
  }
  const std::size_t frozen = std::erase_if(parameters, [&](Value p) {
    return is_matched(p, options.frozen) || !(options.only.empty() || is_matched(p, options.only));
  });
  if (parameters.empty())
    reject("minimize", loss, {}, "the loss depends on no parameter", frozen > 0 ? " that is not frozen" : "");
  return parameters;
}

/// The first group that matches the parameter and gives that setting.
[[nodiscard]] inline std::optional<std::size_t> group_giving(std::optional<double> ParameterGroup::* setting,
                                                             Value parameter,
                                                             const std::vector<ParameterGroup>& groups) {
  for (std::size_t i = 0; i < groups.size(); ++i) {
    if (groups[i].*setting && is_matched(parameter, groups[i].match)) return i;
  }
  return std::nullopt;
}

}  // namespace tsched::detail
