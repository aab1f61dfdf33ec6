#pragma once

// Batch norm in two ops, so that several norms of one tensor take its moments once. Their gradients by the moments are
// small vectors, and only the sum of those is spread over the tensor.

#include <string_view>

#include "tsched/ops/arithmetic.hpp"
#include "tsched/ops/norm/batch_norm.hpp"
#include "tsched/ops/norm/moments.hpp"
#include "tsched/ops/place.hpp"
#include "tsched/ops/reduce.hpp"

namespace tsched::detail {

/// x to each channel's mean and biased variance, as f32 vectors, and to x itself for the norms to read. The gradient of
/// that last is divided by `dither`.
struct ChannelMoments {
  static constexpr std::string_view name = "moments";

  static Values decompose(const Call& call) {
    const Moments moments = moments_of(call.inputs[0], first_axes(call.inputs[0].rank() - 1));
    return {reshape(moments.mean, call.results[0].shape), reshape(moments.variance, call.results[1].shape),
            call.inputs[0]};
  }

  static Values gradient(const Backward& b) {
    const Value mean = b.result(0);
    const double count = group_size(b.input().type(), mean.type());
    const auto grad = [&](std::size_t i) { return b.grad(i) ? b.grad(i) : full_like(mean, 0); };
    const Value corrections = normalize(b.input(), mean, grad(1) * (2 / count), grad(0) * (1 / count), DType::f32);
    const DType type = b.input().dtype();
    return {b.grad(2) ? zip(MultiplyAdd{}, {b.grad(2), full_like(mean, dither), corrections}, type)
                      : cast(corrections, type)};
  }
};

/// The identity, whose gradient is divided by `dither`.
struct Dithered {
  static constexpr std::string_view name = "dithered";
  static Values decompose(const Call& call) { return call.inputs; }
  static Values gradient(const Backward& b) { return {b.grad() * (1 / dither)}; }
};

/// (x, mean, variance, weight, bias) to the normalized x, and to x itself for the next norm to read. Each norm so adds
/// its term to the later ones' in the formula that scales it, and one kernel makes the gradient of all. That is divided
/// by `dither`.
struct ApplyMoments {
  static constexpr std::string_view name = "batch_norm";
  double epsilon = 1e-5;

  bool operator==(const ApplyMoments&) const = default;

  [[nodiscard]] Values decompose(const Call& call) const {
    const Values& in = call.inputs;
    return {normalize(in[0], in[1], in[3] * rsqrt(in[2] + epsilon), in[4], in[0].dtype()), in[0]};
  }

  [[nodiscard]] Values gradient(const Backward& b) const {
    if (!b.grad(0)) return {b.grad(1), {}, {}, {}, {}};
    const Value inverse = rsqrt(b.input(2) + epsilon);
    const Value scale = b.input(3) * inverse;
    const Value grad = widen(b.grad());
    const Value bias_grad = per_channel(grad);
    // A second derivative goes through this x too.
    const Value x = map(Dithered{}, b.input(0));
    const Value weight_grad = per_channel(grad * zip(Subtract{}, {x, b.input(1)}, DType::f32)) * inverse;
    const Value factor = scale * (1 / dither);
    const Value x_grad = b.grad(1) ? zip(MultiplyAdd{}, {b.grad(), factor, b.grad(1)}, b.grad().dtype())
                                   : zip(Multiply{}, {b.grad(), factor}, b.grad().dtype());
    return {x_grad, -bias_grad * scale, weight_grad * scale * inverse * -0.5, weight_grad, bias_grad};
  }
};

/// The identity, whose gradient is stored. Otherwise each reader of a slice of it would add up its terms again.
struct StoreGradient {
  static constexpr std::string_view name = "stored gradient";
  static Values decompose(const Call& call) { return call.inputs; }
  static Values gradient(const Backward& b) { return {emit(Place{}, {b.grad()}, b.grad().type())}; }
};

}  // namespace tsched::detail
