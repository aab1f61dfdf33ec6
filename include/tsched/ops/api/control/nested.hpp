#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>

#include "tsched/graph/api.hpp"

namespace tsched::detail {

using FlatBody = std::function<Values(const Values&)>;

[[nodiscard]] TSCHED_API Extent scan_length(const Values& sliced, Site site);

[[nodiscard]] TSCHED_API Values add_while(const Values& carries, const std::function<Value(const Values&)>& test,
                                          const FlatBody& step, std::optional<std::int64_t> most, Site site);

/// A variable that one side assigns to keeps its value on the other.
[[nodiscard]] TSCHED_API Values add_branch(Value flag, const std::array<std::function<Values()>, 2>& sides, Site site);

}  // namespace tsched::detail
