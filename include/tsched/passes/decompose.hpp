#pragma once

#include <array>
#include <string>
#include <string_view>

#include "tsched/core/linkage.hpp"
#include "tsched/extend/rules.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// The orders in which a convolution's (d)ata, (w)eight and (b)ias gradients may be computed.
inline constexpr std::array<std::string_view, 2> schemes{"dwb", "wbd"};

/// One compilation's table: the standard rules, overridden by the caller's.
[[nodiscard]] TSCHED_API Rules decomposition_table(const std::string& scheme, const Rules& extra);

/// Applies the table, and expands every op that has a decomposition unless the backend `keeps` it whole. Afterwards
/// there are only formulas, reductions, and ops that a backend has a kernel for.
[[nodiscard]] TSCHED_API Graph decompose(Graph graph, const Rules& table, const CallFilter& keeps, Matches& matches);

}  // namespace tsched::detail
