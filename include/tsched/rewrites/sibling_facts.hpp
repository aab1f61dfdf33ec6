#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "tsched/graph/evaluate.hpp"
#include "tsched/ops/api/norm/batch_norm.hpp"
#include "tsched/ops/api/norm/group_norm.hpp"
#include "tsched/ops/api/softmax.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/reduce.hpp"

namespace tsched::detail {

/// What `merge_siblings` asks about a graph's values.
class SiblingFacts {
 public:
  explicit SiblingFacts(const GraphData& data) : data_(&data), facts_(data.entries.size()) {
    for (std::size_t i = 0; i < data.nodes.size(); ++i) note(i);
    follow_gradients();
  }

  [[nodiscard]] const std::vector<std::size_t>& readers(ValueId id) const { return facts_[id].readers; }

  /// The first value that is the same formulas of the same tensor.
  [[nodiscard]] ValueId first_equal(ValueId id) const { return facts_[id].first_equal; }

  /// Whether it is a short formula of state, and so can be computed at any point of the graph.
  [[nodiscard]] bool is_weight(ValueId id) const { return facts_[id].steps_from_state <= most_steps; }

  /// Whether reading a weight costs no copy so far, or one that is meant to be short-lived.
  [[nodiscard]] bool is_held(ValueId weight) const {
    const Node& node = data_->producer(data_->base_of(weight));
    return node.is_source() || recomputes(node.origin.policy);
  }

  /// A bit for each loss whose gradient flows from a product's result into this operand.
  [[nodiscard]] std::uint64_t gradients(ValueId result, ValueId operand) const {
    return facts_[result].reaches & facts_[operand].varies;
  }

  /// How many library ops read x, or nothing if one would need a copy were x some columns of a wider matrix.
  [[nodiscard]] std::optional<int> library_readers(ValueId x) const {
    const std::int64_t columns = data_->type(x).sizes().back();
    int count = 0;
    for (std::vector<ValueId> pending{x}; !pending.empty();) {
      const ValueId view = pending.back();
      pending.pop_back();
      for (const std::size_t reader : readers(view)) {
        const Node& node = data_->nodes[reader];
        if (node.op.is_view()) pending.push_back(node.results[0]);
        if (becomes_formulas(node.op)) continue;
        const std::optional<Layout> now = viewed(*data_, view).layout;
        if (!now || !node.op.accepts(*now)) continue;  // It is copied as it is.
        const std::optional<Layout> then = widened(*now, columns);
        if (!then || !node.op.accepts(*then)) return std::nullopt;
        ++count;
      }
    }
    return count;
  }

 private:
  static constexpr int most_steps = 16;

  struct Facts {
    std::vector<std::size_t> readers{};
    ValueId first_equal = 0;
    int steps_from_state = most_steps + 1;
    /// The losses that depend on it, and those with a target that it depends on.
    std::uint64_t reaches = 0;
    std::uint64_t varies = 0;
  };

  [[nodiscard]] static bool becomes_formulas(const Op& op) {
    return op.is_fusible() || op.as<op::BatchNorm>() || op.as<op::FrozenBatchNorm>() || op.as<op::GroupNorm>() ||
           op.as<op::Softmax>() || op.as<op::LogSoftmax>() || op.as<Mean>();
  }

  /// The same view of rows that lie twice as far apart, if it is still affine.
  [[nodiscard]] static std::optional<Layout> widened(Layout layout, std::int64_t columns) {
    std::int64_t last_column = layout.offset % columns;
    for (std::size_t axis = 0; axis < layout.sizes.size(); ++axis) {
      last_column += (layout.sizes[axis] - 1) * (layout.strides[axis] % columns);
      layout.strides[axis] += layout.strides[axis] / columns * columns;
    }
    return last_column < columns ? std::optional(layout) : std::nullopt;
  }

  void note(std::size_t index) {
    const Node& node = data_->nodes[index];
    for (const ValueId input : node.inputs) facts_[input].readers.push_back(index);
    for (const ValueId result : node.results) facts_[result].first_equal = result;
    if (node.op.as<ReadState>() == nullptr && !node.op.has_formula() && node.op.as<StopGradient>() == nullptr) return;
    Facts& own = facts_[node.results[0]];
    own.steps_from_state = 0;
    for (const ValueId input : node.inputs)
      own.steps_from_state = std::max(own.steps_from_state, facts_[input].steps_from_state + 1);
    if (!node.op.has_formula() || node.inputs.size() != 1 || node.origin.policy != Policy::automatic) return;
    constexpr std::size_t most_tries = 16;
    std::vector<ValueId>& known = derived_[first_equal(node.inputs[0])];
    const auto twin = std::ranges::find_if(known, [&](ValueId other) {
      return data_->producer(other).op.same_as(node.op) && data_->type(other) == data_->type(node.results[0]);
    });
    if (twin != known.end()) {
      own.first_equal = *twin;
    } else if (known.size() < most_tries) {
      known.push_back(node.results[0]);
    }
  }

  /// Losses beyond the 64th share bits, which at worst merges products that then compute a gradient of zeros.
  void follow_gradients() {
    std::map<ValueId, std::uint64_t> bits;
    for (const Node& node : data_->nodes) {
      if (node.op.as<Gradient>() == nullptr) continue;
      const std::uint64_t bit = bits.try_emplace(node.inputs[0], std::uint64_t{1} << (bits.size() % 64)).first->second;
      facts_[node.inputs[0]].reaches |= bit;
      facts_[node.inputs[1]].varies |= bit;
    }
    const auto carry = [&](const Node& node, const auto& from, const auto& to, std::uint64_t Facts::* mask) {
      std::uint64_t all = 0;
      for (const ValueId id : from) all |= is_real(data_->type(id).dtype) ? facts_[id].*mask : 0;
      for (const ValueId id : to) facts_[id].*mask |= node.op.as<StopGradient>() == nullptr ? all : 0;
    };
    for (const Node& node : data_->nodes) carry(node, node.inputs, node.results, &Facts::varies);
    for (std::size_t i = data_->nodes.size(); i-- > 0;)
      carry(data_->nodes[i], data_->nodes[i].results, data_->nodes[i].inputs, &Facts::reaches);
  }

  const GraphData* data_;
  std::vector<Facts> facts_;
  /// The distinct formulas of each value alone.
  std::map<ValueId, std::vector<ValueId>> derived_;
};

}  // namespace tsched::detail
