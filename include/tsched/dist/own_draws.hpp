#pragma once

#include <memory>
#include <optional>

#include "tsched/graph/control.hpp"
#include "tsched/ops/attention.hpp"
#include "tsched/passes/transform.hpp"

namespace tsched::detail::dist {

/// Each rank's random numbers follow the last one's, in loops and branches too. cuDNN numbers its draws in a way of its
/// own, so each rank starts it at a distant place in its stream.
[[nodiscard]] inline Graph own_draws(const Graph& source, int rank) {
  return transform(source, [&](const NodeView& node, Call call) -> std::optional<Values> {
    if (node.op.as<Uniform>() != nullptr) return with_op(node, Uniform{rank}).repeat(call);
    if (const auto* attention = node.op.as<op::Attention>(); attention != nullptr && attention->form.dropout > 0) {
      op::Attention own = *attention;
      own.form.rank = rank;
      call.inputs.back() = full_like(call.inputs.back(), rank * 0x1p44, node.site);
      return with_op(node, own).repeat(call);
    }
    if (node.op.as<Control>() == nullptr) return std::nullopt;
    Control own = *node.op.as<Control>();
    for (Body& body : own.bodies) body = std::make_shared<const Graph>(own_draws(*body, rank));
    return with_op(node, own).repeat(call);
  });
}

}  // namespace tsched::detail::dist
