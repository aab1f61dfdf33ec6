#pragma once

#include <functional>
#include <utility>

#include "tsched/aten/entries/common.hpp"
#include "tsched/ops/api/indexing/gather.hpp"

namespace tsched::detail::entries {

struct Tap {
  std::int64_t position = 0;
  double weight = 1;
};

/// The input positions that each output position reads along one axis. Pools and interpolations that tsched has no op
/// for are a pass of these for each axis.
class Taps {
 public:
  static constexpr std::int64_t most_taps = std::int64_t{1} << 24;

  Taps(Graph& graph, Extent inputs, Extent outputs, const std::function<std::vector<Tap>(std::int64_t)>& taps_of) {
    if (std::max(known(inputs), known(outputs)) > most_taps) fail("an axis is longer than 2^24");
    std::vector<std::vector<Tap>> rows;
    std::int64_t width = 0;
    for (std::int64_t i = 0; i < outputs.value(); ++i) {
      rows.push_back(taps_of(i));
      if (rows.back().empty()) fail("a window lies outside the input");
      width = std::max<std::int64_t>(width, std::ssize(rows.back()));
      if (width * outputs.value() > most_taps) fail("the windows along an axis have more than 2^24 taps");
    }
    std::vector<std::int64_t> positions;
    std::vector<double> weights;
    for (std::vector<Tap>& row : rows) {
      row.resize(width, {row.back().position, 0});
      for (const Tap& tap : row) {
        positions.push_back(std::clamp<std::int64_t>(tap.position, 0, inputs.value() - 1));
        weights.push_back(tap.weight);
      }
    }
    positions_ = constant(graph, Array(positions, {outputs.value(), width}));
    weights_ = Array(weights, {outputs.value(), width});
  }

  /// The axis becomes two: the outputs, and the taps of each.
  [[nodiscard]] Value read(Value x, int axis) const { return index(x, {positions_}, axis); }

  [[nodiscard]] Value weighted_sum(Value x, int axis) const {
    const Value weights = along(constant(x.graph(), weights_.cast(x.dtype())), axis + 1, x.rank() + 1);
    return sum(where(tsched::equal(weights, 0), 0, read(x, axis) * weights), {axis + 1});
  }

 private:
  Value positions_;
  Array weights_;
};

}  // namespace tsched::detail::entries
