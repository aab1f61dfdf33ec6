#pragma once

#include "tsched/extend/transform.hpp"
#include "tsched/graph/rebuild.hpp"

namespace tsched {
namespace detail {

template <Operation... Keyed>
[[nodiscard]] std::string key_in(const Op& op) {
  std::string key;
  static_cast<void>(((op.as<Keyed>() != nullptr && (key = op.as<Keyed>()->key, true)) || ...));
  return key;
}

TSCHED_API std::string key_of(const Op& op) {
  return key_in<ReadInput, ReadState, WriteInput, WriteState, WriteOutput, op::Save, op::Restore>(op);
}

}  // namespace detail

TSCHED_API Values NodeView::repeat(const Call& call) const {
  detail::GraphData& data = detail::data_of(call.graph);
  const detail::Inheriting inheriting(data, *origin_);
  return detail::add_again(data, op.op_, call.inputs, call.results, site);
}

TSCHED_API Values NodeView::repeat(Graph& graph, const Values& operands) const {
  Call call{graph, operands, {}};
  for (const Value& result : results) call.results.push_back(result.type());
  return repeat(call);
}

TSCHED_API NodeView::NodeView(const detail::GraphData& data, const detail::Node& node)
    : op(node.op),
      inputs(data.values(node.inputs)),
      results(data.values(node.results)),
      site(node.origin.site),
      written_as(node.origin.op),
      key(detail::key_of(node.op)),
      backward(node.origin.phase != detail::Phase::forward),
      update(node.origin.phase == detail::Phase::update),
      microseconds(node.origin.microseconds < 0 ? std::nullopt : std::optional<double>(node.origin.microseconds)),
      origin_(std::make_shared<detail::Origin>(node.origin)) {}

TSCHED_API Graph empty_like(const Graph& graph) { return detail::Rebuild(graph).finish(); }

TSCHED_API std::vector<NodeView> nodes(const Graph& graph) {
  const detail::GraphData& data = detail::data_of(graph);
  std::vector<NodeView> views;
  for (const detail::Node& node : data.nodes) views.push_back(detail::Internal::make<NodeView>(data, node));
  return views;
}

TSCHED_API Graph transform(const Graph& graph,
                           const std::function<std::optional<Values>(const NodeView&, const Call&)>& replace) {
  const detail::GraphData& data = detail::data_of(graph);
  detail::Rebuild rebuild(graph);
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    const auto expand = [&](const detail::Op&, const Call& call) {
      return replace(detail::Internal::make<NodeView>(data, data.nodes[i]), call);
    };
    if (!detail::replace(data, i, rebuild, expand)) rebuild.keep(i);
  }
  return std::move(rebuild).finish();
}

TSCHED_API void save_for_backward(const std::string& key, Value x) {
  detail::data_of(x.graph()).add(op::Save{key}, {x}, {}, {});
}

TSCHED_API Value restore_from_forward(Graph& graph, const std::string& key, const TensorType& type) {
  return detail::emit(graph, op::Restore{key}, type);
}

}  // namespace tsched
