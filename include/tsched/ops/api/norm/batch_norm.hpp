#pragma once

#include <optional>
#include <string_view>

#include "tsched/graph/api.hpp"
#include "tsched/ops/api/norm/norm.hpp"

namespace tsched {

struct BatchNormOptions {
  double momentum = 0.1;
  double epsilon = 1e-5;
  /// The graph's mode, unless given.
  std::optional<Mode> mode{};
};

namespace op {

/// (x, weight, bias) to (y, mean, unbiased variance, inverse deviation), with the batch's own statistics.
struct BatchNorm {
  static constexpr std::string_view name = "batch_norm";
  double epsilon = 1e-5;

  bool operator==(const BatchNorm&) const = default;

  [[nodiscard]] TSCHED_API Values decompose(const Call& call) const;

  TSCHED_API static Values gradient(const Backward& b);
};

/// Batch norm with fixed statistics: (x, scale, shift, mean, bias) to (x - mean) * scale + bias, by channel. But for
/// rounding, that is x * scale + shift.
struct FrozenBatchNorm {
  static constexpr std::string_view name = "batch_norm";
  TSCHED_API static Values decompose(const Call& call);
};

}  // namespace op

/// The statistics are f32, with one element per channel and no gradient. The variance is unbiased.
struct BatchNormalized {
  Value y;
  Value mean;
  Value variance;
};

/// Batch norm by the batch's own statistics in any mode, with no state.
TSCHED_API BatchNormalized normalize_batch(Value x, Value weight, Value bias, const NormOptions& options = {},
                                           Site site = Site::current());

/// Normalizes each channel, the last axis. The other four tensors are f32, with one element per channel.
/// In training, it also assigns to the running mean and variance, which must be state. Uses that share them
/// update them in turn.
TSCHED_API Value batch_norm(Value x, Value weight, Value bias, Value running_mean, Value running_variance,
                            const BatchNormOptions& options = {}, Site site = Site::current());

template <Element T, StaticShape S, StaticShape C>
Tensor<T, S> batch_norm(const Tensor<T, S>& x, const Tensor<float, C>& weight, const Tensor<float, C>& bias,
                        const Variable<float, C>& running_mean, const Variable<float, C>& running_variance,
                        const BatchNormOptions& options = {}, Site site = Site::current()) {
  static_assert(Real<T> && S::rank >= 2, "batch_norm: the input must be a batch of real elements, channels last");
  static_assert(detail::same_shape<C, detail::Extents<detail::At<S, -1>>>,
                "batch_norm: weight, bias and statistics must have one element per channel");
  return Tensor<T, S>(batch_norm(Value(x), weight, bias, running_mean, running_variance, options, site));
}

}  // namespace tsched
