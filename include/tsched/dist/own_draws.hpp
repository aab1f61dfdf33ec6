#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "tsched/dist/reading.hpp"
#include "tsched/graph/control.hpp"
#include "tsched/ops/attention.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/ranks.hpp"

namespace tsched::detail::dist {

/// Finds the random numbers that meet a parameter or its update element by element. They belong to no rows of the
/// batch, and if the ranks drew their own for an update, their copies of the parameter would drift apart.
class WeightDraws {
 public:
  /// `weight_inputs` names those of a body's inputs that are weights.
  WeightDraws(const Graph& graph, const std::set<std::size_t>& weight_inputs) {
    for (const NodeView& node : nodes(graph)) {
      if (node.op.as<Uniform>() != nullptr) {
        draw_under_[node.results[0].id()] = node.results[0];
      } else if (const auto* state = node.op.as<ReadState>()) {
        if (state->role == Role::parameter || state->is_slot()) weights_.add(node.results);
      } else if (const auto* input = node.op.as<ReadInput>()) {
        (weight_inputs.contains(input->position) ? weights_ : rows_).add(node.results);
      } else if (node.op.as<Gradient>() != nullptr) {
        if (node.inputs[0].id() != node.inputs[1].id())
          (weights_.has(node.inputs[1]) ? weights_ : rows_).add(node.results);
      } else if (rows_.has_any(node.inputs)) {
        rows_.add(node.results);
      } else if (keeps_elements(node)) {
        follow(node);
      }
    }
  }

  [[nodiscard]] bool has(Value draw) const { return shared_.has(draw); }

  /// A carry may start as a weight and go on as anything.
  [[nodiscard]] std::set<std::size_t> weight_inputs(const NodeView& node, const Control& control) const {
    std::set<std::size_t> positions;
    for (std::size_t i = control.carries; i < node.inputs.size(); ++i) {
      if (weights_.has(node.inputs[i])) positions.insert(i);
    }
    return positions;
  }

 private:
  [[nodiscard]] static bool keeps_elements(const NodeView& node) {
    return node.op.is_pointwise() || node.op.as<Accumulated>() != nullptr ||
           (node.op.is_view() && node.op.name() != "broadcast");
  }

  void follow(const NodeView& node) {
    const bool is_weight = weights_.has_any(node.inputs);
    if (is_weight) weights_.add(node.results);
    for (const Value& x : node.inputs) {
      const auto draw = draw_under_.find(x.id());
      if (draw == draw_under_.end()) continue;
      draw_under_[node.results[0].id()] = draw->second;
      if (is_weight) shared_.add(draw->second);
    }
  }

  ValueSet weights_;
  /// What follows from the rank's own inputs.
  ValueSet rows_;
  std::map<std::uint32_t, Value> draw_under_;
  ValueSet shared_;
};

/// Gives each rank its own range of each random stream, in loops and branches too. cuDNN numbers its draws in a way of
/// its own, so each rank starts it at a distant place in its stream.
[[nodiscard]] inline Graph own_draws(const Graph& source, int rank, const std::set<std::size_t>& weight_inputs = {}) {
  const WeightDraws shared(source, weight_inputs);
  return transform(source, [&](const NodeView& node, Call call) -> std::optional<Values> {
    if (node.op.as<Uniform>() != nullptr && !shared.has(node.results[0]))
      return with_op(node, Uniform{rank}).repeat(call);
    if (const auto* attention = node.op.as<op::Attention>(); attention != nullptr && attention->form.dropout > 0) {
      op::Attention own = *attention;
      own.form.rank = rank;
      call.inputs.back() = full<std::int64_t, Shape<>>(call.graph, AttentionForm::stream_start(rank));
      return with_op(node, own).repeat(call);
    }
    if (node.op.as<Control>() == nullptr) return std::nullopt;
    Control own = *node.op.as<Control>();
    for (Body& body : own.bodies)
      body = std::make_shared<const Graph>(own_draws(*body, rank, shared.weight_inputs(node, own)));
    return with_op(node, own).repeat(call);
  });
}

}  // namespace tsched::detail::dist
