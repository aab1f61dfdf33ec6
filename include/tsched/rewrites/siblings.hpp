#pragma once

// Products of one input with different weights become one product with the weights' concatenation, and each takes a
// slice of its result. The gradients of those slices join again, so backward has one product of each kind too.

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "tsched/graph/rebuild.hpp"
#include "tsched/ops/api/conv/nodes.hpp"
#include "tsched/ops/api/layout.hpp"
#include "tsched/ops/api/matmul.hpp"
#include "tsched/ops/layout.hpp"
#include "tsched/ops/matmul.hpp"
#include "tsched/rewrites/patterns.hpp"
#include "tsched/rewrites/sibling_facts.hpp"

namespace tsched::detail {

class SiblingMerger {
 public:
  explicit SiblingMerger(const Graph& graph) : data_(&data_of(graph)), facts_(*data_), rebuild_(graph) {
    for (std::vector<Sibling>& family : families()) {
      if (family.size() > 1 && gain_of(family) > 0) families_[family[0].node] = std::move(family);
    }
  }

  [[nodiscard]] int matches() const { return static_cast<int>(families_.size()); }

  [[nodiscard]] Graph run() && {
    for (std::size_t i = 0; i < data_->nodes.size(); ++i) {
      const Node& node = data_->nodes[i];
      if (families_.contains(i)) {
        merge(families_.at(i));
      } else if (biased_.contains(i)) {
        rebuild_.map(i, {rebuild_[biased_.at(i)]});
      } else if (node.results.empty() || !rebuild_[node.results[0]]) {
        rebuild_.keep(i);
      }
    }
    return std::move(rebuild_).finish();
  }

 private:
  /// A merged result lives until its last slice is read, so a family is small, and close in the graph's order.
  static constexpr std::size_t most_siblings = 4;
  static constexpr int most_products_between = 8;
  /// Each slice starts on a whole 16-byte word, which vector loads and tensor cores need.
  static constexpr std::int64_t column_multiple = 8;

  struct Sibling {
    std::size_t node = 0;
    /// For a matrix that is given transposed, the one under that.
    ValueId weight = 0;
    /// The weight's axis of output channels.
    int axis = 0;
    std::optional<ValueId> bias{};
    /// The node that adds the bias to a matrix product, and its operand that is the product.
    std::optional<std::pair<std::size_t, ValueId>> sum{};
    int library_readers = 0;
    /// How many products come before it in the graph.
    int place = 0;
  };

  [[nodiscard]] static bool is_product(const Node& node) {
    if (const auto* flat = node.op.as<op::Conv2d>()) return flat->conv.groups == 1;
    if (const auto* deep = node.op.as<op::Conv3d>()) return deep->conv.groups == 1;
    return node.op.as<op::MatMul>() != nullptr;
  }

  /// A library adds a matrix product's bias itself, so the biases merge too.
  void find_bias(Sibling& sibling) const {
    const ValueId product = data_->nodes[sibling.node].results[0];
    const Extent columns = data_->type(product).shape.back();
    for (ValueId y = product; facts_.readers(y).size() == 1;) {
      const std::size_t reader = facts_.readers(y)[0];
      const Node& node = data_->nodes[reader];
      if (node.op.as<Reshape>() != nullptr) {
        y = node.results[0];
        continue;
      }
      if (node.op.as<Add>() == nullptr || node.origin.policy != Policy::automatic) return;
      const Value bias = repeated(data_->value(node.inputs[node.inputs[0] == y ? 1 : 0]), false);
      if (!bias || !facts_.is_weight(bias.id()) || bias.type().count() != columns ||
          bias.dtype() != data_->type(y).dtype || data_->type(node.results[0]) != data_->type(y)) {
        return;
      }
      sibling.bias = bias.id();
      sibling.sum = {reader, y};
      return;
    }
  }

  [[nodiscard]] std::optional<Sibling> sibling_at(std::size_t index) const {
    const Node& node = data_->nodes[index];
    const TensorType& result = data_->type(node.results[0]);
    const std::int64_t columns = result.sizes().back();
    // A product of one row becomes a reduction, which reads its weight where it lies.
    if (node.origin.policy != Policy::automatic || result.elements() <= columns || facts_.is_weight(node.inputs[0]) ||
        !std::all_of(node.inputs.begin() + 1, node.inputs.end(), [&](ValueId id) { return facts_.is_weight(id); })) {
      return std::nullopt;
    }
    Sibling sibling{index, node.inputs[1]};
    if (node.op.as<op::MatMul>() != nullptr) {
      if (result.rank() != 2 || result.dtype != data_->type(node.inputs[0]).dtype) return std::nullopt;
      const Node& operand = data_->producer(node.inputs[1]);
      const bool is_flipped = operand.op.as<Transpose>() != nullptr;
      sibling.weight = is_flipped ? operand.inputs[0] : node.inputs[1];
      sibling.axis = is_flipped ? 0 : 1;
      find_bias(sibling);
    } else if (node.inputs.size() == 3) {
      // The kernel that adds a convolution's bias reads a slice as well as a whole.
      sibling.bias = node.inputs[2];
      return sibling;
    }
    const std::optional<int> readers =
        facts_.library_readers(sibling.sum ? data_->nodes[sibling.sum->first].results[0] : node.results[0]);
    if (!readers) return std::nullopt;
    sibling.library_readers = *readers;
    return sibling;
  }

  /// Siblings want the same gradients, so that merging computes none for a frozen weight.
  [[nodiscard]] std::vector<std::vector<Sibling>> families() const {
    std::vector<std::vector<Sibling>> all;
    std::multimap<std::tuple<ValueId, int, int, std::uint64_t, std::uint64_t>, std::size_t> open;
    int place = 0;
    for (std::size_t i = 0; i < data_->nodes.size(); ++i) {
      const Node& node = data_->nodes[i];
      if (!is_product(node)) continue;
      ++place;
      std::optional<Sibling> sibling = sibling_at(i);
      if (!sibling) continue;
      sibling->place = place;
      std::erase_if(open, [&](const auto& entry) {
        const std::vector<Sibling>& family = all[entry.second];
        return family.size() == most_siblings || place - family.back().place > most_products_between;
      });
      const std::tuple key{facts_.first_equal(node.inputs[0]), sibling->axis, node.origin.region,
                           facts_.gradients(node.results[0], node.inputs[0]),
                           facts_.gradients(node.results[0], node.inputs[1])};
      const auto [first, last] = open.equal_range(key);
      auto found = std::find_if(first, last, [&](const auto& entry) {
        const Node& other = data_->nodes[all[entry.second][0].node];
        const Dims shape = data_->type(node.results[0]).shape;
        return other.op.same_as(node.op) &&
               std::equal(shape.begin(), shape.end() - 1, data_->type(other.results[0]).shape.begin());
      });
      if (found == last) {
        found = open.emplace(key, all.size());
        all.emplace_back();
      }
      all[found->second].push_back(*sibling);
    }
    return all;
  }

  [[nodiscard]] std::int64_t columns_of(const Sibling& sibling) const {
    return data_->type(sibling.weight).sizes()[sibling.axis];
  }

  /// The columns of zeros that follow its own.
  [[nodiscard]] std::int64_t gap_after(const Sibling& sibling) const {
    return round_up(columns_of(sibling), column_multiple) - columns_of(sibling);
  }

  [[nodiscard]] bool has_held_weight(const std::vector<Sibling>& family) const {
    return std::ranges::any_of(family, [&](const Sibling& each) { return facts_.is_held(each.weight); });
  }

  /// The traffic that merging saves, where a launch counts as the bytes that could move in its time.
  [[nodiscard]] std::int64_t gain_of(const std::vector<Sibling>& family) const {
    constexpr std::int64_t launch = 6 << 20;
    const Node& first = data_->nodes[family[0].node];
    const bool by_input = facts_.gradients(first.results[0], first.inputs[0]) != 0;
    const bool by_weight = facts_.gradients(first.results[0], first.inputs[1]) != 0;
    const std::int64_t input = data_->type(first.inputs[0]).bytes();
    // Each sibling reads the input once or twice, and writes a term of its gradient that a sum reads.
    std::int64_t gain =
        (std::ssize(family) - 1) * ((input + launch) * (by_weight ? 2 : 1) + (by_input ? 2 * input + launch : 0));
    std::int64_t weights = 0;
    for (const Sibling& each : family) {
      weights += data_->type(each.weight).bytes();
      // A library's gradient has to be copied into its place among the others.
      if (each.library_readers == 1 && (by_input || by_weight))
        gain -= 2 * data_->type(data_->nodes[each.node].results[0]).bytes() + launch;
      // So has a gap's.
      if (gap_after(each) > 0 && (by_input || by_weight)) gain -= launch / 4;
    }
    // A weight that is cast anyway is cast into its place.
    return gain - (has_held_weight(family) ? (2 * weights + launch) * (by_input ? 2 : 1) : 0);
  }

  /// A weight in the new graph, ahead of its turn if need be.
  Value early(ValueId weight) {
    if (rebuild_[weight]) return rebuild_[weight];
    for (const ValueId input : data_->producer(weight).inputs) early(input);
    rebuild_.keep(data_->entries[weight].node);
    return rebuild_[weight];
  }

  [[nodiscard]] Value joined_weights(const std::vector<Sibling>& family, Origin origin) {
    Values weights;
    for (const Sibling& each : family) weights.push_back(pad(early(each.weight), each.axis, 0, gap_after(each)));
    // Saving the copy for backward would hold every such weight twice.
    if (has_held_weight(family)) origin.policy = Policy::prefer_recompute;
    const Inheriting inheriting(rebuild_.to(), origin);
    return concat(weights, family[0].axis);
  }

  [[nodiscard]] Value joined_biases(const std::vector<Sibling>& family, DType dtype) {
    Values biases;
    for (const Sibling& each : family) {
      const Dims shape{columns_of(each)};
      const Value own = each.bias ? reshape(early(*each.bias), shape) : emit(rebuild_.graph(), Fill{}, {dtype, shape});
      biases.push_back(pad(own, 0, 0, gap_after(each)));
    }
    return concat(biases, 0);
  }

  void merge(const std::vector<Sibling>& family) {
    const Node& first = data_->nodes[family[0].node];
    const Inheriting inheriting(rebuild_.to(), first.origin);
    const bool is_matrix = first.op.as<op::MatMul>() != nullptr;
    const int axis = family[0].axis;
    const Value weight = joined_weights(family, first.origin);
    TensorType type = data_->type(first.results[0]);
    type.shape.back() = weight.shape()[axis];
    Value all = emit(first.op, {rebuild_[first.inputs[0]], is_matrix && axis == 0 ? flipped(weight) : weight}, type);
    if (std::ranges::any_of(family, [](const Sibling& each) { return each.sum.has_value(); }))
      all = all + joined_biases(family, type.dtype);
    for (std::int64_t begin = 0; const Sibling& each : family) {
      const Inheriting own(rebuild_.to(), data_->nodes[each.node].origin);
      const Value part = slice(all, -1, begin, begin + columns_of(each));
      begin += columns_of(each) + gap_after(each);
      rebuild_.map(each.node, {each.bias && !is_matrix ? part + early(*each.bias) : part});
      if (each.sum) biased_.insert(*each.sum);
    }
  }

  const GraphData* data_;
  SiblingFacts facts_;
  Rebuild rebuild_;
  /// By their first node.
  std::map<std::size_t, std::vector<Sibling>> families_;
  /// The sums whose bias the merged product has, each with its other operand.
  std::map<std::size_t, ValueId> biased_;
};

inline int merge_siblings(Graph& graph) {
  SiblingMerger merger(graph);
  const int matches = merger.matches();
  if (matches > 0) graph = std::move(merger).run();
  return matches;
}

}  // namespace tsched::detail
