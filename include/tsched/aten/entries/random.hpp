#pragma once

#include <cmath>
#include <numbers>

#include "tsched/aten/entries/common.hpp"
#include "tsched/aten/entries/creation.hpp"
#include "tsched/ops/api/check.hpp"
#include "tsched/ops/api/indexing/cumsum.hpp"
#include "tsched/ops/api/indexing/sort.hpp"
#include "tsched/ops/api/math.hpp"
#include "tsched/ops/api/random.hpp"
#include "tsched/ops/api/reduce.hpp"
#include "tsched/ops/api/rounding.hpp"

namespace tsched::detail::entries {

[[nodiscard]] inline Value random_like(Call& c) { return random_uniform(c.graph(), new_type(c).shape); }

/// f64 numbers of 48 random bits.
[[nodiscard]] inline Value fine_random_like(Call& c) {
  const Value coarse = cast(random_like(c), DType::f64);
  return coarse + cast(random_like(c), DType::f64) * 0x1p-24;
}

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

/// A dropped element becomes SELU's least value, and the result keeps a mean of 0 and a variance of 1.
inline Value alpha_dropout_entry(Call& c) {
  constexpr double least = -1.7580993408473766;
  const double chance = c.flag("train") && c.graph().mode() == Mode::training ? c.number("p") : 0;
  const Value x = cast(dropout_input(c), working_type(c.result().dtype));
  const Value kept = dropout_factors(c, x.rank()) > 0;
  if (chance == 1) return x * 0;
  return (where(kept, x, least) - least * chance) / std::sqrt((least * least * chance + 1) * (1 - chance));
}

/// Without replacement, the classes run a race, each with its weight as its rate. With it, each draw finds its place
/// among the running sums.
inline Value multinomial_entry(Call& c) {
  const Value weights = stop_gradient(c.operand("self", DType::f64));
  const int axis = weights.rank() - 1;
  const Extent draws = c.extent("num_samples");
  fail_if(logical_not(logical_and(weights >= 0, weights < HUGE_VAL)),
          "multinomial: a weight is negative or not finite");
  fail_if(max(weights, {axis}) <= 0, "multinomial: all weights are 0");
  if (!c.flag("replacement", false)) {
    const Value chance = cast(random_uniform(c.graph(), weights.shape()), DType::f64) + 0x1p-25;
    return topk(weights / -log(chance), draws, axis).indices;
  }
  const Value sums = cumsum(weights, axis);
  const Value points = fine_random_like(c) * unsqueezed(max(sums, {axis}), axis);
  return sum(cast(unsqueezed(sums, axis) <= unsqueezed(points, axis + 1), DType::i64), {-1});
}

inline void add_random(Table& table) {
  // clang-format off
  add_rows(table, {
    {"rand rand_like", random_like},
    {"uniform", [](Call& c) {
      return c.number("from", 0) + random_like(c) * (c.number("to", 1) - c.number("from", 0));
    }},
    {"randn randn_like", normal_like},
    {"normal_functional", [](Call& c) { return c.number("mean", 0) + normal_like(c) * c.number("std", 1); }},
    {"normal_", [](Call& c) { return c.number("mean", 0) + normal_like(c) * c.number("std", 1); }, Aliasing::in_place},
    {"normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor normal.float_float", [](Call& c) {
      const Value noise = cast(normal_like(c), working_type(c.result().dtype));
      return stop_gradient(wide(c, "mean") + (c.has("std") ? noise * wide(c, "std") : noise));
    }},
    {"randperm", [](Call& c) {
      c.ignore({"n"});
      return sort(fine_random_like(c), 0).indices;
    }},
    {"multinomial", multinomial_entry},
    {"exponential", [](Call& c) { return log1p(-random_like(c)) / -c.number("lambd", 1); }},
    {"randint randint_like", [](Call& c) {
      const double count = c.number("high") - c.number("low", 0);
      if (count < 1 || count > 0x1p32) fail("it can draw from 1 to 2^32 values, not ", count);
      return floor(fine_random_like(c) * count) + c.number("low", 0);
    }},
    {"bernoulli", bernoulli_entry},
    {"bernoulli_", [](Call& c) {
      if (c.has("p")) return bernoulli_entry(c);
      Call even = c.with("p", 0.5);
      c.ignore({"self"});
      return bernoulli_entry(even);
    }, Aliasing::in_place},
    {"feature_dropout", feature_dropout_entry},
    {"alpha_dropout", alpha_dropout_entry},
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
