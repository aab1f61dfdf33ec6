#pragma once

#include <set>
#include <string>
#include <utility>

#include "tsched/autodiff/partition.hpp"
#include "tsched/report/describe_saved.hpp"

namespace tsched::detail {

/// The rematerialized values that backward's own ops read. Intermediates of the rematerialization are left out.
[[nodiscard]] inline std::set<ValueId> unsaved_values(const GraphData& data) {
  std::set<ValueId> values;
  for (const Node& node : data.nodes) {
    if (node.origin.unsaved || node.op.is_view()) continue;
    for (const ValueId input : node.inputs) {
      const ValueId base = data.base_of(input);
      if (data.producer(base).origin.unsaved && !data.producer(base).inputs.empty()) values.insert(base);
    }
  }
  return values;
}

TSCHED_API void describe_saved(const Graph& partitioned, bool by_min_cut, Report& report) {
  const GraphData& data = data_of(partitioned);
  const std::vector<const char*> reasons = reasons_to_save(data);
  const auto entry = [&](ValueId id, std::string reason) -> Report::Saved {
    const Node& node = data.producer(id);
    const auto* input = node.op.as<ReadInput>();
    return {input != nullptr ? input->key : std::string(node.origin.op), data.type(id), node.origin.site,
            std::move(reason)};
  };
  const char* const chosen = "the partitioner chose so";
  for (const ValueId id : saved_values(data)) {
    const Origin& origin = data.producer(id).origin;
    report.saved.push_back(entry(id, data.producer(id).is_source() ? "it is an input"
                                     : saves(origin.policy)        ? cat("it is tagged ", origin.policy)
                                     : by_min_cut                  ? reasons[id]
                                                                   : chosen));
  }
  for (const ValueId id : unsaved_values(data)) {
    const Origin& origin = data.producer(id).origin;
    report.unsaved.push_back(entry(id, recomputes(origin.policy) ? cat("it is tagged ", origin.policy)
                                       : origin.region != 0      ? "it is inside a checkpoint"
                                       : by_min_cut              ? "saving it would not move fewer bytes"
                                                                 : chosen));
  }
}

}  // namespace tsched::detail
