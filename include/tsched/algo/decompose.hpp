#pragma once

#include <concepts>
#include <cstddef>
#include <optional>
#include <utility>

#include "tsched/algo/dag.hpp"
#include "tsched/core/error.hpp"

namespace tsched::algo {

/// Makes a new graph from an old one, whose nodes it is shown in order.
template <class B, class G>
concept Rebuilder = Dag<G> && std::constructible_from<B, const G&> && requires(B builder, std::size_t node) {
  builder.keep(node);
  { G(std::move(builder).finish()) };
};

/// Rewrites until no rule applies. `rule(dag, node, builder)` either gives the builder a replacement for the node and
/// returns true, or returns false. Rules that feed each other without end are an error.
template <class Builder, Dag G, std::predicate<const G&, std::size_t, Builder&> Rule>
  requires Rebuilder<Builder, G>
[[nodiscard]] G decompose(G dag, Rule rule) {
  constexpr int most_rounds = 64;
  const std::size_t most_nodes = 256 * (dag.size() + 1024);
  for (int round = 1;; ++round) {
    Builder builder(std::as_const(dag));
    std::optional<std::size_t> replaced;
    for (std::size_t node = 0; node < dag.size(); ++node) {
      if (rule(std::as_const(dag), node, builder)) {
        replaced = node;
      } else {
        builder.keep(node);
      }
    }
    if (!replaced) return dag;
    if (round == most_rounds || dag.size() > most_nodes) {
      if constexpr (requires { dag.name(*replaced); })
        detail::fail("the rules for ", dag.name(*replaced), " never end");
      detail::fail("the rules for node ", *replaced, " never end");
    }
    dag = G(std::move(builder).finish());
  }
}

}  // namespace tsched::algo
