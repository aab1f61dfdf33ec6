#pragma once

// Each op twice: as a node of a graph, and evaluated by the plain reference.

#include "support/reference.hpp"
#include "support/testing.hpp"
#include "tsched/ops/reduce.hpp"

namespace testing {

using plain::Axes;
using plain::Numbers;
using plain::Ref;

/// The nearest value that the type holds. F32 is left alone, so that finite differences can resolve it.
inline double stored_as(DType dtype, double x) {
  switch (dtype) {
    case DType::f64:
    case DType::f32: return x;
    case DType::bf16: return ts::bf16(static_cast<float>(x));
    case DType::fp16: return ts::fp16(static_cast<float>(x));
    case DType::i32: return static_cast<std::int32_t>(static_cast<std::int64_t>(x));
    case DType::i16: return static_cast<std::int16_t>(static_cast<std::int64_t>(x));
    case DType::i8: return static_cast<std::int8_t>(static_cast<std::int64_t>(x));
    case DType::u8: return static_cast<std::uint8_t>(static_cast<std::int64_t>(x));
    case DType::boolean: return x != 0 ? 1 : 0;
    default: return std::trunc(x);
  }
}

struct Twin {
  Value value;
  Ref ref;
  /// The relative error to allow, from the coarsest type that it was computed through.
  double tolerance = 0;

  Twin() = default;
  Twin(Value node, Ref result, double inherited) : value(node), ref(std::move(result)) {
    tolerance = std::max(inherited, dtype() == DType::bf16   ? 2e-2
                                    : dtype() == DType::fp16 ? 3e-3
                                    : dtype() == DType::f64  ? 1e-12
                                                             : 3e-5);
    REQUIRE_MESSAGE(node.type().sizes() == ref->shape, to_string(node.type()), " is not the reference's shape");
    if (dtype() == DType::f32) return;
    Numbers rounded = ref->data;
    for (double& each : rounded) each = stored_as(dtype(), each);
    ref = ts::detail::is_real(dtype()) ? plain::restate(ref, shape(), rounded) : plain::make({shape(), rounded});
  }

  [[nodiscard]] DType dtype() const { return value.dtype(); }
  [[nodiscard]] const Sizes& shape() const { return ref->shape; }
  [[nodiscard]] int rank() const { return value.rank(); }

  /// An op that changes nothing adds no node, and a gradient by its result is then one by its input.
  [[nodiscard]] Twin then(Value node, Ref result) const {
    return node.id() == value.id() ? *this : Twin(node, std::move(result), tolerance);
  }

  [[nodiscard]] Twin with(const Twin& other, Value node, Ref result) const {
    return {node, std::move(result), std::max(tolerance, other.tolerance)};
  }
};

using Twins = std::vector<Twin>;

inline Twin operator+(const Twin& a, const Twin& b) { return a.with(b, a.value + b.value, a.ref + b.ref); }
inline Twin operator-(const Twin& a, const Twin& b) { return a.with(b, a.value - b.value, a.ref - b.ref); }
inline Twin operator*(const Twin& a, const Twin& b) { return a.with(b, a.value * b.value, a.ref * b.ref); }
inline Twin operator/(const Twin& a, const Twin& b) { return a.with(b, a.value / b.value, a.ref / b.ref); }
inline Twin operator<(const Twin& a, const Twin& b) { return a.with(b, a.value < b.value, less(a.ref, b.ref)); }
inline Twin operator+(const Twin& a, double b) { return a.then(a.value + b, a.ref + plain::number(b)); }
inline Twin operator*(const Twin& a, double b) { return a.then(a.value * b, a.ref * plain::number(b)); }
inline Twin operator>(const Twin& a, double b) { return a.then(a.value > b, less(plain::number(b), a.ref)); }
inline Twin operator-(const Twin& a) { return a.then(-a.value, a.ref * plain::number(-1)); }

inline Twin maximum(const Twin& a, const Twin& b) {
  return a.with(b, ts::maximum(a.value, b.value), zip(a.ref, b.ref, [](double x, double y) { return std::max(x, y); }));
}

inline Twin minimum(const Twin& a, const Twin& b) {
  return a.with(b, ts::minimum(a.value, b.value), zip(a.ref, b.ref, [](double x, double y) { return std::min(x, y); }));
}

inline Twin where(const Twin& test, const Twin& a, const Twin& b) {
  return a.with(b, ts::where(test.value, a.value, b.value), where(test.ref, a.ref, b.ref));
}

inline Twin cast(const Twin& x, DType dtype) { return x.then(ts::cast(x.value, dtype), x.ref); }
inline Twin stop_gradient(const Twin& x) { return x.then(ts::stop_gradient(x.value), detached(x.ref)); }
inline Twin relu(const Twin& x) { return x.then(ts::relu(x.value), x.ref * less(plain::number(0), x.ref)); }
inline Twin tanh(const Twin& x) { return x.then(ts::tanh(x.value), map(x.ref, ::tanhl)); }
inline Twin sin(const Twin& x) { return x.then(ts::sin(x.value), map(x.ref, ::sinl)); }

inline Twin reshape(const Twin& x, const Sizes& shape) {
  return x.then(ts::reshape(x.value, dims(shape)), reshape(x.ref, shape));
}

inline Twin broadcast(const Twin& x, const Sizes& shape) {
  return x.then(ts::broadcast(x.value, dims(shape)), broadcast(x.ref, shape));
}

inline Twin transpose(const Twin& x, const Axes& axes) {
  return x.then(ts::transpose(x.value, axes), transpose(x.ref, axes));
}

inline Twin slice(const Twin& x, int axis, std::int64_t begin, std::int64_t end) {
  return x.then(ts::slice(x.value, axis, begin, end), slice(x.ref, axis, begin, end));
}

inline Twin pad(const Twin& x, int axis, std::int64_t before, std::int64_t after) {
  return x.then(ts::pad(x.value, axis, before, after), pad(x.ref, axis, before, after));
}

inline Twin concat(const Twins& parts, int axis) {
  ts::Values values;
  Ref joined;
  double tolerance = 0;
  for (const Twin& part : parts) {
    values.push_back(part.value);
    tolerance = std::max(tolerance, part.tolerance);
    joined =
        !joined ? part.ref : pad(joined, axis, 0, part.shape()[axis]) + pad(part.ref, axis, joined->shape[axis], 0);
  }
  return {ts::concat(values, axis), joined, tolerance};
}

inline Axes or_all(const Axes& axes, const Twin& x) { return axes.empty() ? ts::detail::first_axes(x.rank()) : axes; }

/// The axes are in ascending order.
inline Ref dropping(const Ref& kept, const Axes& axes) {
  Sizes shape = kept->shape;
  for (std::size_t i = axes.size(); i-- > 0;) shape.erase(shape.begin() + axes[i]);
  return reshape(kept, shape);
}

inline Twin sum(const Twin& x, const Axes& axes) {
  return x.then(ts::sum(x.value, axes), dropping(sum(x.ref, or_all(axes, x)), or_all(axes, x)));
}

inline Twin mean(const Twin& x, const Axes& axes) {
  return x.then(ts::mean(x.value, axes), dropping(mean(x.ref, or_all(axes, x)), or_all(axes, x)));
}

inline Twin max(const Twin& x, const Axes& axes) {
  return x.then(ts::max(x.value, axes), dropping(max(x.ref, or_all(axes, x)), or_all(axes, x)));
}

inline Twin min(const Twin& x, const Axes& axes) {
  const Ref flip = plain::number(-1);
  return x.then(ts::min(x.value, axes), dropping(max(x.ref * flip, or_all(axes, x)) * flip, or_all(axes, x)));
}

inline Twin argmax(const Twin& x, int axis) {
  return x.then(ts::argmax(x.value, axis), dropping(argmax(x.ref, axis), {axis}));
}

inline Twin softmax(const Twin& x, int axis) {
  return x.then(ts::softmax(x.value, axis), exp(log_softmax(x.ref, axis)));
}

inline Twin log_softmax(const Twin& x, int axis) {
  return x.then(ts::log_softmax(x.value, axis), log_softmax(x.ref, axis));
}

inline Twin cross_entropy(const Twin& logits, const Twin& labels) {
  Sizes picks;
  for (const double label : labels.ref->data) {
    picks.push_back(std::ssize(picks) * logits.shape().back() + static_cast<std::int64_t>(label));
  }
  const Ref scores = take(log_softmax(logits.ref, logits.rank() - 1), {std::ssize(picks)}, picks);
  return logits.then(ts::cross_entropy(logits.value, labels.value), reshape(mean(scores, {0}), {}) * plain::number(-1));
}

inline Twin matmul(const Twin& a, const Twin& b) {
  return a.with(b, ts::matmul(a.value, b.value), matmul(a.ref, b.ref));
}

/// The bias may be empty.
inline Twin conv2d(const Twin& x, const Twin& filter, const Twin& bias, const ts::Conv2dOptions& options) {
  const auto slide = [&](int ts::Pair::* along, std::int64_t size) {
    const std::int64_t dilation = options.dilation.*along;
    const bool same = options.padding == ts::same_padding;
    return plain::Slide{size, options.stride.*along, same ? dilation * (size - 1) / 2 : options.padding.*along,
                        dilation};
  };
  const Ref y = conv(x.ref, filter.ref, slide(&ts::Pair::height, filter.shape()[1]),
                     slide(&ts::Pair::width, filter.shape()[2]), options.groups);
  return x.with(bias.tolerance > filter.tolerance ? bias : filter,
                ts::conv2d(x.value, filter.value, bias.value, options), bias.ref ? y + bias.ref : y);
}

inline Twin pool2d(bool largest, const Twin& x, ts::Pair size, const ts::PoolOptions& options) {
  const ts::Pair stride = options.stride == 0 ? size : options.stride;
  const plain::Slide down{size.height, stride.height, options.padding.height, 1, options.ceil};
  const plain::Slide across{size.width, stride.width, options.padding.width, 1, options.ceil};
  return largest ? x.then(ts::max_pool2d(x.value, size, options), max_pool(x.ref, down, across))
                 : x.then(ts::avg_pool2d(x.value, size, options), avg_pool(x.ref, down, across));
}

}  // namespace testing
