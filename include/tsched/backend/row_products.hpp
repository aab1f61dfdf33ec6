#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "tsched/graph/rebuild.hpp"
#include "tsched/ops/matmul.hpp"
#include "tsched/ops/place.hpp"
#include "tsched/ops/reduce.hpp"
#include "tsched/rewrites/patterns.hpp"

namespace tsched::detail {

/// Each of the weight's rows times `row`, summed. `row` is stored, so that they do not each compute it.
[[nodiscard]] inline Value row_product(Value row, Value weight, const Origin& origin) {
  const GraphData& data = data_of(row.graph());
  if (data.producer(data.base_of(row.id())).op.is_fusible()) row = place(row, origin);
  return sum_keeping(widen(weight) * widen(row), {1});
}

/// Writes each linear layer on a single row as a reduction. It reads its weight once either way, and in this form it
/// shares a kernel with the formulas after it.
[[nodiscard]] inline Graph expand_row_products(Graph graph) {
  const GraphData& data = data_of(graph);
  const auto is_row_product = [&](const Node& node) {
    if (node.op.as<op::MatMul>() == nullptr) return false;
    const Dims& left = data.type(node.inputs[0]).shape;
    return left.size() == 2 && left[0] == 1 && data.producer(node.inputs[1]).op.as<Transpose>() != nullptr;
  };
  if (std::ranges::none_of(data.nodes, is_row_product)) return graph;
  Rebuild rebuild(graph);
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    const Node& node = data.nodes[i];
    if (!is_row_product(node)) {
      rebuild.keep(i);
      continue;
    }
    const Values operands = rebuild.inputs(i);
    const Inheriting inheriting(rebuild.to(), node.origin);
    const TensorType& result = data.type(node.results[0]);
    const Value sums = row_product(operands[0], flipped(operands[1]), node.origin);
    rebuild.map(i, {cast(reshape(sums, result.shape), result.dtype)});
  }
  return std::move(rebuild).finish();
}

}  // namespace tsched::detail
