#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "tsched/autodiff/differentiate.hpp"
#include "tsched/graph/rebuild.hpp"
#include "tsched/ops/arithmetic.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/layout.hpp"

namespace tsched::detail {

/// Reverse-mode differentiation of one loss. It adds nodes to the loss's own graph.
class Backpropagation {
 public:
  Backpropagation(Value loss, const Values& targets, const NestedGradient& nested)
      : data_(&data_of(loss.graph())), nested_(&nested) {
    const std::size_t last = data_->entries[loss.id()].node;
    std::size_t first = last;
    for (const Value& target : targets) {
      grads_.try_emplace(target.id());
      first = std::min(first, data_->entries[target.id()].node);
    }
    const std::vector<std::size_t> nodes = ancestors(first, last);
    for (std::size_t i = nodes.size(); i-- > 0;) {
      const Node& node = data_->nodes[nodes[i]];
      if (std::ranges::none_of(node.inputs, [&](ValueId input) { return grads_.contains(input); })) continue;
      for (const ValueId result : node.results) {
        if (is_real(data_->type(result).dtype)) grads_.try_emplace(result);
      }
    }
    {
      const Inheriting inheriting(
          *data_, {.site = data_->nodes[last].origin.site, .op = Gradient::name, .phase = Phase::backward});
      grads_[loss.id()] = emit(loss.graph(), Seed{}, loss.type());
    }
    for (const std::size_t i : nodes) step_back(Node(data_->nodes[i]));
  }

  /// Empty if the loss does not depend on x.
  [[nodiscard]] Value operator[](Value x) const { return grads_.contains(x.id()) ? grads_.at(x.id()) : Value{}; }

 private:
  /// The nodes from `last` down to `first` that `last` depends on. Where a graph has many losses, they are few of all.
  [[nodiscard]] std::vector<std::size_t> ancestors(std::size_t first, std::size_t last) const {
    std::vector<std::size_t> found;
    for (std::set<std::size_t, std::greater<>> pending{last}; !pending.empty(); pending.erase(pending.begin())) {
      for (const ValueId input : data_->nodes[found.emplace_back(*pending.begin())].inputs) {
        if (data_->entries[input].node >= first) pending.insert(data_->entries[input].node);
      }
    }
    return found;
  }

  void step_back(const Node& node) {
    Backward backward{data_->values(node.inputs), data_->values(node.results), {}, {}};
    for (const ValueId result : node.results) backward.grads.push_back((*this)[data_->value(result)]);
    for (const ValueId input : node.inputs) backward.wanted.push_back(grads_.contains(input));
    const bool has_grad =
        std::ranges::any_of(backward.grads, [](const Value& grad) { return static_cast<bool>(grad); });
    if (!has_grad || std::ranges::find(backward.wanted, true) == backward.wanted.end()) return;
    if (!node.op.is_differentiable()) {
      fail(node.origin, ": '", node.op.name(), "' has no gradient, and the loss depends on it");
    }

    Origin origin = node.origin;
    origin.phase = Phase::backward;
    if (saves(origin.policy)) origin.policy = Policy::automatic;
    const Inheriting inheriting(*data_, origin);
    if (const auto* joined = node.op.as<Concat>()) {
      if (const Value earlier = take_part_gradients(node, joined->axis))
        backward.grads[0] = earlier + backward.grads[0];
    }
    const auto* control = node.op.as<Control>();
    const Values grads = on_behalf_of(origin, [&] {
      return control != nullptr && *nested_ ? (*nested_)(*control, backward) : node.op.gradient(backward);
    });
    if (grads.size() != node.inputs.size()) {
      fail(origin, ": its gradient gives ", grads.size(), " values for ", node.inputs.size(), " inputs");
    }
    for (std::size_t i = 0; i < grads.size(); ++i) {
      if (!backward.wanted[i] || !grads[i]) continue;
      if (grads[i].type() != backward.input(i).type()) {
        fail(origin, ": its gradient for input ", i, " is ", grads[i].type(), ", not ", backward.input(i).type());
      }
      Value& total = grads_[node.inputs[i]];
      total = total ? total + grads[i] : grads[i];
    }
  }

  /// If the gradients that a concatenation's parts have so far are neighbouring slices of one tensor, clears them and
  /// returns one slice for all.
  /// Dense connections then cost one sum for each layer, and not one for each pair of layers.
  Value take_part_gradients(const Node& node, int axis) {
    std::optional<std::pair<ValueId, std::int64_t>> place;
    std::int64_t length = 0;
    for (const ValueId part : node.inputs) {
      const std::int64_t begin = std::exchange(length, length + data_->type(part).sizes()[axis]);
      if (!grads_.contains(part)) continue;
      const auto* piece = grads_[part] ? producer_of(grads_[part]).op.as<Slice>() : nullptr;
      if (piece == nullptr || piece->axis != axis) return {};
      const std::pair own(producer_of(grads_[part]).inputs[0], piece->begin - begin);
      if (std::exchange(place, own).value_or(own) != own) return {};
    }
    const auto [whole, begin] = *place;
    if (begin < 0 || begin + length > data_->type(whole).sizes()[axis]) return {};
    for (const ValueId part : node.inputs) {
      if (grads_.contains(part)) grads_[part] = {};
    }
    return slice(data_->value(whole), axis, begin, begin + length);
  }

  GraphData* data_;
  const NestedGradient* nested_;
  /// The values that change with a target, each with its gradient so far.
  std::unordered_map<ValueId, Value> grads_;
};

TSCHED_API Graph differentiate(const Graph& graph, const NestedGradient& nested) {
  const GraphData& data = data_of(graph);
  std::map<ValueId, std::vector<ValueId>> targets;
  for (const Node& node : data.nodes) {
    if (node.op.as<Gradient>() != nullptr) targets[node.inputs[0]].push_back(node.inputs[1]);
  }

  Rebuild rebuild(graph);
  std::map<ValueId, Backpropagation> done;
  std::vector<bool> follows_gradient(data.nodes.size());
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    const Node& node = data.nodes[i];
    Origin origin = node.origin;
    const bool is_placeholder = node.op.as<Gradient>() != nullptr;
    follows_gradient[i] = is_placeholder || std::ranges::any_of(node.inputs, [&](ValueId input) -> bool {
                            return follows_gradient[data.entries[input].node];
                          });
    if (follows_gradient[i]) origin.phase = Phase::update;
    if (!is_placeholder) {
      rebuild.map(i, rebuild.copy(i, rebuild.inputs(i), origin));
      continue;
    }
    Values known;
    if (!done.contains(node.inputs[0])) {
      for (const ValueId target : targets[node.inputs[0]]) {
        if (rebuild[target]) known.push_back(rebuild[target]);
      }
    }
    const Value x = rebuild[node.inputs[1]];
    const Value grad = done.try_emplace(node.inputs[0], rebuild[node.inputs[0]], known, nested).first->second[x];
    const Inheriting inheriting(rebuild.to(), origin);
    rebuild.map(i, {grad ? grad : full_like(x, 0)});
  }
  return std::move(rebuild).finish();
}

}  // namespace tsched::detail
