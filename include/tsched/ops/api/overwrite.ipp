#pragma once

#include <map>
#include <utility>

#include "tsched/ops/api/overwrite.hpp"
#include "tsched/ops/layout.hpp"

namespace tsched {

TSCHED_API void overwrite(Value x, Value next, Site site) {
  detail::GraphData& data = detail::data_of(x.graph());
  if (&next.graph() != &x.graph()) detail::reject("overwrite", x, site, "the tensors belong to different graphs");
  if (x.type() != next.type()) detail::reject("overwrite", x, site, x.type(), " cannot take a value of ", next.type());
  const detail::ValueId base = data.base_of(x.id());
  if (const auto* state = data.producer(base).op.as<detail::ReadState>()) {
    if (state->role == detail::Role::parameter ||
        data.named.contains(detail::cat(detail::WriteState::name, " '", state->key, "'"))) {
      detail::reject("overwrite", x, site, "'", state->key, "' is a parameter, or has been assigned to");
    }
  }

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
    if (!whole) detail::reject("overwrite", x, site, "cannot write through a ", op.name());
  }
  data.overwritten[base] = whole.id();
}

}  // namespace tsched
