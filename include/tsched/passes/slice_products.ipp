#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/passes/matrix_parts.hpp"
#include "tsched/passes/simplify.hpp"
#include "tsched/passes/slice_products.hpp"

namespace tsched::detail {

/// A product, the values that follow from it one by one, and the slices that are all that reads the last of those.
struct SlicedProduct {
  /// From the product on, each with the axis that the slices cut.
  std::vector<std::pair<ValueId, MatrixAxis>> chain{};
  /// Their nodes.
  std::vector<std::size_t> slices{};
};

class ProductSlicer {
 public:
  explicit ProductSlicer(const Graph& graph)
      : graph_(&graph), data_(&data_of(graph)), patterns_(find_patterns(*data_)), readers_(readers_in(*data_)) {}

  /// Leaves the graph as it is unless some product `suits`.
  template <std::predicate<const SlicedProduct&> Suits>
  int run(Graph& result, const Suits& suits) const {
    std::vector<SlicedProduct> found;
    std::map<std::size_t, std::size_t> product_of;
    for (const Node& node : data_->nodes) {
      std::optional<SlicedProduct> each = is_matrix_product(*data_, node) ? follow(node.results[0]) : std::nullopt;
      if (!each || !suits(*each)) continue;
      for (const std::size_t reader : each->slices) product_of[reader] = found.size();
      found.push_back(std::move(*each));
    }
    if (found.empty()) return 0;
    Rebuild rebuild(*graph_);
    for (std::size_t i = 0; i < data_->nodes.size(); ++i) {
      product_of.contains(i) ? replace(i, found[product_of.at(i)], rebuild) : rebuild.keep(i);
    }
    result = remove_dead_nodes(std::move(rebuild).finish());
    return static_cast<int>(found.size());
  }

  /// Whether only formulas and reductions read a node's result, through any views.
  [[nodiscard]] bool feeds_formulas(std::size_t node) const {
    for (std::vector<std::size_t> pending{node}; !pending.empty();) {
      const ValueId id = data_->nodes[pending.back()].results[0];
      pending.pop_back();
      for (const std::size_t reader : readers_[id]) {
        if (!data_->nodes[reader].op.is_fusible()) return false;
        if (data_->nodes[reader].op.is_view()) pending.push_back(reader);
      }
    }
    return true;
  }

 private:
  static constexpr std::size_t most_links = 16;

  [[nodiscard]] bool is_link(const Node& node, ValueId from) const {
    const auto is_given = [&](ValueId input) { return input == from || patterns_[input]; };
    return is_matrix_view(node) ||
           (node.op.is_pointwise() && !node.origin.has_users_gradient && std::ranges::all_of(node.inputs, is_given));
  }

  [[nodiscard]] std::optional<SlicedProduct> follow(ValueId id) const {
    SlicedProduct found{.chain = {{id, {}}}};
    while (readers_[id].size() == 1 && is_link(data_->nodes[readers_[id][0]], id) && found.chain.size() < most_links) {
      id = data_->nodes[readers_[id][0]].results[0];
      found.chain.emplace_back(id, MatrixAxis{});
    }
    found.slices = readers_[id];
    const auto axis_of = [&](std::size_t reader) {
      const auto* cut = data_->nodes[reader].op.as<Slice>();
      return cut != nullptr ? cut->axis : -1;
    };
    const int axis = found.slices.empty() ? -1 : axis_of(found.slices[0]);
    if (axis < 0 || std::ranges::count(found.slices, axis, axis_of) != std::ssize(found.slices)) return std::nullopt;

    const Sizes sizes = data_->type(id).sizes();
    MatrixAxis along =
        axis + 1 == std::ssize(sizes) ? MatrixAxis{1, sizes.back()} : MatrixAxis{0, product(sizes) / sizes.back()};
    for (std::size_t i = found.chain.size(); i-- > 0;) {
      const std::optional<OperandAxes> operands = operand_axes(*data_, data_->producer(found.chain[i].first), along);
      if (!operands) return std::nullopt;
      found.chain[i].second = along;
      if (i > 0) along = *operands->front();
    }
    return found;
  }

  void replace(std::size_t index, const SlicedProduct& sliced, Rebuild& rebuild) const {
    const Node& node = data_->nodes[index];
    const Slice cut = *node.op.as<Slice>();
    const Sizes from = data_->type(node.inputs[0]).sizes();
    const TensorType& type = data_->type(node.results[0]);
    // The matrix's axis may stand for several of the tensor's, and the slice for a run in each of `outer` groups.
    const MatrixAxis along = sliced.chain.back().second;
    const std::int64_t outer = along.axis == 0 ? product(Sizes(from.begin(), from.begin() + cut.axis)) : 1;
    const std::int64_t inner = along.extent / outer / from[cut.axis];
    const std::int64_t run = type.sizes()[cut.axis] * inner;
    MatrixParts parts(*data_, patterns_, rebuild, outer * run, [&](Value matrix, int axis) {
      Dims groups = matrix.shape();
      Dims kept = groups;
      groups[axis] = along.extent / outer;
      groups.insert(groups.begin() + axis, outer);
      kept[axis] = outer * run;
      return reshape(slice(reshape(matrix, groups), axis + 1, cut.begin * inner, cut.begin * inner + run), kept);
    });
    Value part;
    for (const auto& [id, axis] : sliced.chain) part = parts.compute(id, axis);
    const Inheriting inheriting(rebuild.to(), node.origin);
    rebuild.map(index, {reshape(part, type.shape)});
  }

  const Graph* graph_;
  const GraphData* data_;
  std::vector<bool> patterns_;
  std::vector<std::vector<std::size_t>> readers_;
};

TSCHED_API int slice_first(Graph& graph) {
  const GraphData& data = data_of(graph);
  return ProductSlicer(graph).run(graph, [&](const SlicedProduct& sliced) {
    const auto [id, along] = sliced.chain[0];
    const TensorType& type = data.type(id);
    return sliced.slices.size() == 1 && along.axis == 0 && type.elements() >= 1 << 16 &&
           type.elements() >= data.type(data.producer(id).inputs[0]).elements();
  });
}

TSCHED_API int split_products(Graph& graph, std::int64_t least_elements) {
  const GraphData& data = data_of(graph);
  const ProductSlicer slicer(graph);
  return slicer.run(graph, [&](const SlicedProduct& sliced) {
    const auto [id, along] = sliced.chain[0];
    const auto is_view = [&](const auto& link) { return data.producer(link.first).op.is_view(); };
    if (!is_half(data.type(id).dtype) || !std::all_of(sliced.chain.begin() + 1, sliced.chain.end(), is_view))
      return false;
    std::int64_t covered = 0;
    for (const std::size_t reader : sliced.slices) {
      const Slice cut = *data.nodes[reader].op.as<Slice>();
      const TensorType& part = data.type(data.nodes[reader].results[0]);
      // Each part's operands are then aligned views.
      const bool is_block = data.type(sliced.chain.back().first).sizes()[cut.axis] == along.extent &&
                            cut.begin % 8 == 0 && part.sizes()[cut.axis] % 8 == 0;
      if (!is_block || part.elements() < least_elements || !slicer.feeds_formulas(reader)) return false;
      covered += part.elements();
    }
    return covered <= data.type(id).elements();
  });
}

}  // namespace tsched::detail
