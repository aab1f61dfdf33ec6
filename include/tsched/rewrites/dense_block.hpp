#pragma once

// In a dense block, each layer normalizes the concatenation of all earlier layers' outputs. Here it normalizes that in
// pieces, whose moments are taken once, so the concatenation itself is not made. Every few layers the pieces are joined
// into one, which bounds their number. Backward then reads that piece and updates its gradient once for those layers.

#include <algorithm>
#include <deque>
#include <iterator>
#include <map>
#include <utility>
#include <vector>

#include "tsched/graph/rebuild.hpp"
#include "tsched/ops/api/norm/batch_norm.hpp"
#include "tsched/ops/conv/pool.hpp"
#include "tsched/ops/layout.hpp"
#include "tsched/ops/norm/shared_moments.hpp"

namespace tsched::detail {

class DenseBlocks {
 public:
  explicit DenseBlocks(const Graph& graph)
      : data_(&data_of(graph)), rebuild_(graph), norms_(data_->entries.size()), is_dense_(data_->entries.size()) {
    find_parts();
    count_norms();
  }

  [[nodiscard]] int matches() const {
    return static_cast<int>(std::ranges::count_if(data_->nodes, [&](const Node& node) { return is_shared(node); }));
  }

  [[nodiscard]] Graph run() && {
    for (std::size_t i = 0; i < data_->nodes.size(); ++i) {
      const Node& node = data_->nodes[i];
      if (is_shared(node)) {
        normalize_pieces(node);
      } else if (follows_pieces(node)) {
        apply_to_pieces(i);
      } else {
        rebuild_.keep(i);
        if (!node.results.empty() && is_dense_[node.results[0]] && parts_.contains(node.results[0])) gather(node);
      }
    }
    return std::move(rebuild_).finish();
  }

 private:
  /// A backward kernel keeps two sums and two factors for each layer that reads a piece, in registers.
  static constexpr std::size_t most_pieces = 5;
  /// Joining pieces is a copy, which this many norms of the result repay.
  static constexpr int least_norms = 3;

  struct Piece {
    Value x;
    Value mean;
    Value variance;
  };
  using Pieces = std::vector<Piece*>;

  [[nodiscard]] static bool is_norm(const Node& node) {
    return node.op.as<op::BatchNorm>() != nullptr && node.origin.policy == Policy::automatic;
  }

  [[nodiscard]] bool is_shared(const Node& node) const { return is_norm(node) && is_dense_[node.inputs[0]]; }

  /// A concatenation that repeats an earlier one and adds a part at either end is taken as those two.
  void find_parts() {
    std::map<std::vector<ValueId>, ValueId> known;
    for (const Node& node : data_->nodes) {
      const auto* joined = node.op.as<Concat>();
      if (joined == nullptr || joined->axis != data_->type(node.results[0]).rank() - 1 ||
          node.origin.policy != Policy::automatic) {
        continue;
      }
      const std::vector<ValueId> all(node.inputs.begin(), node.inputs.end());
      std::vector<ValueId>& parts = parts_[node.results[0]] = all;
      if (const auto head = known.find({all.begin(), all.end() - 1}); head != known.end()) {
        parts = {head->second, all.back()};
      } else if (const auto tail = known.find({all.begin() + 1, all.end()}); tail != known.end()) {
        parts = {all.front(), tail->second};
      }
      known.emplace(all, node.results[0]);
    }
  }

  void count_norms() {
    for (std::size_t i = data_->nodes.size(); i-- > 0;) {
      const Node& node = data_->nodes[i];
      // A batch of one value is an error, which the norm's own decomposition reports.
      if (is_norm(node) && data_->type(node.inputs[0]).elements() > data_->type(node.inputs[1]).elements())
        ++norms_[node.inputs[0]];
      if (node.results.empty() || !parts_.contains(node.results[0])) continue;
      for (const ValueId part : parts_.at(node.results[0]))
        norms_[part] = std::min(norms_[part] + norms_[node.results[0]], 1 << 20);
    }
    for (const auto& [whole, parts] : parts_) {
      for (const ValueId part : parts) {
        if (norms_[whole] > 0 && (norms_[part] > norms_[whole] || is_dense_[part]))
          is_dense_[whole] = is_dense_[part] = true;
      }
    }
  }

  [[nodiscard]] Pieces pieces_of(ValueId id) {
    Pieces& pieces = pieces_[id];
    if (!pieces.empty()) return pieces;
    const Value x = rebuild_[id];
    Origin origin = *rebuild_.to().inherited;
    origin.op = op::BatchNorm::name;
    const Inheriting inheriting(rebuild_.to(), origin);
    const TensorType channels{DType::f32, {x.shape().back()}};
    const Values moments = emit_all(rebuild_.graph(), ChannelMoments{}, {x}, {channels, channels, x.type()});
    return pieces = {&all_pieces_.emplace_back(Piece{moments[2], moments[0], moments[1]})};
  }

  [[nodiscard]] static Value joined(const Pieces& pieces, Value Piece::* member) {
    Values parts;
    for (const Piece* piece : pieces) parts.push_back(piece->*member);
    return concat(parts, -1);
  }

  /// One piece for several. Backward reads it, and must not make it again.
  [[nodiscard]] Piece* join(const Pieces& pieces, Origin origin) {
    origin.policy = Policy::prefer_save;
    const auto stored = [&](Value Piece::* member) {
      const Value whole = joined(pieces, member);
      rebuild_.to().tag(whole.id(), origin);
      return map(StoreGradient{}, whole);
    };
    return &all_pieces_.emplace_back(Piece{stored(&Piece::x), stored(&Piece::mean), stored(&Piece::variance)});
  }

  void gather(const Node& node) {
    const ValueId whole = node.results[0];
    const std::vector<ValueId>& parts = parts_.at(whole);
    const Inheriting inheriting(rebuild_.to(), node.origin);
    Pieces all;
    for (const ValueId part : parts) std::ranges::copy(pieces_of(part), std::back_inserter(all));
    if (all.size() > (norms_[whole] >= least_norms ? most_pieces : 2 * most_pieces)) {
      // The newest stays apart, so that the copy need not wait for the layer that makes it.
      const bool is_last = parts.back() > parts.front();
      const auto first = all.begin() + (is_last ? 0 : 1);
      const auto last = all.end() - (is_last ? 1 : 0);
      *first = join({first, last}, node.origin);
      all.erase(first + 1, last);
    }
    pieces_[whole] = std::move(all);
  }

  /// The channels of x that a piece has, if those before it number `begin`.
  [[nodiscard]] static Value channels_of(Value x, Extent begin, Value piece) {
    return slice(x, -1, begin, begin + piece.shape().back());
  }

  void normalize_pieces(const Node& node) {
    const Inheriting inheriting(rebuild_.to(), node.origin);
    const double epsilon = node.op.as<op::BatchNorm>()->epsilon;
    const Pieces pieces = pieces_of(node.inputs[0]);
    Values& results = results_[node.results[0]];
    for (Extent begin = 0; Piece * piece : pieces) {
      auto& [x, mean, variance] = *piece;
      const Value weight = channels_of(rebuild_[node.inputs[1]], begin, x);
      const Value bias = channels_of(rebuild_[node.inputs[2]], begin, x);
      const Values both =
          emit_all(rebuild_.graph(), ApplyMoments{epsilon}, {x, mean, variance, weight, bias}, {x.type(), x.type()});
      results.push_back(both[0]);
      x = both[1];
      begin = begin + x.shape().back();
    }
    const double count = group_size(data_->type(node.inputs[0]), data_->type(node.inputs[1]));
    const Value variance = joined(pieces, &Piece::variance);
    rebuild_.map(data_->entries[node.results[0]].node, {concat(results, -1), joined(pieces, &Piece::mean),
                                                        variance * (count / (count - 1)), rsqrt(variance + epsilon)});
  }

  /// Whether it treats each channel apart, as an activation or an average pool does, and reads only pieces and values
  /// that are cheap to slice. It then works on the pieces too, so that their kernels do its work.
  [[nodiscard]] bool follows_pieces(const Node& node) const {
    if (!(node.op.is_pointwise() || node.op.as<SumPool>() != nullptr) || node.origin.policy != Policy::automatic ||
        node.origin.has_users_gradient || !results_.contains(node.inputs[0])) {
      return false;
    }
    return std::all_of(node.inputs.begin() + 1, node.inputs.end(), [&](ValueId input) {
      const ValueId base = data_->base_of(input);
      return data_->type(base).elements() < data_->type(input).elements() ||
             (data_->producer(base).inputs.empty() && data_->producer(base).op.has_formula());
    });
  }

  void apply_to_pieces(std::size_t index) {
    const Node& node = data_->nodes[index];
    const Inheriting inheriting(rebuild_.to(), node.origin);
    Values& results = results_[node.results[0]];
    for (Extent begin = 0; const Value& piece : results_.at(node.inputs[0])) {
      Values inputs{piece};
      for (std::size_t k = 1; k < node.inputs.size(); ++k)
        inputs.push_back(channels_of(rebuild_[node.inputs[k]], begin, piece));
      TensorType type = data_->type(node.results[0]);
      type.shape.back() = piece.shape().back();
      results.push_back(emit(node.op, inputs, type));
      begin = begin + piece.shape().back();
    }
    rebuild_.map(index, {concat(results, -1)});
  }

  const GraphData* data_;
  Rebuild rebuild_;
  /// Of each concatenation of channels.
  std::map<ValueId, std::vector<ValueId>> parts_;
  /// How many norms take in each value, alone or as a part.
  std::vector<int> norms_;
  /// It shares channels with another value that is normalized.
  std::vector<bool> is_dense_;
  std::deque<Piece> all_pieces_;
  std::map<ValueId, Pieces> pieces_;
  /// For a norm's result and what follows from it, the new value of each piece.
  std::map<ValueId, Values> results_;
};

inline int share_statistics(Graph& graph) {
  DenseBlocks blocks(graph);
  const int matches = blocks.matches();
  if (matches > 0) graph = std::move(blocks).run();
  return matches;
}

}  // namespace tsched::detail
