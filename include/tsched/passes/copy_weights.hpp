#pragma once

#include <functional>
#include <optional>
#include <string>

#include "tsched/graph/api.hpp"

namespace tsched::detail {

/// Keeps from run to run each cast of a trained parameter that a library reads, alone, padded or concatenated with
/// others. The graph then reads it as state of `Role::copy`, and assigns it the cast of the parameter's new value.
/// If there is any, `refresh` becomes a graph that makes each from the parameters, as the output of its key.
[[nodiscard]] TSCHED_API Graph copy_weights(Graph graph, const std::function<bool(const std::string&)>& may_copy,
                                            std::optional<Graph>& refresh);

}  // namespace tsched::detail
