#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/graph/rebuild.hpp"
#include "tsched/passes/axis_order.hpp"
#include "tsched/passes/choose_layouts.hpp"
#include "tsched/passes/simplify.hpp"

namespace tsched::detail {

class LayoutChooser {
 public:
  explicit LayoutChooser(const Graph& graph)
      : data_(&data_of(graph)),
        rebuild_(graph),
        is_fixed_(data_->nodes.size()),
        wanted_(data_->entries.size()),
        is_repeated_(data_->entries.size()),
        held_(data_->entries.size()) {}

  [[nodiscard]] Graph run() && {
    for (std::size_t i = data_->nodes.size(); i-- > 0;) note_wants(i);
    for (std::size_t i = 0; i < data_->nodes.size(); ++i) is_fixed_[i] ? keep(i) : relay(data_->nodes[i], i);
    return std::move(rebuild_).finish();
  }

 private:
  /// An old value in the new graph, with its transposes, reshapes and broadcasts still to be applied.
  struct Held {
    /// It has the elements in `order`, under any shape.
    Value elements{};
    /// The old value's, but 1 where that is broadcast.
    Sizes sizes{};
    Axes order{};
    /// Reading it in another order is slow. That is not so for a constant, a random draw or a broadcast.
    bool is_binding = false;
  };

  [[nodiscard]] Sizes sizes_of(ValueId id) const { return data_->type(id).sizes(); }
  [[nodiscard]] Axes as_written(ValueId id) const { return first_axes(data_->type(id).rank()); }

  [[nodiscard]] bool takes_any_order(const Node& node) const {
    if (node.results.size() != 1 || node.inputs.empty() || node.origin.has_users_gradient) return false;
    const TensorType& result = data_->type(node.results[0]);
    const auto is_empty = [&](ValueId id) { return data_->type(id).elements() == 0; };
    if (is_empty(node.results[0]) || std::ranges::any_of(node.inputs, is_empty)) return false;
    if (node.op.as<Transpose>() != nullptr || node.op.as<Reshape>() != nullptr || node.op.as<Broadcast>() != nullptr)
      return true;
    return std::ranges::all_of(node.inputs, [&](ValueId id) { return data_->type(id).rank() == result.rank(); }) &&
           in_order(node.op, as_written(node.results[0]));
  }

  /// Passes the order that a node's result is wanted in on to its inputs. The first reader has the last word.
  void note_wants(std::size_t index) {
    const Node& node = data_->nodes[index];
    // All readers must go through a gradient's target, and nothing else may.
    if (node.op.as<Gradient>() != nullptr) is_fixed_[data_->entries[node.inputs[1]].node] = true;
    if (!takes_any_order(node)) is_fixed_[index] = true;
    for (const ValueId input : node.inputs) {
      std::optional<Axes> order = is_fixed_[index] ? as_written(input) : wanted_of(node, input);
      if (!order) continue;
      wanted_[input] = std::move(order);
      is_repeated_[input] = !is_fixed_[index] && repeats(node, input);
    }
  }

  [[nodiscard]] bool repeats(const Node& node, ValueId input) const {
    const std::int64_t added = data_->type(node.results[0]).elements() - data_->type(input).elements();
    return (added > 0 && node.op.as<Broadcast>() != nullptr) || (added >= 0 && is_repeated_[node.results[0]]);
  }

  [[nodiscard]] static bool reduces(const Node& node) {
    return node.op.is_reduction() || node.op.as<Mean>() != nullptr;
  }

  [[nodiscard]] std::optional<Axes> wanted_of(const Node& node, ValueId input) const {
    const ValueId result = node.results[0];
    const std::optional<Axes>& order = wanted_[result];
    if (!order || reduces(node)) return std::nullopt;
    if (const auto* transposed = node.op.as<Transpose>()) return permuted(transposed->axes, *order);
    if (node.op.as<Reshape>() != nullptr) return reshaped_order(*order, sizes_of(result), sizes_of(input));
    const int added = data_->type(result).rank() - data_->type(input).rank();
    Axes own;
    for (const int axis : *order) {
      if (axis >= added) own.push_back(axis - added);
    }
    return own;
  }

  void keep(std::size_t index) {
    const Node& node = data_->nodes[index];
    rebuild_.keep(index);
    const auto is_number = [&](ValueId input) { return data_->type(input).rank() == 0; };
    const bool is_generated = node.op.has_formula() && std::ranges::all_of(node.inputs, is_number);
    for (const ValueId id : node.results) held_[id] = {rebuild_[id], sizes_of(id), as_written(id), !is_generated};
  }

  /// Also adds the result as it was written, which is dead unless a fixed node reads it.
  void relay(const Node& node, std::size_t index) {
    Origin untagged = node.origin;
    untagged.policy = Policy::automatic;
    const Inheriting inheriting(rebuild_.to(), untagged);
    const ValueId result = node.results[0];
    if (const auto* transposed = node.op.as<Transpose>()) {
      held_[result] = after_transpose(held_[node.inputs[0]], transposed->axes);
    } else if (node.op.as<Broadcast>() != nullptr) {
      held_[result] = after_broadcast(held_[node.inputs[0]], sizes_of(result));
    } else if (node.op.as<Reshape>() != nullptr) {
      held_[result] = after_reshape(node.inputs[0], result);
    } else {
      held_[result] = compute(node);
    }
    rebuild_.map(index, {arrange(result, as_written(result))});
  }

  [[nodiscard]] static Held after_transpose(const Held& x, const Axes& axes) {
    return {x.elements, permuted(x.sizes, axes), permuted(inverse(axes), x.order), x.is_binding};
  }

  [[nodiscard]] static Held after_broadcast(Held x, const Sizes& whole) {
    const auto added = static_cast<int>(whole.size() - x.sizes.size());
    Axes order = first_axes(added);
    for (const int axis : x.order) order.push_back(added + axis);
    x.sizes.insert(x.sizes.begin(), added, 1);
    return {x.elements, x.sizes, order, x.is_binding && x.sizes == whole};
  }

  [[nodiscard]] Held after_reshape(ValueId input, ValueId result) const {
    const Held& x = held_[input];
    const std::optional<Axes> order = reshaped_order(x.order, sizes_of(input), sizes_of(result));
    // The elements have to move, so the readers may as well choose where to.
    if (!order) return {rebuild_[input], sizes_of(result), as_written(result), false};
    return {x.sizes == sizes_of(input) ? x.elements : operand(input, x.order), sizes_of(result), *order, x.is_binding};
  }

  [[nodiscard]] Held compute(const Node& node) {
    const ValueId result = node.results[0];
    const Axes order = order_for(node);
    Values inputs;
    for (const ValueId input : node.inputs) inputs.push_back(operand(input, order));
    const TensorType type{data_->type(result).dtype, permuted(data_->type(result).shape, order)};
    const Inheriting inheriting(rebuild_.to(), node.origin);
    const bool is_binding = std::ranges::any_of(node.inputs, [&](ValueId input) { return held_[input].is_binding; });
    return {emit(*in_order(node.op, order), inputs, type), sizes_of(result), order, is_binding};
  }

  /// That of the binding operands. The readers decide where those differ or there are none, and for a repeated value,
  /// which is cheaper to move once than at each reading.
  [[nodiscard]] Axes order_for(const Node& node) const {
    const ValueId result = node.results[0];
    const std::optional<Axes>& wanted = wanted_[result];
    const auto binding = std::ranges::find_if(node.inputs, [&](ValueId input) { return held_[input].is_binding; });
    if (binding == node.inputs.end()) return wanted.value_or(held_[node.inputs[0]].order);

    const Axes& own = held_[*binding].order;
    const Sizes sizes = sizes_of(result);
    const auto differs = [&](const Axes& order) {
      return without_unit_axes(order, sizes) != without_unit_axes(own, sizes);
    };
    const auto objects = [&](ValueId input) { return held_[input].is_binding && differs(held_[input].order); };
    const bool yields =
        std::ranges::any_of(node.inputs, objects) || (is_repeated_[result] && !reduces(node) && differs(*wanted));
    return yields ? wanted.value_or(own) : own;
  }

  [[nodiscard]] Value operand(ValueId id, const Axes& order) const {
    return std::ranges::is_sorted(order) ? rebuild_[id] : arrange(id, order);
  }

  /// An old value transposed to `order`, in the fewest views.
  [[nodiscard]] Value arrange(ValueId id, const Axes& order) const {
    const Held& held = held_[id];
    Value x = held.elements;
    if (without_unit_axes(held.order, held.sizes) != without_unit_axes(order, held.sizes))
      x = transpose(reshape(x, dims_of(permuted(held.sizes, held.order))), permuted(inverse(held.order), order));
    Dims shape = dims_of(permuted(held.sizes, order));
    const Dims whole = permuted(data_->type(id).shape, order);
    if (shape == whole) return reshape(x, whole);
    while (std::ssize(shape) > x.rank() && shape[0] == 1) shape.erase(shape.begin());
    return broadcast(reshape(x, shape), whole);
  }

  const GraphData* data_;
  Rebuild rebuild_;
  /// For each node, whether it must read and write in the order that it was written with.
  std::vector<bool> is_fixed_;
  std::vector<std::optional<Axes>> wanted_;
  /// The reader that wants the value, or what is made of it, broadcasts it.
  std::vector<bool> is_repeated_;
  std::vector<Held> held_;
};

TSCHED_API Graph choose_layouts(const Graph& graph) { return remove_dead_nodes(LayoutChooser(graph).run()); }

}  // namespace tsched::detail
