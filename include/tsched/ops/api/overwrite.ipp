#pragma once

#include <map>
#include <utility>

#include "tsched/ops/api/overwrite.hpp"
#include "tsched/ops/layout.hpp"

namespace tsched {

TSCHED_API void detail::check_writable(std::string_view op, Value x, Site site) {
  const GraphData& data = data_of(x.graph());
  const Node* node = &data.producer(x.id());
  for (; node->op.is_view(); node = &data.producer(node->inputs[0])) {
    if (!node->op.can_write_back()) reject(op, x, site, "cannot write through a ", node->op.name());
  }
  // These look like views, and a write to their copy would be lost.
  if (node->origin.op == "dynamic_slice" || node->origin.op == "flip")
    reject(op, x, site, "cannot write through a ", node->origin.op, ", which is a copy; use dynamic_update_slice");
  const auto* state = node->op.as<ReadState>();
  if (state != nullptr &&
      (state->role == Role::parameter || data.named.contains(cat(WriteState::name, " '", state->key, "'")))) {
    reject(op, x, site, "'", state->key, "' is a parameter, or has been assigned to");
  }
}

TSCHED_API void overwrite(Value x, Value next, Site site) {
  detail::GraphData& data = detail::data_of(x.graph());
  if (&next.graph() != &x.graph()) detail::reject("overwrite", x, site, "the tensors belong to different graphs");
  if (x.type() != next.type()) detail::reject("overwrite", x, site, x.type(), " cannot take a value of ", next.type());
  detail::check_writable("overwrite", x, site);
  const detail::ValueId base = data.base_of(x.id());

  const detail::Inheriting inheriting(
      data, data.inherited.value_or(detail::Origin{.site = site, .op = "overwrite", .region = data.open_region}));
  Value whole = data.latest(next.id());
  for (detail::ValueId view = x.id(); view != base; view = data.producer(view).inputs[0]) {
    const detail::Op op = data.producer(view).op;
    const Value before = data.latest(data.producer(view).inputs[0]);
    // Both operands are up to date already, and must not be looked up again.
    const std::map<detail::ValueId, detail::ValueId> versions = std::exchange(data.overwritten, {});
    whole = op.write_back(before, whole);
    data.overwritten = versions;
  }
  data.overwritten[base] = whole.id();
}

}  // namespace tsched
