#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "tsched/state/conversion.hpp"
#include "tsched/state/entry.hpp"

namespace tsched::detail {

TSCHED_API Sizes StateEntry::file_sizes() const {
  Sizes sizes = type.sizes();
  for (std::size_t i = 0; i < file_axes.size(); ++i) sizes[i] = type.shape[file_axes[i]].value();
  return sizes;
}

TSCHED_API Array StateEntry::in_file_layout(Array array) const {
  return file_axes.empty() ? std::move(array) : array.transpose(file_axes);
}

TSCHED_API Array StateEntry::held_part(Array whole, int rank) const {
  if (!placement.part_of) return whole;
  Array part(held.dtype, held.sizes());
  const auto rest = whole.bytes().subspan(std::min(rank * part.bytes().size(), whole.bytes().size()));
  std::copy_n(rest.begin(), std::min(rest.size(), part.bytes().size()), part.bytes().begin());
  return part;
}

TSCHED_API std::map<std::string, const Node*> state_declarations(const GraphData& graph) {
  std::map<std::string, const Node*> found;
  for (const Node& node : graph.nodes) {
    const auto* read = node.op.as<ReadState>();
    if (read != nullptr && read->role != Role::copy) found.emplace(read->key, &node);
  }
  return found;
}

TSCHED_API StateEntry entry_for(const GraphData& graph, const Node& node) {
  const ReadState& declared = *node.op.as<ReadState>();
  const TensorType& held = declared.piece ? declared.piece->whole : graph.type(node.results[0]);
  const Placement& placement = declared.placement;
  return {{held.dtype, placement.part_of.value_or(held.shape)},
          held,
          declared.role,
          declared.options.file_axes,
          placement,
          declared.stand_in,
          declared.fault,
          declared.options.persistent && declared.role != Role::fault,
          declared.options.aliases,
          declared.average_of,
          declared.is_narrowed};
}

TSCHED_API Array first_values(const std::string& name, const FirstValues& initial, const StateEntry& entry,
                              std::uint64_t seed, int rank) {
  if (initial.make) return entry.held_part(converted_for(entry, name, initial.make()), rank);
  Array array(entry.held.dtype, entry.held.sizes());
  const std::uint64_t key = hash_text(name, seed);
  const std::int64_t first = entry.placement.part_of ? rank * array.size() : 0;
  with_element(entry.held.dtype, [&]<Element T>(T) {
    auto* values = reinterpret_cast<T*>(array.bytes().data());
    for (std::int64_t i = 0, count = std::min(array.size(), entry.type.elements() - first); i < count; ++i) {
      const bool is_zero = first + i >= initial.zeros_begin && first + i < initial.zeros_end;
      const double value = is_zero ? 0 : initial.draw(mix(key, first + i));
      values[i] = convert<T>(value);
      const bool overflows = std::isfinite(value) && std::isinf(convert<double>(values[i]));
      if (Integer<T> ? !can_hold(entry.held.dtype, value) : overflows)
        fail("'", name, "' is ", entry.type, ", and cannot start at ", value);
      if (initial.is_constant) return void(std::fill_n(values + 1, count - 1, values[0]));
    }
  });
  return array;
}

}  // namespace tsched::detail
