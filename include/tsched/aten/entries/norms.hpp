#pragma once

#include <limits>

#include "tsched/aten/entries/common.hpp"
#include "tsched/ops/api/gradient.hpp"
#include "tsched/ops/api/math.hpp"
#include "tsched/ops/api/norm/batch_norm.hpp"
#include "tsched/ops/api/norm/group_norm.hpp"
#include "tsched/ops/api/norm/norm.hpp"
#include "tsched/ops/api/reduce.hpp"

namespace tsched::detail::entries {

/// A norm's weight, bias or statistic as a vector, in f32 whatever the input's type.
[[nodiscard]] inline Value coefficients(Call& c, std::string_view name, Extent count, double usual) {
  return c.has(name) ? flat(wide(c, name)) : full(c.graph(), {working_type(c.result().dtype), {count}}, usual);
}

/// The op's results: y, and as many of its statistics as this form of it has. PyTorch leaves some empty, and
/// gives only a group norm's a gradient.
[[nodiscard]] inline Values with_statistics(Call& c, Values all) {
  all.resize(c.results().size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (i > 0 && !c.has("group")) all[i] = stop_gradient(all[i]);
    if (c.result(i).count() == 0) all[i] = no_elements(c.graph(), c.result(i));
    all[i] = as_result(c, all[i], i);
  }
  return all;
}

/// The mean and the biased variance along the last axis.
[[nodiscard]] inline Values row_moments(Value rows) {
  rows = cast(rows, working_type(rows.dtype()));
  const Value centre = mean(rows, {-1});
  const Value distance = rows - unsqueezed(centre, centre.rank());
  return {centre, mean(distance * distance, {-1})};
}

[[nodiscard]] inline Values with_row_statistics(Call& c, Value y, Value rows) {
  if (c.results().size() == 1) return {as_result(c, y)};
  const Values moments = row_moments(rows);
  return with_statistics(c, {y, moments[0], rsqrt(moments[1] + c.number("eps"))});
}

/// The input with its normalized axes as one.
[[nodiscard]] inline Value normalized_rows(Call& c) {
  const Value x = given(c, "input");
  const Dims row = c.extents("normalized_shape");
  return reshape(x, chained({extents_in(x.shape(), 0, x.rank() - static_cast<int>(row.size())), {count_of(row)}}));
}

inline Values layer_norm_entry(Call& c) {
  c.ignore({"cudnn_enable"});
  const Value rows = normalized_rows(c);
  const Extent count = rows.shape().back();
  const Value weight = coefficients(c, "weight", count, 1);
  return with_row_statistics(c, layer_norm(rows, weight, coefficients(c, "bias", count, 0), {c.number("eps", 1e-5)}),
                             rows);
}

inline Value rms_norm_entry(Call& c) {
  const Value rows = normalized_rows(c);
  const double usual =
      rows.dtype() == DType::f64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  return as_result(c, rms_norm(rows, coefficients(c, "weight", rows.shape().back(), 1), {c.number("eps", usual)}));
}

[[nodiscard]] inline Value by_group(Value x, Extent groups) {
  return reshape(x, {x.shape().at(0), groups, count_of(extents_in(x.shape(), 1, x.rank())) / groups});
}

[[nodiscard]] inline Value group_normalized(Call& c, Value x, int groups) {
  const Extent channels = x.shape().at(1);
  const Value weight = coefficients(c, "weight", channels, 1);
  const Value bias = coefficients(c, "bias", channels, 0);
  const Value pixels = channels_last(x.rank() == 2 ? unsqueezed(x, 2) : x);
  return as_result(c, channels_first(group_norm(pixels, groups, weight, bias, {c.number("eps", 1e-5)})));
}

inline Values group_norm_entry(Call& c) {
  c.ignore({"cudnn_enabled", "N", "C", "HxW"});
  const Value x = given(c, "input");
  const int groups = c.integers(c.has("group") ? "group" : "num_groups").at(0);
  const Value y = group_normalized(c, x, groups);
  return with_row_statistics(c, y, by_group(x, groups));
}

/// Whether a norm takes its input's own statistics. In evaluation it takes the running ones, as after `eval()`.
[[nodiscard]] inline bool measures(Call& c, std::string_view flag) {
  c.ignore({"cudnn_enabled", "momentum"});
  return c.flag(flag, false) && (c.graph().mode() == Mode::training || !c.has("running_mean"));
}

/// The next value of a running statistic, or none if the norm has none.
[[nodiscard]] inline Value followed(Call& c, std::string_view name, Value measured) {
  if (!c.has(name)) return {};
  return wide(c, name) * (1 - c.number("momentum")) + measured * c.number("momentum");
}

/// y, the mean, the inverse deviation, and the next running mean and variance.
[[nodiscard]] inline Values batch_normalized(Call& c, bool trains) {
  const Value x = channels_last(given(c, "input"));
  const Extent channels = x.shape().back();
  const Value weight = coefficients(c, "weight", channels, 1);
  const Value bias = coefficients(c, "bias", channels, 0);
  const double epsilon = c.number("eps");
  if (!trains) {
    const Value centre = stop_gradient(wide(c, "running_mean"));
    const Value variance = stop_gradient(wide(c, "running_var"));
    const Value y = batch_norm(x, weight, bias, centre, variance, {.epsilon = epsilon, .mode = Mode::evaluation});
    return {channels_first(y), centre, rsqrt(variance + epsilon), centre, variance};
  }
  const BatchNormalized own = normalize_batch(x, weight, bias, {epsilon});
  Value inverse;
  if (c.results().size() > 1) {
    const Value count = extent_value(c.graph(), x.type().count() / channels, DType::f32);
    inverse = rsqrt(own.variance * ((count - 1) / count) + epsilon);
  }
  return {channels_first(own.y), own.mean, inverse, followed(c, "running_mean", own.mean),
          followed(c, "running_var", own.variance)};
}

inline Values batch_norm_entry(Call& c) {
  const bool trains = measures(c, "training");
  const Values all = batch_normalized(c, trains);
  // The functional form returns the statistics that the others write.
  if (trains && all[3] && c.results().size() < all.size()) {
    c.update("running_mean", all[3]);
    c.update("running_var", all[4]);
  }
  return with_statistics(c, all);
}

inline Value instance_norm_entry(Call& c) {
  if (!measures(c, "use_input_stats")) return batch_normalized(c, false)[0];
  const Value x = given(c, "input");
  if (c.has("running_mean")) {
    const Value rows = by_group(stop_gradient(x), x.shape().at(1));
    const Values moments = row_moments(rows);
    const Value count = extent_value(c.graph(), rows.shape()[2], moments[1].dtype());
    c.update("running_mean", followed(c, "running_mean", mean(moments[0], {0})));
    c.update("running_var", followed(c, "running_var", mean(moments[1], {0}) * count / (count - 1)));
  }
  return group_normalized(c, x, static_cast<int>(x.shape().at(1).value()));
}

inline Value weight_norm_entry(Call& c) {
  const Value v = wide(c, "v");
  std::vector<int> axes = axes_from(0, v.rank());
  if (c.integer("dim", 0) != -1) std::erase(axes, c.axis("dim", v.rank(), 0));
  const Value length = wide(c, "g");
  return v * length * reshape(rsqrt(axes.empty() ? v * v : sum(v * v, axes)), length.shape());
}

inline void add_norms(Table& table) {
  // clang-format off
  add_rows(table, {
    {"layer_norm native_layer_norm", layer_norm_entry},
    {"rms_norm", rms_norm_entry},
    {"group_norm native_group_norm", group_norm_entry},
    {"batch_norm native_batch_norm _native_batch_norm_legit", batch_norm_entry},
    {"_native_batch_norm_legit_functional _native_batch_norm_legit_no_training", batch_norm_entry},
    {"instance_norm", instance_norm_entry},
    {"_weight_norm", weight_norm_entry},
  });
  // clang-format on
}

}  // namespace tsched::detail::entries
