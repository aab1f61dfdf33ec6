#pragma once

// With channels last, a group is a few bytes of every pixel. So the passes over the tensor keep totals for each channel
// of each sample, which reads whole pixels, and only those totals are combined by group.

#include <string_view>

#include "tsched/ops/norm/batch_norm.hpp"
#include "tsched/ops/norm/norm.hpp"

namespace tsched {

namespace detail {

/// The axes between the batch and the channels.
[[nodiscard]] inline Axes pixel_axes(Value x) {
  Axes axes = first_axes(x.rank() - 1);
  axes.erase(axes.begin());
  return axes;
}

[[nodiscard]] inline Value sum_of_pixels(Value x) { return sum_keeping(x, pixel_axes(x)); }

}  // namespace detail

namespace op {

/// (x, weight, bias) to (y, mean, inverse deviation). The statistics are [batch, groups, 1].
struct GroupNorm {
  static constexpr std::string_view name = "group_norm";
  int groups = 1;
  double epsilon = 1e-5;

  bool operator==(const GroupNorm&) const = default;

  [[nodiscard]] Values decompose(const Call& call) const {
    using namespace detail;
    const Value x = call.inputs[0];

    const Moments within = moments_of(x, pixel_axes(x));
    const auto [mean, between] = moments_of(by_group(within.mean), {2});
    const Value inverse = rsqrt(group_mean(by_group(within.variance)) + between + epsilon);
    const Value scale = call.inputs[1] * by_channel(inverse, x);
    return {normalize(x, by_channel(mean, x), scale, call.inputs[2], x.dtype()), mean, inverse};
  }

  [[nodiscard]] Values gradient(const Backward& b) const {
    using namespace detail;
    refuse_second_derivative(b);
    const Value x = b.input(0);
    const Value weight = b.input(1);
    const Value mean = b.result(1);
    const Value inverse = b.result(2);
    const Value grad = widen(b.grad());

    const Value bias_grads = sum_of_pixels(grad);
    const Value weight_grads =
        sum_of_pixels(grad * zip(Subtract{}, {x, by_channel(mean, x)}, DType::f32)) * by_channel(inverse, x);
    const Value share = inverse * (-1 / group_size(x.type(), bias_grads.type()));
    const Value slope = group_mean(by_group(weight_grads * weight)) * inverse * share;
    const Value level = group_mean(by_group(bias_grads * weight)) * share;
    const Value correction = normalize(x, by_channel(mean, x), by_channel(slope, x), by_channel(level, x), DType::f32);
    return {multiply_add(b.grad(), weight * by_channel(inverse, x), correction), per_channel(weight_grads),
            per_channel(bias_grads)};
  }

 private:
  /// A value for each channel of each sample, as [batch, groups, channels of one].
  [[nodiscard]] Value by_group(Value totals) const {
    return reshape(totals, {totals.shape()[0], groups, totals.shape().back().value() / groups});
  }

  [[nodiscard]] static Value group_mean(Value grouped) { return detail::mean_keeping(grouped, {2}); }

  /// A statistic for each channel of its group, in a shape that broadcasts to x.
  [[nodiscard]] Value by_channel(Value statistic, Value x) const {
    const Dims shape = detail::reduced_type(x.type(), detail::pixel_axes(x)).shape;
    return reshape(broadcast(statistic, {shape[0], groups, shape.back().value() / groups}), shape);
  }
};

}  // namespace op

/// Normalizes each group of neighbouring channels, the last axis, in each sample, the first.
/// Weight and bias are f32, with one element per channel.
inline Value group_norm(Value x, int groups, Value weight, Value bias, const NormOptions& options = {},
                        Site site = Site::current()) {
  const Dims shape = detail::require_real("group_norm", x, site).shape();
  detail::require_epsilon("group_norm", x, options.epsilon, site);
  if (x.rank() < 2 || !shape.back().is_constant()) {
    detail::reject("group_norm", x, site, x.type(), " is no batch with a constant number of channels");
  }
  if (groups < 1 || shape.back().value() % groups != 0) {
    detail::reject("group_norm", x, site, groups, " groups do not divide the channels of ", x.type());
  }
  const TensorType channels{DType::f32, {shape.back()}};
  for (const Value& each : {weight, bias}) {
    if (each.type() != channels)
      detail::reject("group_norm", x, site, x.type(), " needs ", channels, ", not ", each.type());
  }
  const TensorType statistic{DType::f32, {shape[0], groups, 1}};
  return detail::data_of(x.graph()).add(op::GroupNorm{groups, options.epsilon}, {x, weight, bias},
                                        {x.type(), statistic, statistic}, site)[0];
}

template <int Groups, Element T, StaticShape S, StaticShape W, StaticShape B>
auto group_norm(const Tensor<T, S>& x, const Tensor<float, W>& weight, const Tensor<float, B>& bias,
                const NormOptions& options = {}, Site site = Site::current()) {
  using Channels = detail::At<S, -1>;
  static_assert(Real<T> && S::rank >= 2 && Channels::fixed,
                "group_norm: the input must be a batch of real elements, with a constant number of channels last");
  static_assert(Groups > 0 && detail::fixed_value<Channels> % (Groups > 0 ? Groups : 1) == 0,
                "group_norm: the groups must divide the channels");
  static_assert(detail::same_shape<W, detail::Extents<Channels>> && detail::same_shape<B, W>,
                "group_norm: weight and bias must have one element per channel");
  return Tensor<T, S>(group_norm(Value(x), Groups, weight, bias, options, site));
}

}  // namespace tsched
