#pragma once

#include <memory>

#include "tsched/core/budget_error.hpp"
#include "tsched/runtime/function.hpp"
#include "tsched/runtime/options.hpp"
#include "tsched/runtime/program.hpp"

namespace tsched {
namespace detail {

[[nodiscard]] TSCHED_API std::shared_ptr<Runtime> build(const Graph& graph, const Options& options, bool split);

}  // namespace detail

/// Plans a graph and makes it ready to run. State that exists already is left as it is.
[[nodiscard]] inline Program compile(const Graph& graph, const Options& options = {}) {
  return detail::Internal::make<Program>(detail::build(graph, options, false));
}

/// Plans and verifies one rank's step with no GPU and no other rank, from peak rates and the links in the options. It
/// allocates no state.
[[nodiscard]] TSCHED_API Report simulate(const Graph& graph, Options options, int ranks = 1);

/// `compile` for a graph with an `outside_loss`, as a forward and a backward call.
[[nodiscard]] inline SplitProgram compile_split(const Graph& graph, const Options& options = {}) {
  return detail::Internal::make<SplitProgram>(detail::build(graph, options, true));
}

/// Plans a graph that has no parameters or variables, to run on the caller's memory alone. With an `outside_loss` it
/// has a backward call.
[[nodiscard]] TSCHED_API Function compile_function(const Graph& graph, const Options& options = {});

}  // namespace tsched
