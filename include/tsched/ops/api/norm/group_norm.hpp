#pragma once

#include <string_view>

#include "tsched/ops/api/norm/norm.hpp"

namespace tsched {
namespace op {

/// (x, weight, bias) to (y, mean, inverse deviation). The statistics are [batch, groups, 1].
struct GroupNorm {
  static constexpr std::string_view name = "group_norm";
  int groups = 1;
  double epsilon = 1e-5;

  bool operator==(const GroupNorm&) const = default;

  [[nodiscard]] TSCHED_API Values decompose(const Call& call) const;

  [[nodiscard]] TSCHED_API Values gradient(const Backward& b) const;

 private:
  /// A value for each channel of each sample, as [batch, groups, channels of one].
  [[nodiscard]] TSCHED_API Value by_group(Value totals) const;

  [[nodiscard]] TSCHED_API static Value group_mean(Value grouped);

  /// A statistic for each channel of its group, in a shape that broadcasts to x.
  [[nodiscard]] TSCHED_API Value by_channel(Value statistic, Value x) const;
};

}  // namespace op

/// Normalizes each group of neighbouring channels, the last axis, in each sample, the first.
/// Weight and bias are f32, with one element per channel.
TSCHED_API Value group_norm(Value x, int groups, Value weight, Value bias, const NormOptions& options = {},
                            Site site = Site::current());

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
