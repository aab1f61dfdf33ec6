#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "tsched/ops/arithmetic.hpp"
#include "tsched/ops/layout.hpp"

namespace tsched::detail {

/// The most parts that one concatenation is left with, which bounds the size of its kernels.
inline constexpr std::ptrdiff_t most_parts = 32;

/// A tensor that is zero but for some parts along one axis.
struct PaddedParts {
  int axis = 0;
  /// Each with its offset along the axis.
  std::vector<std::pair<std::int64_t, Value>> parts{};

  [[nodiscard]] static std::optional<PaddedParts> of(Value x) {
    const GraphData& data = data_of(x.graph());
    const Node& node = data.producer(x.id());
    if (const auto* pad = node.op.as<Pad>()) return PaddedParts{pad->axis, {{pad->before, data.value(node.inputs[0])}}};
    const auto* concat = node.op.as<Concat>();
    if (concat == nullptr || std::ssize(node.inputs) > most_parts) return std::nullopt;
    PaddedParts found{concat->axis};
    for (std::int64_t begin = 0; const ValueId part : node.inputs) {
      if (!data.producer(part).op.same_as(Fill{})) found.parts.emplace_back(begin, data.value(part));
      begin += data.type(part).sizes()[concat->axis];
    }
    return found;
  }
};

/// Joins the run of neighbouring parts that is shortest along the axis. A sum of many slices then becomes a shallow
/// tree, and not a list that is copied for each term.
inline void join_shortest_run(Values& parts, int axis) {
  constexpr std::ptrdiff_t run = most_parts / 2;
  std::vector<std::int64_t> ends{0};
  for (const Value& part : parts) ends.push_back(ends.back() + part.shape()[axis].value());
  std::ptrdiff_t best = 0;
  for (std::ptrdiff_t i = 1; i + run <= std::ssize(parts); ++i) {
    if (ends[i + run] - ends[i] < ends[best + run] - ends[best]) best = i;
  }
  const auto first = parts.begin() + best;
  *first = concat({first, first + run}, axis);
  parts.erase(first + 1, first + run);
}

/// The gradients of a tensor's slices add up to their concatenation, whose parts can each be written in place.
[[nodiscard]] inline std::optional<Values> join_pads(const Add& /*op*/, const Call& call) {
  std::optional<PaddedParts> all = PaddedParts::of(call.inputs[0]);
  const std::optional<PaddedParts> more = PaddedParts::of(call.inputs[1]);
  const TensorType& whole = call.results[0];
  if (!all || !more || all->axis != more->axis || call.inputs[0].type() != whole || call.inputs[1].type() != whole)
    return std::nullopt;
  all->parts.insert(all->parts.end(), more->parts.begin(), more->parts.end());
  std::ranges::sort(all->parts, {}, &std::pair<std::int64_t, Value>::first);

  Values parts;
  std::int64_t end = 0;
  const auto zeros_up_to = [&](std::int64_t next) {
    TensorType gap = whole;
    gap.shape[all->axis] = next - end;
    if (next > end) parts.push_back(emit(call.graph, Fill{}, gap));
  };
  for (const auto& [begin, part] : all->parts) {
    if (begin < end) return std::nullopt;
    zeros_up_to(begin);
    parts.push_back(part);
    end = begin + part.type().sizes()[all->axis];
  }
  zeros_up_to(whole.sizes()[all->axis]);
  while (std::ssize(parts) > most_parts) join_shortest_run(parts, all->axis);
  return Values{concat(parts, all->axis)};
}

/// Whether x is a concatenation of concatenations, more than `levels` deep.
[[nodiscard]] inline bool nests_beyond(const GraphData& data, ValueId x, int levels) {
  const Node& node = data.producer(x);
  return node.op.as<Concat>() != nullptr && (levels == 0 || std::ranges::any_of(node.inputs, [&](ValueId part) {
                                               return nests_beyond(data, part, levels - 1);
                                             }));
}

/// Moves a narrowing cast from a concatenation to its parts, so that the wide tensor is never made. Deep nests are left
/// alone, since each level takes another round of the rules.
[[nodiscard]] inline std::optional<Values> narrow_parts(const Cast& /*op*/, const Call& call) {
  const Node whole = producer_of(call.inputs[0]);
  const DType type = call.results[0].dtype;
  const auto* joined = whole.op.as<Concat>();
  if (joined == nullptr || !is_real(type) || bits_of(type) >= bits_of(call.inputs[0].dtype())) return std::nullopt;
  if (nests_beyond(data_of(call.graph), call.inputs[0].id(), 2)) return std::nullopt;
  Values parts = data_of(call.graph).values(whole.inputs);
  for (Value& part : parts) part = cast(part, type);
  return Values{concat(parts, joined->axis)};
}

}  // namespace tsched::detail
