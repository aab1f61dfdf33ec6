#pragma once

#include <concepts>

#include "support/testing.hpp"
#include "tsched/compiler.hpp"

namespace testing {

/// Compiles for a host backend that the test has set up, and checks the invariants after every stage.
template <std::derived_from<ts::detail::Backend> Backend>
ts::Program compile_on(const Backend& backend, const ts::Graph& graph, ts::Options options = {}) {
  options.device = Device::host;
  return ts::detail::Internal::make<ts::Program>(ts::detail::build_on(
      ts::detail::copies_of(backend), graph, ts::detail::with_defaults(options), {.checks_invariants = true}));
}

}  // namespace testing
