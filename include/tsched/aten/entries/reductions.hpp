#pragma once

#include <cmath>
#include <utility>

#include "tsched/aten/entries/common.hpp"
#include "tsched/aten/entries/functions.hpp"
#include "tsched/ops/api/indexing/cumsum.hpp"
#include "tsched/ops/api/math.hpp"
#include "tsched/ops/api/reduce.hpp"

namespace tsched::detail::entries {

/// A tensor and the axes that "dim" names, or all of them.
struct Reduction {
  using Reducer = Value (*)(Value, const std::vector<int>&, Site);

  Value x;
  std::vector<int> axes;

  Reduction(Call& c, Value operand) : x(at_least_1d(operand)), axes(axis_list(c, "dim", x.rank())) {
    c.ignore({"keepdim"});
    if (axes.empty()) axes = axes_from(0, x.rank());
  }

  Reduction(Value operand, std::vector<int> which) : x(operand), axes(std::move(which)) {}

  /// The reduced axes stay, with extents of 1.
  [[nodiscard]] Value keeping(Reducer reducer, Value terms) const {
    Dims shape = x.shape();
    for (const int axis : axes) shape[axis] = 1;
    return reshape(reducer(terms, axes, Site::current()), shape);
  }

  [[nodiscard]] Extent count() const {
    Extent total = 1;
    for (const int axis : axes) total = total * x.shape()[axis];
    return total;
  }
};

[[nodiscard]] inline Value reduced(Call& c, Reduction::Reducer reducer, Value x) {
  const Reduction over(c, x);
  return as_result(c, reducer(over.x, over.axes, Site::current()));
}

/// An empty list of axes means none here, unlike elsewhere.
[[nodiscard]] inline Value reduced_truths(Call& c, Reduction::Reducer reducer) {
  c.ignore({"keepdim"});
  return c.has("dim") && c.extents("dim").empty() ? truths(c) : reduced(c, reducer, truths(c));
}

/// Integers add up as i64, and then wrap.
[[nodiscard]] inline Value summand(Call& c) {
  return is_real(c.result().dtype) ? given(c) : cast(given(c), DType::i64);
}

/// The first largest or least element along an axis, and its index. It alone gets the gradient.
[[nodiscard]] inline Values extreme(Call& c, bool largest) {
  c.ignore({"keepdim"});
  const Value x = c.has("dim") ? at_least_1d(c.tensor()) : flat(c.tensor());
  const int axis = c.axis("dim", x.rank(), 0);
  const Value keys = is_real(x.dtype()) ? x : cast(x, DType::i64);
  const Value best = unsqueezed(argmax(largest ? keys : is_real(x.dtype()) ? -keys : -keys - 1, axis), axis);
  return {as_result(c, picked(x, axis, best)), as_result(c, best)};
}

/// A root whose gradient at 0 is 0, as for PyTorch's norms and deviations.
[[nodiscard]] inline Value root(Value x, double degree = 2) {
  const Value is_zero = tsched::equal(x, 0);
  const Value positive = where(is_zero, 1, x);
  return where(is_zero, degree > 0 ? 0 : HUGE_VAL, degree == 2 ? sqrt(positive) : pow(positive, 1 / degree));
}

/// The variance and the mean.
inline Values moments_entry(Call& c) {
  const Reduction over(c, wide(c));
  const Value centre = over.keeping(mean, over.x);
  const Value distance = over.x - centre;
  const double correction = c.number("correction", c.flag("unbiased", true) ? 1 : 0);
  const Value freedom = maximum(extent_value(c.graph(), over.count(), centre.dtype()) - correction, 0);
  return {as_result(c, over.keeping(sum, distance * distance) / freedom), as_result(c, centre)};
}

[[nodiscard]] inline Value vector_norm(const Reduction& over, double order) {
  if (order == 2) return root(over.keeping(sum, over.x * over.x));
  const Value size = abs(over.x);
  if (order == 1) return over.keeping(sum, size);
  if (std::isinf(order)) return order > 0 ? over.keeping(max, size) : over.keeping(min, size);
  if (order == 0) return over.keeping(sum, cast(not_equal(size, 0), size.dtype()));
  const Value is_zero = tsched::equal(size, 0);
  return root(over.keeping(sum, where(is_zero, order > 0 ? 0 : HUGE_VAL, pow(where(is_zero, 1, size), order))), order);
}

[[nodiscard]] inline Value norm_entry(Call& c, std::string_view order) {
  return as_result(c, vector_norm(Reduction(c, wide(c)), c.number(order, 2)));
}

/// All but those that need singular values.
inline Value matrix_norm_entry(Call& c) {
  const Value x = wide(c);
  c.ignore({"keepdim"});
  const Reduction over(x,
                       c.has("dim") ? axis_list(c, "dim", x.rank()) : axes_from(std::max(x.rank() - 2, 0), x.rank()));
  const bool is_named = !c.has("ord") || std::holds_alternative<std::string>(c.argument("ord"));
  if (is_named && c.text("ord", "fro") == "fro") return as_result(c, vector_norm(over, 2));
  if (is_named || std::abs(c.number("ord")) == 2) fail("a norm that needs singular values is not supported");
  const int summed = over.axes.at(std::isinf(c.number("ord")) ? 1 : 0);
  const Value sums = unsqueezed(sum(abs(x), {summed}), summed);
  return as_result(c, c.number("ord") > 0 ? max(sums, over.axes) : min(sums, over.axes));
}

/// Scales down each slice along the axis whose norm is too large.
inline Value renorm_entry(Call& c) {
  const Value x = wide(c);
  std::vector<int> others = axes_from(0, x.rank());
  std::erase(others, c.axis("dim", x.rank()));
  const Value norm = vector_norm(Reduction(x, others), c.number("p"));
  return x * where(norm > c.number("maxnorm"), c.number("maxnorm") / (norm + 1e-7), 1);
}

inline Value sum_to_size_entry(Call& c) {
  c.ignore({"size"});
  const Value x = summand(c);
  const Dims shape = broadcast_shape(Dims(x.rank(), 1), c.result().shape);
  std::vector<int> axes = axes_from(0, x.rank());
  std::erase_if(axes, [&](int axis) { return shape.at(axis) != 1; });
  return as_result(c, axes.empty() ? x : sum(x, axes));
}

inline Value logsumexp_entry(Call& c) {
  const Reduction over(c, wide(c));
  const Value peak = stop_gradient(over.keeping(max, over.x));
  const Value shift = where(abs(peak) < HUGE_VAL, peak, 0);
  return as_result(c, log(over.keeping(sum, exp(over.x - shift))) + shift);
}

[[nodiscard]] inline Value running_product(Value x, int axis) {
  return running(x, axis, [](Value earlier, Value later) { return earlier * later; });
}

inline Value prod_entry(Call& c) {
  c.ignore({"keepdim"});
  const Value x = c.has("dim") ? at_least_1d(summand(c)) : flat(summand(c));
  const int axis = c.axis("dim", x.rank(), 0);
  return as_result(c, narrowed(running_product(x, axis), axis, x.shape()[axis] - 1, 1));
}

inline void add_reductions(Table& table) {
  // clang-format off
  add_rows(table, {
    {"sum", [](Call& c) { return reduced(c, sum, summand(c)); }},
    {"mean", [](Call& c) { return reduced(c, mean, given(c)); }},
    {"sum_to_size", sum_to_size_entry},
    {"nansum", [](Call& c) { return reduced(c, sum, where(is_nan(c.tensor()), 0, summand(c))); }},
    {"nanmean", [](Call& c) {
      const Value counts = logical_not(is_nan(wide(c)));
      return reduced(c, sum, where(counts, wide(c), 0)) / reduced(c, sum, cast(counts, wide(c).dtype()));
    }},
    {"aminmax", [](Call& c) { return Values{reduced(c, min, summand(c)), reduced(c, max, summand(c))}; }},
    {"amax max.default", [](Call& c) { return reduced(c, max, summand(c)); }},
    {"amin min.default", [](Call& c) { return reduced(c, min, summand(c)); }},
    {"any", [](Call& c) { return reduced_truths(c, any); }},
    {"all", [](Call& c) { return reduced_truths(c, all); }},
    {"count_nonzero", [](Call& c) { return reduced(c, sum, cast(truths(c), DType::i64)); }},
    {"max.dim", [](Call& c) { return extreme(c, true); }},
    {"min.dim", [](Call& c) { return extreme(c, false); }},
    {"argmax", [](Call& c) { return extreme(c, true)[1]; }},
    {"argmin", [](Call& c) { return extreme(c, false)[1]; }},
    {"var", [](Call& c) { return moments_entry(c)[0]; }},
    {"std", [](Call& c) { return root(moments_entry(c)[0]); }},
    {"var_mean", moments_entry},
    {"std_mean", [](Call& c) {
      const Values both = moments_entry(c);
      return Values{root(both[0]), both[1]};
    }},
    {"linalg_vector_norm", [](Call& c) { return norm_entry(c, "ord"); }},
    {"norm frobenius_norm", [](Call& c) { return norm_entry(c, "p"); }},
    {"linalg_norm", [](Call& c) {
      return c.has("ord") && Reduction(c, c.tensor()).axes.size() > 1 ? matrix_norm_entry(c) : norm_entry(c, "ord");
    }},
    {"linalg_matrix_norm", matrix_norm_entry},
    {"renorm", renorm_entry},
    {"logsumexp special_logsumexp", logsumexp_entry},
    {"prod", prod_entry},
    {"cumsum", [](Call& c) { return as_result(c, cumsum(at_least_1d(summand(c)), c.axis("dim", c.tensor().rank()))); }},
    {"cumprod", [](Call& c) {
      return as_result(c, running_product(at_least_1d(summand(c)), c.axis("dim", c.tensor().rank())));
    }},
    {"logcumsumexp", [](Call& c) {
      return as_result(c, running(at_least_1d(wide(c)), c.axis("dim", c.tensor().rank()), log_add_exp));
    }},
  });
  // clang-format on
}

}  // namespace tsched::detail::entries
