#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string_view>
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
      : data_(&data_of(loss.graph())), nested_(&nested), varies_(data_->entries.size()), grads_(data_->entries.size()) {
    const std::size_t last = data_->entries[loss.id()].node;
    for (const Value& target : targets) varies_[target.id()] = true;
    for (std::size_t i = 0; i <= last; ++i) {
      const Node& node = data_->nodes[i];
      if (std::ranges::none_of(node.inputs, [&](ValueId input) -> bool { return varies_[input]; })) continue;
      for (const ValueId result : node.results) varies_[result] = is_real(data_->type(result).dtype);
    }
    {
      const Inheriting inheriting(
          *data_, {.site = data_->nodes[last].origin.site, .op = Gradient::name, .phase = Phase::backward});
      grads_[loss.id()] = emit(loss.graph(), Seed{}, loss.type());
    }
    for (std::size_t i = last + 1; i-- > 0;) step_back(Node(data_->nodes[i]));
  }

  /// Empty if the loss does not depend on x.
  [[nodiscard]] Value operator[](Value x) const { return x.id() < grads_.size() ? grads_[x.id()] : Value{}; }

 private:
  void step_back(const Node& node) {
    Backward backward{data_->values(node.inputs), data_->values(node.results), {}, {}};
    for (const ValueId result : node.results) backward.grads.push_back(grads_[result]);
    for (const ValueId input : node.inputs) backward.wanted.push_back(varies_[input]);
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
      if (!varies_[part]) continue;
      const auto* piece = grads_[part] ? producer_of(grads_[part]).op.as<Slice>() : nullptr;
      if (piece == nullptr || piece->axis != axis) return {};
      const std::pair own(producer_of(grads_[part]).inputs[0], piece->begin - begin);
      if (std::exchange(place, own).value_or(own) != own) return {};
    }
    const auto [whole, begin] = *place;
    if (begin < 0 || begin + length > data_->type(whole).sizes()[axis]) return {};
    for (const ValueId part : node.inputs) grads_[part] = {};
    return slice(data_->value(whole), axis, begin, begin + length);
  }

  GraphData* data_;
  const NestedGradient* nested_;
  /// Whether each value changes with a target.
  std::vector<bool> varies_;
  Values grads_;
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
