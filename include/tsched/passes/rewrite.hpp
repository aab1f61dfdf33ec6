#pragma once

// Rewrites run before autodiff, so each is written once and its gradient follows.

#include "tsched/core/linkage.hpp"
#include "tsched/passes/conv_rewrites.hpp"
#include "tsched/passes/fold_batch_norm.hpp"
#include "tsched/passes/rules.hpp"

namespace tsched {
namespace detail {

/// Also decomposes ops that have no gradient of their own, so that autodiff can go through their parts.
[[nodiscard]] inline Graph rewrite(Graph graph, const Rules& rules, Matches& matches) {
  return apply_rules(
      std::move(graph), rules, [](const Op& op, const Call&) { return !op.is_differentiable() && !op.has_launch(); },
      matches);
}

}  // namespace detail

// NOLINTNEXTLINE(misc-definitions-in-headers): see linkage.hpp
[[nodiscard]] TSCHED_API Rules standard_rewrites() {
  Rules rules;
  rules.add<op::Conv2d>("pad channels", &detail::pad_channels);
  rules.add<op::Conv2d>("space to depth", &detail::unstride_convolution);
  rules.add<op::Conv2d>("pack pixels", &detail::pack_pixels);
  rules.add<op::Conv2d>("subsample", &detail::subsample_first);
  rules.add<op::BatchNorm>("statistics from input", &detail::statistics_from_input);
  rules.add<op::FrozenBatchNorm>("fold batch norm", &detail::fold_batch_norm);
  return rules;
}

}  // namespace tsched
