#pragma once

#include <array>
#include <string>
#include <string_view>

#include "tsched/ops/depthwise.hpp"
#include "tsched/ops/reduce.hpp"
#include "tsched/passes/rules.hpp"

namespace tsched::detail {

/// Each spells the order of a convolution's data, weight and bias gradients.
inline constexpr std::array<std::string_view, 2> schemes{"dwb", "wbd"};

[[nodiscard]] inline Values split_conv_backward(std::string_view scheme, const op::ConvBackward& op, const Call& call) {
  const Value grad = call.inputs[0];
  const Value x = call.inputs[1];
  const Value filter = call.inputs[2];
  Values parts(3);
  for (const char part : scheme) {
    if (part == 'd' && op.data) parts[0] = emit(op::ConvDataGrad{op.conv}, {grad, filter}, x.type());
    if (part == 'w' && op.weight) parts[1] = emit(op::ConvWeightGrad{op.conv}, {grad, x}, filter.type());
    if (part == 'b' && op.bias) parts[2] = sum(grad, {0, 1, 2});
  }
  std::erase_if(parts, [](const Value& part) { return !part; });
  return parts;
}

/// One compilation's table: the standard rules, overridden by the caller's.
[[nodiscard]] inline Rules decomposition_table(const std::string& scheme, const Rules& extra) {
  if (std::ranges::find(schemes, scheme) == schemes.end()) {
    fail("unknown scheme '", scheme, "'; the schemes are: ", join(schemes));
  }
  Rules rules;
  rules.add<op::ConvBackward>(
      scheme, [scheme](const op::ConvBackward& op, const Call& call) { return split_conv_backward(scheme, op, call); });
  rules.add<op::Conv2d>("depthwise", &depthwise_forward);
  rules.add<op::ConvDataGrad>("depthwise data gradient", &depthwise_data_grad);
  rules.add<op::ConvWeightGrad>("depthwise weight gradient", &depthwise_weight_grad);
  return rules.add(extra);
}

/// Leaves formulas, reductions, and ops that a backend has a kernel for.
[[nodiscard]] inline Graph decompose(Graph graph, const Rules& table, const CallFilter& keeps, Matches& matches) {
  return apply_rules(
      std::move(graph), table, [&](const Op& op, const Call& call) { return !keeps(op, call); }, matches);
}

}  // namespace tsched::detail
