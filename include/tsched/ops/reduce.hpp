#pragma once

#include <cstdint>
#include <numeric>
#include <string_view>

#include "tsched/ops/api/reduce.hpp"
#include "tsched/ops/arithmetic.hpp"

namespace tsched::detail {

/// How many elements of x each element of the result stands for.
[[nodiscard]] inline double group_size(const TensorType& x, const TensorType& result) {
  const std::int64_t count = x.elements() / result.elements();
  return static_cast<double>(count);
}

[[nodiscard]] inline Axes first_axes(int count) {
  Axes axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

/// It divides, since a product with the rounded reciprocal would miss the mean of equal elements.
[[nodiscard]] inline Value mean_keeping(Value x, const Axes& axes) {
  const Value total = sum_keeping(x, axes);
  return total / group_size(x.type(), total.type());
}

struct Mean {
  static constexpr std::string_view name = "mean";
  Axes axes;

  bool operator==(const Mean&) const = default;
  [[nodiscard]] Values decompose(const Call& call) const {
    const Value x = call.inputs[0];
    return {cast(mean_keeping(widen(x), axes), x.dtype())};
  }
  static Values gradient(const Backward& b) {
    return {broadcast(b.grad() * (1 / group_size(b.input().type(), b.result().type())), b.input().shape())};
  }
};

/// (x, its largest or smallest element) to whether x is that one, which a NaN always is.
struct Attains {
  static constexpr std::string_view name = "compare";
  Scalar operator()(Scalar x, Scalar extreme) const { return equal(x, extreme) || !equal(x, x); }
};

struct Extremum {
  static constexpr std::string_view name = "max or min";
  Reduction reduction;

  bool operator==(const Extremum&) const = default;
  /// Ties share the gradient evenly.
  [[nodiscard]] Values gradient(const Backward& b) const {
    const Value hit = zip(Attains{}, {b.input(), b.result()}, DType::boolean);
    const Value share = widen(b.grad()) / sum_keeping(cast(hit, real_type(b.grad().dtype())), reduction.axes);
    return {where(hit, cast(share, b.grad().dtype()), 0)};
  }
};

[[nodiscard]] inline Value extremum_keeping(Opcode opcode, Value x, const Axes& axes, Site site = {}) {
  return axes.empty() ? x : emit(Extremum{{opcode, axes}}, {x}, reduced_type(x.type(), axes), site);
}

/// No axes means all.
[[nodiscard]] inline Axes reduced_axes(std::string_view op, Value x, const Axes& axes, Site site) {
  return axes.empty() ? first_axes(x.rank()) : checked_axes(op, x, axes, site);
}

[[nodiscard]] inline Value drop_axes(Value x, const Axes& sorted, Site site) {
  Dims shape = x.shape();
  for (std::size_t i = sorted.size(); i-- > 0;) shape.erase(shape.begin() + sorted[i]);
  return reshape(x, shape, site);
}

[[nodiscard]] inline Value extremum(Opcode opcode, Value x, const Axes& axes, Site site) {
  const Axes sorted = reduced_axes(Extremum::name, x, axes, site);
  return drop_axes(extremum_keeping(opcode, x, sorted, site), sorted, site);
}

}  // namespace tsched::detail
