#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tsched/extend/transform.hpp"
#include "tsched/graph/rebuild.hpp"
#include "tsched/ops/api/layout.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/runtime/adopted.hpp"
#include "tsched/state/adoption.hpp"

namespace tsched::detail {

TSCHED_API std::optional<Graph> with_adopted_layouts(const Graph& graph, const StateStore& store) {
  struct Reordering {
    Axes file_axes;
    /// The transpose from the memory's order to the declared one.
    Axes to_declared{};
    Value held{};
  };
  std::map<std::string, Reordering> changes;
  for (const auto& [key, node] : state_declarations(data_of(graph))) {
    const auto adopted = store.adopted.find(key);
    if (adopted == store.adopted.end()) continue;
    const StateEntry declared = entry_for(data_of(graph), *node);
    check_suits(key, adopted->second, declared);
    if (lies_as(adopted->second, declared.file_axes)) continue;
    Reordering& change = changes[key] = {file_axes_of(adopted->second.strides)};
    change.to_declared = change.file_axes;
    for (std::size_t i = 0; i < declared.file_axes.size(); ++i)
      change.to_declared[declared.file_axes[i]] = change.file_axes[i];
  }
  if (changes.empty()) return std::nullopt;

  const Graph source = functionalize(graph);
  return transform(source, [&](const NodeView& node, const Call& call) -> std::optional<Values> {
    const bool is_gradient = node.op.as<Gradient>() != nullptr;
    const Op& subject = is_gradient ? producer_of(node.inputs[1]).op : op_of(node.op);
    const auto found = changes.find(key_of(subject));
    if (found == changes.end() || (subject.as<ReadState>() == nullptr && subject.as<WriteState>() == nullptr))
      return std::nullopt;
    auto& [file_axes, to_declared, held] = found->second;
    // The ranks average only a gradient that is taken by the parameter itself.
    if (is_gradient) return Values{transpose(gradient(call.inputs[0], held, node.site), to_declared, node.site)};
    if (node.op.as<WriteState>() != nullptr)
      return node.repeat(call.graph, {transpose(call.inputs[0], inverse(to_declared), node.site)});
    ReadState read = *node.op.as<ReadState>();
    read.options.file_axes = file_axes;
    TensorType type = call.results[0];
    for (std::size_t i = 0; i < to_declared.size(); ++i) type.shape[to_declared[i]] = call.results[0].shape[i];
    held = with_op(node, read).repeat({call.graph, {}, {type}})[0];
    return Values{transpose(held, to_declared, node.site)};
  });
}

TSCHED_API void check_adopted_apart(const Plan& plan, const StateStore& store) {
  std::vector<bool> is_changed(plan.tasks.buffers.size());
  for (const algo::Task& task : plan.tasks.tasks) {
    for (const std::size_t buffer : changed_by(task)) is_changed[buffer] = true;
  }
  std::map<std::pair<std::uintptr_t, std::string>, bool> by_address;
  for (const External& external : plan.externals) {
    if (external.kind != External::Kind::state || !store.adopted.contains(external.key)) continue;
    const auto address = reinterpret_cast<std::uintptr_t>(store.at(external.key).address);
    by_address[{address, external.key}] |= is_changed[external.buffer];
  }
  // The end and the name of the tensor that reaches furthest so far: of all, and of those that change.
  std::pair<std::uintptr_t, std::string> any;
  std::pair<std::uintptr_t, std::string> changed;
  for (const auto& [tensor, changes] : by_address) {
    const auto& [start, key] = tensor;
    if (const auto& [end, other] = changes ? any : changed; start < end)
      fail("the adopted tensors '", other, "' and '", key, "' share memory, which the program writes");
    const std::pair reach{start + static_cast<std::uintptr_t>(store.at(key).type.bytes()), key};
    any = std::max(any, reach);
    if (changes) changed = std::max(changed, reach);
  }
}

}  // namespace tsched::detail
