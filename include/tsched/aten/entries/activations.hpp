#pragma once

#include "tsched/aten/entries/common.hpp"
#include "tsched/ops/api/activations.hpp"
#include "tsched/ops/api/gradient.hpp"
#include "tsched/ops/api/math.hpp"
#include "tsched/ops/api/reduce.hpp"
#include "tsched/ops/api/softmax.hpp"

namespace tsched::detail::entries {

inline Value gelu_entry(Call& c) {
  const std::string form = c.text("approximate", "none");
  if (form != "none" && form != "tanh") fail("the approximation '", form, "' is not supported");
  return form == "tanh" ? gelu_tanh(given(c)) : gelu(given(c));
}

/// Unlike `clamp`, it passes no gradient at a bound.
inline Value hardtanh_entry(Call& c) {
  const Value x = given(c);
  const double low = c.number("min_val", -1);
  const double high = c.number("max_val", 1);
  if (low == 0 && high == 6 && is_real(x.dtype())) return relu6(x);
  return where(x <= low, low, where(x >= high, high, x));
}

[[nodiscard]] inline Value exponential_linear(Value x, double alpha, double scale, double input_scale) {
  return where(x > 0, x, expm1(where(x > 0, 0, x) * input_scale) * alpha) * scale;
}

[[nodiscard]] inline Value hard_sigmoid(Value x) { return relu6(x + 3) * (1.0 / 6); }

inline Value softmax_entry(Call& c) {
  c.ignore({"half_to_float"});
  return as_result(c, softmax(at_least_1d(given(c)), c.axis("dim", c.tensor().rank())));
}

inline void add_activations(Table& table) {
  // clang-format off
  add_rows(table, {
    {"relu", [](Call& c) { return is_real(c.result().dtype) ? relu(given(c)) : maximum(given(c), 0); }},
    {"relu6", [](Call& c) { return relu6(given(c)); }},
    {"leaky_relu", [](Call& c) { return leaky_relu(given(c), c.number("negative_slope", 0.01)); }},
    {"prelu", [](Call& c) {
      const Value x = at_least_1d(given(c));
      return as_result(c, where(x > 0, x, x * along(flat(given(c, "weight")), 1, x.rank())));
    }},
    {"threshold", [](Call& c) { return where(given(c) <= c.number("threshold"), given(c, "value"), given(c)); }},
    {"hardtanh", hardtanh_entry},
    {"hardshrink", [](Call& c) { return where(abs(given(c)) <= c.number("lambd", 0.5), 0, given(c)); }},
    {"softshrink", [](Call& c) { return wide(c) - clamp(wide(c), -c.number("lambd", 0.5), c.number("lambd", 0.5)); }},
    {"sigmoid special_expit", [](Call& c) { return sigmoid(given(c)); }},
    {"log_sigmoid", [](Call& c) { return -softplus(-given(c)); }},
    {"hardsigmoid", [](Call& c) { return hard_sigmoid(wide(c)); }},
    {"hardswish", [](Call& c) {
      const Value x = wide(c);
      return x * hard_sigmoid(x);
    }},
    {"silu", [](Call& c) { return silu(given(c)); }},
    {"gelu", gelu_entry},
    {"mish", [](Call& c) { return wide(c) * tanh(softplus(wide(c))); }},
    {"softplus", [](Call& c) { return softplus(given(c), {c.number("beta", 1), c.number("threshold", 20)}); }},
    {"elu", [](Call& c) {
      return exponential_linear(wide(c), c.number("alpha", 1), c.number("scale", 1), c.number("input_scale", 1));
    }},
    {"celu", [](Call& c) { return exponential_linear(wide(c), c.number("alpha", 1), 1, 1 / c.number("alpha", 1)); }},
    {"selu", [](Call& c) { return exponential_linear(wide(c), 1.6732632423543772, 1.0507009873554805, 1); }},
    {"glu", [](Call& c) {
      const Value x = given(c);
      const int axis = c.axis("dim", x.rank(), -1);
      const Extent half = c.result().shape.at(axis);
      return narrowed(x, axis, 0, half) * sigmoid(narrowed(x, axis, half, half));
    }},
    {"softmax _softmax special_softmax", softmax_entry},
    {"_safe_softmax", [](Call& c) {
      const Value x = given(c);
      const int axis = c.axis("dim", x.rank());
      const Value hidden = unsqueezed(all(tsched::equal(x, -HUGE_VAL), {axis}), axis);
      return where(hidden, 0, softmax(where(hidden, 0, x), axis));
    }},
    {"log_softmax _log_softmax special_log_softmax", [](Call& c) {
      c.ignore({"half_to_float"});
      return as_result(c, log_softmax(at_least_1d(given(c)), c.axis("dim", c.tensor().rank())));
    }},
  });
  // clang-format on
}

}  // namespace tsched::detail::entries
