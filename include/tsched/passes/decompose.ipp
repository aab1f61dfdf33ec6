#pragma once

#include <type_traits>

#include "tsched/ops/api/sum.hpp"
#include "tsched/ops/conv/depthwise.hpp"
#include "tsched/ops/reduce.hpp"
#include "tsched/passes/decompose.hpp"
#include "tsched/passes/join_pads.hpp"

namespace tsched::detail {

/// In a transposed convolution, the input and the output change roles.
template <int N, bool Transposed>
[[nodiscard]] Values split_conv_backward(std::string_view scheme, const ConvBackwardOp<N, Transposed>& op,
                                         const Call& call) {
  using DataGrad = std::conditional_t<Transposed, ConvOp<N, false>, ConvDataGradOp<N>>;
  const Value grad = call.inputs[0];
  const Value x = call.inputs[1];
  const Value filter = call.inputs[2];
  const Values output_and_image = Transposed ? Values{x, grad} : Values{grad, x};
  Values parts(3);
  for (const char part : scheme) {
    if (part == 'd' && op.data) parts[0] = emit(DataGrad{op.conv}, {grad, filter}, x.type());
    if (part == 'w' && op.weight) parts[1] = emit(ConvWeightGradOp<N>{op.conv}, output_and_image, filter.type());
    if (part == 'b' && op.bias) parts[2] = sum(grad, first_axes(N + 1));
  }
  std::erase_if(parts, [](const Value& part) { return !part; });
  return parts;
}

TSCHED_API Rules decomposition_table(const std::string& scheme, const Rules& extra) {
  if (std::ranges::find(schemes, scheme) == schemes.end()) {
    fail("unknown scheme '", scheme, "'; the schemes are: ", join(schemes));
  }
  Rules rules;
  const auto split = [scheme](const auto& op, const Call& call) { return split_conv_backward(scheme, op, call); };
  rules.add<op::Conv2dBackward>(scheme, split);
  rules.add<ConvBackwardOp<3, false>>(scheme + " 3-D", split);
  rules.add<ConvBackwardOp<2, true>>(scheme + " transposed", split);
  rules.add<ConvBackwardOp<3, true>>(scheme + " transposed 3-D", split);
  rules.add<op::Conv2d>("depthwise", &depthwise_forward);
  rules.add<op::Conv2dDataGrad>("depthwise data gradient", &depthwise_data_grad);
  rules.add<op::Conv2dWeightGrad>("depthwise weight gradient", &depthwise_weight_grad);
  rules.add<Pivot>("depthwise pivot", &depthwise_pivot);
  rules.add<Add>("join pads", &join_pads);
  rules.add<Cast>("narrow parts", &narrow_parts);
  return rules.add(extra);
}

TSCHED_API Graph decompose(Graph graph, const Rules& table, const CallFilter& keeps, Matches& matches) {
  return apply_rules(
      std::move(graph), table, [&](const Op& op, const Call& call) { return !keeps(op, call); }, matches);
}

}  // namespace tsched::detail
