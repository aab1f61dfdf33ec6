#pragma once

#include <set>
#include <utility>

#include "tsched/graph/rebuild.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/passes/simplify.hpp"
#include "tsched/passes/slice_products.hpp"
#include "tsched/rewrites/attention.hpp"
#include "tsched/rewrites/attention_mask.hpp"
#include "tsched/rewrites/conv.hpp"
#include "tsched/rewrites/dense_block.hpp"
#include "tsched/rewrites/fold_batch_norm.hpp"
#include "tsched/rewrites/norm.hpp"
#include "tsched/rewrites/pool.hpp"
#include "tsched/rewrites/rewrite.hpp"
#include "tsched/rewrites/siblings.hpp"
#include "tsched/rewrites/written_attention.hpp"

namespace tsched::detail {

/// Hides from the rules each value by which a gradient is asked for. A rule that matched across it would leave it
/// unread, and its gradient zero.
[[nodiscard]] inline Graph shield_gradient_targets(Graph graph) {
  const GraphData& data = data_of(graph);
  std::set<ValueId> targets;
  for (const Node& node : data.nodes) {
    if (node.op.as<Gradient>() != nullptr && !data.producer(node.inputs[1]).is_source()) targets.insert(node.inputs[1]);
  }
  if (targets.empty()) return graph;
  Rebuild rebuild(graph);
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    Origin origin = data.nodes[i].origin;
    Values results = rebuild.copy(i, rebuild.inputs(i), origin);
    origin.policy = Policy::automatic;
    const Inheriting inheriting(rebuild.to(), origin);
    for (std::size_t k = 0; k < results.size(); ++k) {
      if (targets.contains(data.nodes[i].results[k])) results[k] = map(Watched{}, results[k]);
    }
    rebuild.map(i, results);
  }
  return std::move(rebuild).finish();
}

TSCHED_API Graph rewrite(Graph graph, const Rules& rules, Matches& matches, bool fuses) {
  const auto expands = [](const Op& op, const Call&) { return !op.is_differentiable() && !op.has_launch(); };
  graph = apply_rules(shield_gradient_targets(std::move(graph)), rules, expands, matches);
  if (!fuses) return graph;
  // Rules on the whole graph count a value's readers, and the rules above leave what they replace behind.
  graph = remove_dead_nodes(std::move(graph));
  if (!apply_graph_rules(graph, rules, matches)) return graph;
  return apply_rules(remove_dead_nodes(std::move(graph)), rules, expands, matches);
}

}  // namespace tsched::detail

namespace tsched {

TSCHED_API Rules standard_rewrites() {
  Rules rules;
  rules.add<op::Conv2d>("pad channels", &detail::pad_channels);
  rules.add<op::Conv2d>("pad outputs", &detail::pad_outputs);
  rules.add<op::Conv2d>("pad groups", &detail::pad_groups);
  rules.add<op::Conv2d>("space to depth", &detail::unstride_convolution);
  rules.add<op::Conv2d>("pack pixels", &detail::pack_pixels);
  rules.add<op::Conv2d>("repeat channels", &detail::repeat_channels);
  rules.add<op::Conv2d>("subsample", &detail::subsample_first);
  rules.add<op::ConvTranspose2d>("depth to space", &detail::depth_to_space);
  rules.add<op::BatchNorm>("statistics from input", &detail::statistics_from_input);
  rules.add<op::FrozenBatchNorm>("fold batch norm", &detail::fold_batch_norm);
  rules.add<detail::Multiply>("norm from product", &detail::norm_from_product);
  rules.add<detail::Divide>("norm from quotient", &detail::norm_from_quotient);
  rules.add<detail::Multiply>("norm with weight", &detail::norm_with_weight);
  rules.add<detail::Add>("norm with bias", &detail::norm_with_bias);
  rules.add<op::Attention>("pack attention", &detail::pack_attention);
  rules.add<op::Attention>("pad heads", &detail::pad_heads);
  rules.add<op::Attention>("simplify mask", &detail::simplify_mask);
  rules.add<op::Attention>("finite mask", &detail::hide_finite_mask);
  rules.add<op::Attention>("group heads", &detail::group_heads);
  rules.add<detail::Multiply>("pool first", &detail::pool_first);
  detail::add_graph_rule(rules, "attention from softmax", &detail::attention_from_softmax);
  detail::add_graph_rule(rules, "dense block", &detail::share_statistics);
  detail::add_graph_rule(rules, "slice first", &detail::slice_first);
  detail::add_graph_rule(rules, "merge siblings", &detail::merge_siblings);
  return rules;
}

}  // namespace tsched
