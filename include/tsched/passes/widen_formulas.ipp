#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "tsched/ops/api/arithmetic.hpp"
#include "tsched/ops/api/broadcast.hpp"
#include "tsched/ops/arithmetic.hpp"
#include "tsched/passes/matrix_parts.hpp"
#include "tsched/passes/simplify.hpp"
#include "tsched/passes/widen_formulas.hpp"

namespace tsched::detail {

class FormulaWidener {
 public:
  explicit FormulaWidener(const Graph& graph) : graph_(&graph), data_(&data_of(graph)), readers_(readers_in(*data_)) {}

  /// Leaves the graph as it is unless some product suits.
  int run(Graph& result) const {
    std::vector<Fork> forks;
    for (ValueId id = 0; id < readers_.size(); ++id) {
      if (std::optional<Fork> fork = fork_at(id)) forks.push_back(std::move(*fork));
    }
    if (forks.empty()) return 0;
    std::multimap<std::size_t, const Fork*> due;
    for (const Fork& fork : forks) due.emplace(fork.first_reader, &fork);
    Rebuild rebuild(*graph_);
    for (std::size_t i = 0; i < data_->nodes.size(); ++i) {
      for (auto [entry, end] = due.equal_range(i); entry != end; ++entry) join(*entry->second, rebuild);
      rebuild.keep(i);
    }
    result = remove_dead_nodes(std::move(rebuild).finish());
    return static_cast<int>(forks.size());
  }

 private:
  /// A smaller product gets no epilogue.
  static constexpr std::int64_t least_elements = 1 << 16;
  /// Every branch's formula runs on all columns, so there must be few, and short ones.
  static constexpr std::size_t most_branches = 4;
  static constexpr std::size_t most_values = 64;

  /// A slice, and the formulas and views that follow from it.
  struct Branch {
    ValueId slice = 0;
    /// All that libraries read of it, through views.
    ValueId last = 0;
    std::set<ValueId> values{};
    /// The axis of `last` that follows the product's rows, and the values from which `last` is computed head by head.
    int heads = 0;
    std::set<ValueId> widened{};
  };

  struct Fork {
    ValueId whole = 0;
    std::vector<Branch> branches{};
    std::size_t first_reader = SIZE_MAX;
  };

  [[nodiscard]] std::int64_t begin_of(const Branch& branch) const {
    return data_->producer(branch.slice).op.as<Slice>()->begin;
  }
  [[nodiscard]] std::int64_t columns_of(ValueId id) const { return data_->type(id).sizes().back(); }

  [[nodiscard]] bool is_biased_product(ValueId id) const {
    const Node& node = data_->producer(data_->base_of(id));
    return is_matrix_product(*data_, node.op.as<Add>() ? data_->producer(data_->base_of(node.inputs[0])) : node);
  }

  [[nodiscard]] std::optional<Fork> fork_at(ValueId whole) const {
    const TensorType& type = data_->type(whole);
    const auto cuts_columns = [&](std::size_t reader) {
      const auto* cut = data_->nodes[reader].op.as<Slice>();
      return cut != nullptr && cut->axis + 1 == type.rank();
    };
    if (readers_[whole].size() < 2 || readers_[whole].size() > most_branches || !is_half(type.dtype) ||
        !std::ranges::all_of(readers_[whole], cuts_columns) || type.elements() < least_elements ||
        !is_biased_product(whole)) {
      return std::nullopt;
    }
    Fork fork{whole};
    for (const std::size_t reader : readers_[whole]) {
      Branch& branch = fork.branches.emplace_back(Branch{data_->nodes[reader].results[0]});
      if (!follow(branch, fork.first_reader)) return std::nullopt;
      if (branch.last != branch.slice && !find_heads(branch, columns_of(whole))) return std::nullopt;
    }
    std::ranges::sort(fork.branches, {}, [&](const Branch& branch) { return begin_of(branch); });
    std::int64_t end = 0;
    std::int64_t changed = 0;
    std::set<ValueId> lasts;
    for (const Branch& branch : fork.branches) {
      const bool is_in_time = data_->entries[branch.last].node < fork.first_reader;
      if (begin_of(branch) != end || !is_in_time || !lasts.insert(branch.last).second) return std::nullopt;
      end += columns_of(branch.slice);
      changed += branch.last == branch.slice ? 0 : columns_of(branch.slice);
    }
    // Where the result is no epilogue, the plain slices are copied for nothing.
    return end == columns_of(whole) && 2 * changed >= end ? std::optional(fork) : std::nullopt;
  }

  /// Whether the slice leads to one value, of which libraries read views, and to nothing else.
  [[nodiscard]] bool follow(Branch& branch, std::size_t& first_reader) const {
    std::set<ValueId> lasts;
    for (std::vector<ValueId> pending{branch.slice}; !pending.empty() && branch.values.size() <= most_values;) {
      const ValueId id = pending.back();
      pending.pop_back();
      if (!branch.values.insert(id).second) continue;
      for (const std::size_t reader : readers_[id]) {
        const Node& node = data_->nodes[reader];
        if (node.is_effect() || node.op.is_reduction() || node.op.has_launch()) return false;
        if (node.op.is_fusible()) {
          // The joined value is saved or recomputed as one, so no branch may ask for its own way.
          const bool is_ordinary = node.origin.phase == data_->producer(branch.slice).origin.phase &&
                                   node.origin.policy == Policy::automatic;
          if (!node.op.is_view() && !is_ordinary) return false;
          pending.push_back(node.results[0]);
          continue;
        }
        lasts.insert(data_->base_of(id) == data_->base_of(branch.slice) ? branch.slice : data_->base_of(id));
        first_reader = std::min(first_reader, reader);
      }
    }
    if (lasts.size() != 1 || branch.values.size() > most_values) return false;
    branch.last = *lasts.begin();
    return true;
  }

  [[nodiscard]] bool find_heads(Branch& branch, std::int64_t all_columns) const {
    const TensorType& from = data_->type(branch.slice);
    const TensorType& to = data_->type(branch.last);
    const Sizes sizes = to.sizes();
    const std::int64_t rows = from.elements() / columns_of(branch.slice);
    std::int64_t before = 1;
    while (before < rows && branch.heads + 1 < to.rank()) before *= sizes[branch.heads++];
    if (to.dtype != from.dtype || to.elements() != from.elements() || before != rows) return false;
    const std::int64_t head = columns_of(branch.slice) / sizes[branch.heads];
    return begin_of(branch) % head == 0 && all_columns % head == 0 && can_widen(branch.last, branch);
  }

  [[nodiscard]] bool is_the_slice(ValueId id, const Branch& branch) const {
    while (data_->producer(id).op.as<Reshape>() != nullptr) id = data_->producer(id).inputs[0];
    return id == branch.slice;
  }

  /// For a value that is the same for all heads, what it is broadcast from.
  [[nodiscard]] std::optional<ValueId> shared_by_heads(ValueId id, const Branch& branch) const {
    if (branch.values.contains(id)) return std::nullopt;
    const Node& node = data_->producer(id);
    const ValueId from = node.op.as<Broadcast>() != nullptr ? node.inputs[0] : id;
    const int axis = branch.heads - (data_->type(id).rank() - data_->type(from).rank());
    return axis < 0 || data_->type(from).sizes()[axis] == 1 ? std::optional(from) : std::nullopt;
  }

  [[nodiscard]] static bool keeps_heads_apart(const Op& op, int heads) {
    if (const auto* cut = op.as<Slice>()) return cut->axis > heads;
    if (const auto* joined = op.as<Concat>()) return joined->axis > heads;
    return op.is_pointwise() || op.as<Reshape>() != nullptr || op.as<Fill>() != nullptr;
  }

  [[nodiscard]] bool can_widen(ValueId id, Branch& branch) const {
    if (!branch.widened.insert(id).second) return true;
    const Sizes sizes = data_->type(id).sizes();
    const Sizes wanted = data_->type(branch.last).sizes();
    if (branch.widened.size() > most_values || std::ssize(sizes) <= branch.heads ||
        !std::equal(sizes.begin(), sizes.begin() + branch.heads + 1, wanted.begin())) {
      return false;
    }
    if (is_the_slice(id, branch) || shared_by_heads(id, branch)) return true;
    const Node& node = data_->producer(id);
    return keeps_heads_apart(node.op, branch.heads) &&
           std::ranges::all_of(node.inputs, [&](ValueId input) { return can_widen(input, branch); });
  }

  /// The branch's last value for all of the product's columns.
  [[nodiscard]] Value widened(const Branch& branch, Value whole, Rebuild& rebuild) const {
    std::map<ValueId, Value> wide{{branch.slice, whole}};
    for (const ValueId id : branch.widened) {
      const Node& node = data_->producer(id);
      TensorType type = data_->type(id);
      type.shape[branch.heads] = type.sizes()[branch.heads] * whole.type().sizes().back() / columns_of(branch.slice);
      const Inheriting inheriting(rebuild.to(), node.origin);
      if (is_the_slice(id, branch)) {
        wide[id] = reshape(whole, type.shape);
      } else if (const std::optional<ValueId> from = shared_by_heads(id, branch)) {
        wide[id] = broadcast(rebuild[*from], type.shape);
      } else {
        Values inputs;
        for (const ValueId input : node.inputs) inputs.push_back(wide.at(input));
        wide[id] = rebuild.copy(data_->entries[id].node, inputs, node.origin, {type})[0];
      }
    }
    return wide.at(branch.last);
  }

  /// Equal formulas of two branches are made twice here, and `simplify` merges them.
  void join(const Fork& fork, Rebuild& rebuild) const {
    const Value whole = rebuild[fork.whole];
    const int axis = whole.rank() - 1;
    const Inheriting inheriting(rebuild.to(),
                                data_->producer(std::ranges::max(fork.branches, {}, &Branch::last).last).origin);
    const Value column = iota(rebuild.graph(), {DType::i32, whole.shape()}, axis);
    Value joined;
    for (const Branch& branch : fork.branches) {
      const Value own = reshape(widened(branch, whole, rebuild), whole.shape());
      joined = joined ? where(column < begin_of(branch), joined, own) : own;
    }
    for (const Branch& branch : fork.branches) {
      const Value part = slice(joined, axis, begin_of(branch), begin_of(branch) + columns_of(branch.slice));
      rebuild.map_value(branch.last, reshape(part, data_->type(branch.last).shape));
      // The views of it that are already made.
      for (const ValueId id : branch.values) {
        const std::size_t node = data_->entries[id].node;
        if (id > branch.last && node < fork.first_reader) rebuild.keep(node);
      }
    }
  }

  const Graph* graph_;
  const GraphData* data_;
  std::vector<std::vector<std::size_t>> readers_;
};

TSCHED_API int widen_formulas(Graph& graph) { return FormulaWidener(graph).run(graph); }

}  // namespace tsched::detail
