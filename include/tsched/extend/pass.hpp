#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "tsched/extend/transform.hpp"

namespace tsched {

/// A user's function from a graph to one with the same inputs, outputs and state.
struct Pass {
  /// In the order in which they are made.
  enum class On : std::uint8_t {
    source,    ///< as written, with sizes bound, before autodiff
    joint,     ///< forward, backward and update, decomposed
    forward,   ///< after partitioning; it ends with `op::Save` nodes
    backward,  ///< with the update; it starts with `op::Restore` nodes
  };

  std::string name{};
  On on = On::source;
  std::function<Graph(const Graph&)> run{};
  /// Passes that must run before it, and passes that must not run at all.
  std::vector<std::string> needs{};
  std::vector<std::string> excludes{};
  /// Its graph's nodes come with their times, which costs a compilation's tuning.
  bool measures = false;
};

namespace detail {

/// Refuses a list whose contracts do not hold, with every reason.
TSCHED_API void check_contracts(const std::vector<Pass>& passes);

/// A graph's inputs, outputs, state and side effects. Values saved for backward are left out.
[[nodiscard]] TSCHED_API std::multiset<std::string> interface_of(const Graph& graph);

/// A pass may add state, side effects and checks, but may lose or change nothing that the graph had.
[[nodiscard]] TSCHED_API Graph run_pass(const Pass& pass, const Graph& graph);

}  // namespace detail

}  // namespace tsched
