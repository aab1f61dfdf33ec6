#pragma once

#include <numbers>

#include "tsched/aten/entries/common.hpp"
#include "tsched/ops/api/check.hpp"
#include "tsched/ops/api/gradient.hpp"
#include "tsched/ops/api/math.hpp"
#include "tsched/ops/api/random.hpp"
#include "tsched/ops/api/rounding.hpp"

namespace tsched::detail::entries {

/// For an op whose tensor and sizes only give the result's type.
[[nodiscard]] inline const TensorType& new_type(Call& c) {
  c.ignore({"self", "size", "stride"});
  return c.result();
}

inline Value arange_entry(Call& c) {
  c.ignore({"end"});
  const DType type = is_real(c.result().dtype) ? working_type(c.result().dtype) : DType::i64;
  Value x = cast(counting(c.graph(), c.result().count()), type);
  if (c.has("step")) x = x * c.operand("step", type);
  return c.has("start") ? x + c.operand("start", type) : x;
}

/// Each half counts from its own end, so both ends are exact.
inline Value linspace_entry(Call& c) {
  const Extent steps = c.extent("steps");
  const DType type = is_real(c.result().dtype) ? working_type(c.result().dtype) : DType::f64;
  const Value start = c.operand("start", type);
  const Value end = c.operand("end", type);
  const Value i = cast(counting(c.graph(), steps), type);
  const Value last = maximum(extent_value(c.graph(), steps - 1, type), 1);
  const Value step = (end - start) / last;
  return where(i * 2 < last, start + step * i, end - step * (last - i));
}

[[nodiscard]] inline Value random_like(Call& c) { return random_uniform(c.graph(), new_type(c).shape); }

/// By the Box-Muller transform.
[[nodiscard]] inline Value normal_like(Call& c) {
  const Value radius = sqrt(-2 * log(1 - random_like(c)));
  return radius * cos(2 * std::numbers::pi * random_like(c));
}

/// In evaluation it gives its mean, so that stochastic depth, which divides by that, does nothing.
inline Value bernoulli_entry(Call& c) {
  const Value chance = stop_gradient(c.operand(c.has("p") ? "p" : "self", DType::f32));
  const bool draws = c.graph().mode() == Mode::training || !is_real(c.result().dtype);
  return draws ? random_like(c) < chance : broadcast(chance, new_type(c).shape);
}

/// Dropout in place has another name for its tensor.
[[nodiscard]] inline Value dropout_input(Call& c) { return given(c, c.has("self") ? "self" : "input"); }

/// What dropout multiplies by, for each element of the first `axes` axes.
[[nodiscard]] inline Value dropout_factors(Call& c, int axes) {
  const Value x = dropout_input(c);
  const Value ones = full(c.graph(), {DType::f32, extents_in(x.shape(), 0, axes)}, 1);
  const double chance = c.number("p");
  return along(dropout(ones, c.flag("train", true) ? chance : 0), axes - 1, x.rank());
}

inline Value dropout_entry(Call& c) {
  const double chance = c.number("p");
  return c.flag("train") && chance != 0 ? dropout(dropout_input(c), chance) : dropout_input(c);
}

inline Value feature_dropout_entry(Call& c) { return cast(dropout_input(c), DType::f32) * dropout_factors(c, 2); }

inline void add_creation(Table& table) {
  // clang-format off
  add_rows(table, {
    {"zeros zeros_like new_zeros zero empty empty_like new_empty empty_strided new_empty_strided",
     [](Call& c) { return full(c.graph(), new_type(c), 0); }},
    {"ones ones_like new_ones", [](Call& c) { return full(c.graph(), new_type(c), 1); }},
    {"full full_like new_full", [](Call& c) { return broadcast(given(c, "fill_value"), new_type(c).shape); }},
    {"fill", [](Call& c) { return broadcast(given(c, "value"), new_type(c).shape); }},
    {"copy", [](Call& c) { return broadcast(given(c, "src"), new_type(c).shape); }},
    {"scalar_tensor", [](Call& c) { return given(c, "s"); }},
    {"arange", arange_entry},
    {"linspace", linspace_entry},
    {"eye", [](Call& c) {
      c.ignore({"n", "m"});
      const Value like = full(c.graph(), c.result(), 0);
      return tsched::equal(places(like, 0), places(like, 1));
    }},
    {"one_hot", [](Call& c) {
      c.ignore({"num_classes"});
      const Value labels = unsqueezed(c.tensor(), c.tensor().rank());
      const Extent classes = c.result().shape.at(labels.rank() - 1);
      const Value end = extent_value(c.graph(), classes, DType::i64);
      fail_if(logical_or(labels < 0, labels >= end), "one_hot: a label is no class");
      return tsched::equal(labels, counting(c.graph(), classes));
    }},
    {"rand rand_like", random_like},
    {"uniform", [](Call& c) {
      return c.number("from", 0) + random_like(c) * (c.number("to", 1) - c.number("from", 0));
    }},
    {"randn randn_like", normal_like},
    {"normal_functional", [](Call& c) { return c.number("mean", 0) + normal_like(c) * c.number("std", 1); }},
    {"normal_", [](Call& c) { return c.number("mean", 0) + normal_like(c) * c.number("std", 1); }, Aliasing::in_place},
    {"exponential", [](Call& c) { return log1p(-random_like(c)) / -c.number("lambd", 1); }},
    {"randint randint_like", [](Call& c) {
      const double count = c.number("high") - c.number("low", 0);
      if (count < 1 || count > 0x1p24) fail("it can draw from 1 to 2^24 values, not ", count);
      const Value coarse = cast(random_like(c), DType::f64);
      return floor((coarse + cast(random_like(c), DType::f64) * 0x1p-24) * count) + c.number("low", 0);
    }},
    {"bernoulli", bernoulli_entry},
    {"bernoulli_", [](Call& c) {
      if (c.has("p")) return bernoulli_entry(c);
      Call even = c.with("p", 0.5);
      c.ignore({"self"});
      return bernoulli_entry(even);
    }, Aliasing::in_place},
    {"feature_dropout", feature_dropout_entry},
    {"dropout_", dropout_entry, Aliasing::in_place},
    {"native_dropout", [](Call& c) {
      const Value factors = dropout_factors(c, c.tensor("input").rank());
      return Values{wide(c, "input") * factors, factors > 0};
    }},
  });
  // clang-format on
  add_rows(table, {{"dropout", dropout_entry, Aliasing::unchanged}}, "input");
}

}  // namespace tsched::detail::entries
