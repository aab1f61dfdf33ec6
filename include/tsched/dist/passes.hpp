#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "tsched/core/distribution.hpp"
#include "tsched/core/linkage.hpp"
#include "tsched/extend/pass.hpp"
#include "tsched/graph/boundary.hpp"

namespace tsched::detail::dist {

/// What the search for a plan may vary.
struct Choices {
  /// Whether a state of so many bytes goes to the host.
  std::function<bool(const ReadState&, std::int64_t)> on_host{};
  /// The fraction of the saved activations' bytes that goes to the host.
  double offloaded_share = 0;
  /// The room for parameters that stay gathered from forward to backward.
  std::int64_t spare_bytes = 0;
  /// `sums_in` the whole step, since a graph without its update no longer marks them.
  std::set<std::string> sums{};
};

/// The passes that shard and offload. They follow the user's.
[[nodiscard]] TSCHED_API std::vector<Pass> passes(const Sharding& sharding, Link host_link, const Choices& choices);

}  // namespace tsched::detail::dist
