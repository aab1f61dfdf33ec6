#pragma once

// What batch norm and group norm share: a mean and a variance from one pass, and the formula that applies them.

#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

#include "tsched/ops/reduce.hpp"

namespace tsched::detail {

/// A typical element along the axes: the median of three, so that no outlier is taken.
struct Pivot {
  static constexpr std::string_view name = "pivot";
  Axes axes;

  bool operator==(const Pivot&) const = default;

  [[nodiscard]] Scalar element(const Cursor& at) const {
    // Sampling at irrational fractions of each axis avoids borders, corners and centres, where data is often atypical.
    const Scalar a = sample(at, std::numbers::inv_pi / 2);
    const Scalar b = sample(at, std::numbers::log10e);
    const Scalar c = sample(at, std::numbers::ln2);
    return maximum(minimum(a, b), minimum(maximum(a, b), c));
  }

 private:
  [[nodiscard]] Scalar sample(const Cursor& at, double share) const {
    const Sizes sizes = at.input(0).sizes();
    Coordinates place = at.coordinates();
    for (const int axis : axes) {
      double whole = 0;
      share = std::modf(share * static_cast<double>(sizes[axis]), &whole);
      place[axis] = at.index(static_cast<std::int64_t>(whole));
    }
    return at.load(0, place);
  }
};

/// x - pivot where the flag is set, and otherwise 0. Ordinary data sets no flag, so its sums are planned as skipped.
struct RareDistance {
  static constexpr std::string_view name = "distance";
  Scalar operator()(Scalar flag, Scalar x, Scalar pivot) const { return where(flag, x - pivot, 0); }
};

/// In f32. They keep the axes, with extent 1.
struct Moments {
  Value mean;
  Value variance;
};

/// The moments of the f32 distances from a pivot. They keep their digits while its own distance from the mean is no
/// more than a few deviations.
[[nodiscard]] inline Moments moments_of_distances(Value distances, const Axes& axes) {
  const Value mean = mean_keeping(distances, axes);
  return {mean, maximum(mean_keeping(distances * distances, axes) - mean * mean, 0)};
}

[[nodiscard]] inline Moments moments_of(Value x, const Axes& axes) {
  const Value pivot = emit(Pivot{axes}, {x}, reduced_type({DType::f32, x.shape()}, axes));
  const auto [offset, variance] = moments_of_distances(zip(Subtract{}, {x, pivot}, DType::f32), axes);
  return {pivot + offset, variance};
}

/// (x - mean) * scale + bias. With the mean folded into the bias, a large one would leave its rounding error behind.
struct Normalize {
  static constexpr std::string_view name = "normalize";
  Scalar operator()(Scalar x, Scalar mean, Scalar scale, Scalar bias) const { return fma(x - mean, scale, bias); }

  static Values gradient(const Backward& b) {
    const Value grad = widen(b.grad());
    const Value scaled = grad * b.input(2);
    return {cast(scaled, b.input(0).dtype()), -scaled, grad * zip(Subtract{}, {b.input(0), b.input(1)}, DType::f32),
            grad};
  }
};

/// For x of any real type, and f32 factors that broadcast to it.
[[nodiscard]] inline Value normalize(Value x, Value mean, Value scale, Value bias, DType result) {
  return zip(Normalize{}, {x, mean, scale, bias}, result);
}

}  // namespace tsched::detail
