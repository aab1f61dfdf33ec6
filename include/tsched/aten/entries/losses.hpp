#pragma once

#include <array>
#include <numbers>

#include "tsched/aten/entries/common.hpp"
#include "tsched/ops/api/check.hpp"
#include "tsched/ops/api/indexing/gather.hpp"
#include "tsched/ops/api/losses.hpp"
#include "tsched/ops/api/math.hpp"
#include "tsched/ops/api/reduce.hpp"

namespace tsched::detail::entries {

[[nodiscard]] inline Reduce reduction_of(Call& c) {
  return std::array{Reduce::none, Reduce::mean, Reduce::sum}.at(c.integer("reduction", 1));
}

/// A mean may have its own divisor.
[[nodiscard]] inline Value total_loss(Call& c, Value losses, Value divisor = {}) {
  if (reduction_of(c) == Reduce::none) return as_result(c, losses);
  if (reduction_of(c) == Reduce::sum) return sum(flat(losses), {});
  return divisor ? sum(flat(losses), {}) / divisor : mean(flat(losses), {});
}

[[nodiscard]] inline Value loss_weight(Call& c, std::string_view name = "weight") {
  return c.has(name) ? wide(c, name) : Value{};
}

/// The prediction or the target, in the shape that they broadcast to.
[[nodiscard]] inline Value paired(Call& c, std::string_view name = "self") {
  return broadcast(wide(c, name), broadcast_shape(c.tensor().shape(), c.tensor("target").shape()));
}

[[nodiscard]] inline Value classes_last(Value x) { return x.rank() < 2 ? x : channels_last(x); }

/// The loss, and the sum of the labels' weights.
inline Values nll_loss_entry(Call& c) {
  const Value logs = classes_last(wide(c));
  const Value labels = reshape(c.operand("target", DType::i64), chained({extents_in(logs.shape(), 0, -1), {1}}));
  const Value counts = not_equal(labels, c.integer("ignore_index", -100));
  const Value classes = extent_value(c.graph(), logs.shape().back(), DType::i64);
  fail_if(logical_and(counts, logical_or(labels < 0, labels >= classes)), "nll_loss: a label is no class");
  const Value weights =
      c.has("weight") ? index(loss_weight(c), {where(counts, labels, 0)}) : cast(counts, logs.dtype());
  const Value divisor = sum(where(counts, weights, 0), {});
  return {total_loss(c, where(counts, -picked(logs, logs.rank() - 1, labels) * weights, 0), divisor), divisor};
}

inline Value cross_entropy_entry(Call& c) {
  const Value logits = classes_last(c.tensor());
  const Value target = c.tensor("target");
  CrossEntropyOptions options{c.integer("ignore_index", -100), loss_weight(c), c.number("label_smoothing", 0)};
  if (is_real(target.dtype())) options.ignore_index.reset();
  const Value labels =
      is_real(target.dtype()) ? classes_last(target) : reshape(target, extents_in(logits.shape(), 0, -1));
  return as_result(c, cross_entropy(logits, labels, options, reduction_of(c)));
}

inline Value smooth_l1_entry(Call& c) {
  const double beta = c.number("beta", 1);
  if (beta == 0) return total_loss(c, abs(wide(c) - wide(c, "target")));
  return huber_loss(paired(c), paired(c, "target"), {beta}, reduction_of(c)) / beta;
}

/// PyTorch bounds the logarithms, and by another bound the slope.
inline Value binary_cross_entropy_entry(Call& c) {
  const Value x = stop_gradient(wide(c));
  const Value target = wide(c, "target");
  fail_if(logical_not(logical_and(x >= 0, x <= 1)), "binary_cross_entropy: an input is not from 0 to 1");
  const Value slope = stop_gradient((x - target) / maximum(x * (1 - x), 1e-12));
  const Value losses =
      (target - 1) * maximum(log1p(-x), -100) - target * maximum(log(x), -100) + gradient_only(wide(c)) * slope;
  return total_loss(c, c.has("weight") ? losses * stop_gradient(loss_weight(c)) : losses);
}

inline Value poisson_entry(Call& c) {
  const Value x = wide(c, "input");
  const Value target = wide(c, "target");
  const double epsilon = c.number("eps");
  const Value losses = c.flag("log_input") ? exp(x) - target * x : x - target * log(x + epsilon);
  if (!c.flag("full")) return total_loss(c, losses);
  const Value many = where(target > 1, target, 1);
  const Value stirling = many * log(many) - many + log(2 * std::numbers::pi * many) / 2;
  return total_loss(c, losses + where(target > 1, stirling, 0));
}

inline void add_losses(Table& table) {
  // clang-format off
  add_rows(table, {
    {"cross_entropy_loss", cross_entropy_entry},
    {"nll_loss nll_loss_nd nll_loss2d", [](Call& c) { return nll_loss_entry(c)[0]; }},
    {"nll_loss_forward nll_loss2d_forward", nll_loss_entry},
    {"mse_loss", [](Call& c) { return mse_loss(paired(c), paired(c, "target"), reduction_of(c)); }},
    {"l1_loss", [](Call& c) { return total_loss(c, abs(wide(c) - wide(c, "target"))); }},
    {"huber_loss", [](Call& c) {
      return huber_loss(paired(c), paired(c, "target"), {c.number("delta", 1)}, reduction_of(c));
    }},
    {"smooth_l1_loss", smooth_l1_entry},
    {"binary_cross_entropy", binary_cross_entropy_entry},
    {"binary_cross_entropy_with_logits", [](Call& c) {
      const BinaryCrossEntropyOptions options{loss_weight(c), loss_weight(c, "pos_weight")};
      return binary_cross_entropy_with_logits(paired(c), paired(c, "target"), options, reduction_of(c));
    }},
    {"poisson_nll_loss", poisson_entry},
    {"kl_div", [](Call& c) {
      return kl_div(paired(c), paired(c, "target"), {c.flag("log_target", false)}, reduction_of(c));
    }},
  });
  // clang-format on
}

}  // namespace tsched::detail::entries
