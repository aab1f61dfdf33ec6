#pragma once

// A 1x1 convolution is linear, y = x W', so the batch statistics of y follow from the mean and covariance of x, and
// batch norm's gradient can be applied to W and x in place of y. Where y has many more channels than x, that takes four
// passes over the wide tensor out of a step, and backward no longer needs y at all.
//
// Such a variance is what is left of larger terms that cancel. A channel with too little left is measured on y after
// all. Kernels skip a sweep that has no such channel, so ordinary data does not pay for it.

#include <string_view>

#include "tsched/ops/api/conv/conv.hpp"
#include "tsched/ops/api/sum.hpp"
#include "tsched/ops/matmul.hpp"
#include "tsched/ops/norm/batch_norm.hpp"

namespace tsched::detail {

struct Diagonal {
  static constexpr std::string_view name = "diagonal";
  static Scalar element(const Cursor& at) { return at.load(0, {at.coordinates()[0], at.coordinates()[0]}); }
};

/// (x, filter, weight, bias) to batch norm's four results, then x's mean and the filter times x's covariance.
struct ConvNorm {
  static constexpr std::string_view name = "conv2d with batch_norm";
  /// How many times a variance its terms may be. That leaves 17 bits of f32, which is twice what y has.
  static constexpr double most_cancellation = 128;
  double epsilon = 1e-5;

  bool operator==(const ConvNorm&) const = default;

  [[nodiscard]] static Value as_matrix(Value x) { return reshape(x, {leading_count(x.shape(), 1), x.shape().back()}); }
  [[nodiscard]] static Value column(Value x) { return reshape(x, {x.type().count(), 1}); }

  /// a'b over all pixels, kept in f32 because a mean is subtracted from it next.
  [[nodiscard]] static Value moments(Value a, Value b) {
    return emit(op::MatMul{}, {flipped(as_matrix(a)), as_matrix(b)},
                {DType::f32, {a.shape().back(), b.shape().back()}});
  }

  [[nodiscard]] Values decompose(const Call& call) const {
    const Value x = call.inputs[0];
    const Value w = widen(as_matrix(call.inputs[1]));
    const double count = group_size(x.type(), call.results[4]);
    const Value x_mean = per_channel(widen(x)) * (1 / count);
    const Value squares = moments(x, x) * (1 / count);
    const Value spread = matmul(w, squares - column(x_mean) * x_mean);
    const Moments derived{sum(w * x_mean, {1}), sum(spread * w, {1})};
    const Value terms = sum(w * w * emit(Diagonal{}, {squares}, x_mean.type()), {1}) + derived.mean * derived.mean;
    const Value doubtful = derived.variance * most_cancellation < terms;

    const Value y = emit(op::Conv2d{}, {x, call.inputs[1]}, call.results[0]);
    const Moments measured =
        moments_of_distances(zip(RareDistance{}, {doubtful, y, derived.mean}, DType::f32), first_axes(y.rank() - 1));
    const Value mean = derived.mean + reshape(measured.mean, terms.shape());
    const Value variance = where(doubtful, reshape(measured.variance, terms.shape()), derived.variance);
    const Value inverse = rsqrt(variance + epsilon);
    return {normalize(y, mean, call.inputs[2] * inverse, call.inputs[3], y.dtype()),
            mean,
            variance * (count / (count - 1)),
            inverse,
            x_mean,
            spread};
  }

  /// The convolution's output gradient would be scale * grad + slope * (y - mean) + level, channel by channel.
  static Values gradient(const Backward& b) {
    refuse_second_derivative(b);
    const Value x = b.input(0);
    const Value filter = b.input(1);
    const Value w = widen(as_matrix(filter));
    const Value inverse = b.result(3);
    const Value x_mean = b.result(4);
    const Value scale = b.input(2) * inverse;
    const double count = group_size(x.type(), x_mean.type());

    const Value bias_grad = per_channel(widen(b.grad()));
    const Value centred = moments(b.grad(), x) - column(bias_grad) * x_mean;
    const Value weight_grad = sum(centred * w, {1}) * inverse;
    const Value slope = weight_grad * inverse * scale * (-1 / count);
    const Value filter_grad = column(scale) * centred + column(slope * count) * b.result(5);

    const auto scaled_filter = [&](Value factors) { return cast(column(factors) * w, x.dtype()); };
    const Value bend = matmul(flipped(scaled_filter(slope)), as_matrix(filter));
    const Extent inputs = x.shape().back();
    const Value direct_filter = scaled_filter(scale * (1 / dither));
    const Value direct = emit(op::Conv2dDataGrad{}, {b.grad(), reshape(direct_filter, filter.shape())}, x.type());
    const Value bent = emit(op::Conv2d{}, {x, reshape(bend, {inputs, 1, 1, inputs})}, x.type());
    // It takes away the means of both products, so it is made from their filters as those were rounded.
    const Value constant =
        sum(column(bias_grad) * widen(direct_filter), {0}) * (-dither / count) - sum(widen(bend) * x_mean, {1});
    const Value x_grad = zip(Add{}, {widen(direct) * dither, zip(Add{}, {bent, constant}, DType::f32)}, x.dtype());
    return {x_grad, cast(reshape(filter_grad, filter.shape()), filter.dtype()), weight_grad, bias_grad};
  }
};

/// The results of the batch norm `call`, whose input is the convolution of x with a 1x1 filter.
[[nodiscard]] inline Values conv_norm(const op::BatchNorm& norm, Value x, Value filter, const Call& call) {
  std::vector<TensorType> types = call.results;
  types.push_back({DType::f32, {x.shape().back()}});
  types.push_back({DType::f32, {filter.shape()[0], x.shape().back()}});
  Values results =
      data_of(call.graph).add(ConvNorm{norm.epsilon}, {x, filter, call.inputs[1], call.inputs[2]}, types, {});
  results.resize(call.results.size());
  return results;
}

}  // namespace tsched::detail
