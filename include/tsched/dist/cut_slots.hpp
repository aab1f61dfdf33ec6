#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "tsched/dist/shard_state.hpp"

namespace tsched::detail::dist {

/// Cuts an optimizer's large slots on the host into pieces, each of which is reloaded, updated and offloaded by itself.
/// One piece then goes out while the next comes in, and the device never holds the slot whole.
///
/// What follows elementwise from a cut slot is computed piece by piece, when something first reads it whole.
class SlotCutting {
 public:
  SlotCutting(const Graph& source, std::int64_t piece_bytes)
      : producers_(source),
        graph_(empty_like(source)),
        piece_elements_(round_up(std::max<std::int64_t>(piece_bytes / 4, 1), 64)) {
    for (const NodeView& node : producers_.all()) {
      const auto* read = node.op.as<ReadState>();
      const auto* move = node.op.as<Move>();
      const bool starts = read != nullptr && read->placement.on_host && read->is_slot() &&
                          node.results[0].type().elements() > 2 * piece_elements_;
      const bool follows = (node.op.is_pointwise() || (move != nullptr && !move->to_host)) &&
                           std::ranges::any_of(node.inputs, [&](Value x) { return cut_.contains(x.id()); });
      if (starts) slots_.insert(node.key);
      if (starts || follows) cut_[node.results[0].id()].node = &node;
      if (is_slot_write(node)) note_write(node);
    }
  }

  [[nodiscard]] Graph run() && {
    for (const NodeView& node : producers_.all()) {
      if (node.op.as<ReadState>() != nullptr && slots_.contains(node.key)) static_cast<void>(pieces(node.results[0]));
      if (is_slot_write(node) || (!node.results.empty() && cut_.contains(node.results[0].id()))) continue;
      Values inputs;
      for (const Value& x : node.inputs) inputs.push_back(whole(x));
      const Values results = node.repeat(graph_, inputs);
      for (std::size_t i = 0; i < results.size(); ++i) wholes_[node.results[i].id()] = results[i];
    }
    for (const NodeView& node : producers_.all()) {
      if (is_slot_write(node)) static_cast<void>(pieces(node.inputs[0]));
    }
    return std::move(graph_);
  }

 private:
  static constexpr std::int64_t most_pieces = 32;

  struct Cut {
    const NodeView* node = nullptr;
    Values pieces{};
    /// The offloads of it, which follow each piece at once, and the assignments.
    Values offloads{};
    std::vector<const NodeView*> writes{};
  };

  [[nodiscard]] bool is_slot_write(const NodeView& node) const {
    return node.op.as<WriteState>() != nullptr && slots_.contains(node.key);
  }

  void note_write(const NodeView& write) {
    const Value offloaded = write.inputs[0];
    const NodeView& offload = producers_.of(offloaded);
    cut_[offloaded.id()].node = &offload;
    cut_[offloaded.id()].writes.push_back(&write);
    if (const auto next = cut_.find(offload.inputs[0].id()); next != cut_.end())
      next->second.offloads.push_back(offloaded);
  }

  [[nodiscard]] std::int64_t length_of_pieces(Value x) const {
    return std::max(piece_elements_, round_up(ceil_div(x.type().elements(), most_pieces), piece_elements_));
  }

  [[nodiscard]] Value whole(Value x) {
    if (!wholes_.contains(x.id())) {
      const Values all = pieces(x);
      const Inheriting inheriting(data_of(graph_), origin_of(producers_.of(x)));
      wholes_[x.id()] = reshape(concat(all, 0), x.shape());
    }
    return wholes_.at(x.id());
  }

  [[nodiscard]] Values pieces(Value x) {
    Values all;
    while (std::ssize(all) * length_of_pieces(x) < x.type().elements()) all.push_back(piece(x, all.size()));
    return all;
  }

  [[nodiscard]] Value piece(Value x, std::size_t which) {
    const std::int64_t first = static_cast<std::int64_t>(which) * length_of_pieces(x);
    const std::int64_t end = std::min(first + length_of_pieces(x), x.type().elements());
    const auto found = cut_.find(x.id());
    if (found == cut_.end()) {
      const Inheriting inheriting(data_of(graph_), origin_of(producers_.of(x)));
      return flat_range(wholes_.at(producers_.unrepeated(x).id()), first, end);
    }
    Cut& cut = found->second;
    if (which < cut.pieces.size()) return cut.pieces[which];

    Call call{graph_, {}, {{x.dtype(), {end - first}}}};
    for (const Value& input : cut.node->inputs) call.inputs.push_back(piece(input, which));
    // Making its input may have made an offload's piece too.
    if (which < cut.pieces.size()) return cut.pieces[which];
    const Value made = cut.pieces.emplace_back(as_piece(*cut.node, first).repeat(call)[0]);
    for (const NodeView* write : cut.writes) as_piece(*write, first).repeat(graph_, {made});
    for (const Value& offloaded : cut.offloads) static_cast<void>(piece(offloaded, which));
    return made;
  }

  [[nodiscard]] static NodeView as_piece(const NodeView& node, std::int64_t first) {
    if (node.op.as<WriteState>() != nullptr)
      return with_op(node, WriteState{node.key, StatePiece{node.inputs[0].type(), first}});
    if (node.op.as<ReadState>() == nullptr) return node;
    ReadState part = *node.op.as<ReadState>();
    part.piece = {node.results[0].type(), first};
    return with_op(node, part);
  }

  Producers producers_;
  Graph graph_;
  std::int64_t piece_elements_;
  std::set<std::string> slots_;
  std::map<std::uint32_t, Cut> cut_;
  std::map<std::uint32_t, Value> wholes_;
};

}  // namespace tsched::detail::dist
