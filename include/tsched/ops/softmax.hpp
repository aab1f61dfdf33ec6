#pragma once

#include <numbers>
#include <string_view>

#include "tsched/ops/api/check.hpp"
#include "tsched/ops/api/softmax.hpp"
#include "tsched/ops/api/sum.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/indexing/range_check.hpp"
#include "tsched/ops/math.hpp"

namespace tsched::detail {

/// An exponential in a third of the instructions. Small results lose a digit, which a sum whose largest term is 1
/// hides.
struct QuickExp {
  static constexpr std::string_view name = "exp";
  Scalar operator()(Scalar x) const { return quick_exp2(x * std::numbers::log2e); }
  static Values gradient(const Backward& b) { return {b.grad() * b.result()}; }
};

/// x in f32 less its largest element along the axes, so that no exponential overflows.
[[nodiscard]] inline Value below_peak(Value x, const Axes& axes) {
  return widen(x) - widen(extremum_keeping(Opcode::reduce_max, x, axes));
}

}  // namespace tsched::detail
