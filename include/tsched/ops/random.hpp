#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "tsched/ops/api/random.hpp"
#include "tsched/ops/arithmetic.hpp"

namespace tsched::detail {

inline constexpr std::string_view seed_key = "random.seed";
inline constexpr std::string_view random_step_key = "random.step";

/// (seed, step) to the key of one random op in this step.
struct RandomKey {
  static constexpr std::string_view name = "random key";
  std::int64_t identity = 0;

  bool operator==(const RandomKey&) const = default;
  Scalar operator()(Scalar seed, Scalar step) const {
    return mix(mix(mix(step.literal(0), seed), step), step.literal(static_cast<double>(identity)));
  }
};

/// A pure function of the key and the element's index, so it may be recomputed like any other op.
struct Uniform {
  static constexpr std::string_view name = "uniform";
  /// Its elements follow those of the ranks before, as its rows do in the whole batch.
  int rank = 0;
  bool operator==(const Uniform&) const = default;

  [[nodiscard]] Scalar element(const Cursor& at) const {
    const Scalar index = at.offset().scalar();
    const std::int64_t first = rank * at.result().elements();
    return unit_interval(mix(at.load(0, {}), first == 0 ? index : index.to(DType::i64) + static_cast<double>(first)));
  }
};

/// The seed and the step. Where the caller gives each call its seed, no steps are counted.
[[nodiscard]] inline Values random_source(Graph& graph, Site site) {
  GraphData& data = data_of(graph);
  if (const ReadInput given{std::string(seed_key)}; data.named.contains(title_of(given))) {
    const Value seed = data.declare(given, {DType::i64}, site);
    return {seed, seed};
  }
  const Value seed = data.state(std::string(seed_key), {DType::i64}, Role::progress, {}, site);
  const Value step = data.state(std::string(random_step_key), {DType::i64}, Role::progress, {}, site);
  if (data.random_ops == 0) assign(step, add(step, 1, site), site);
  return {seed, step};
}

/// The i64 key of a new random op, which is another at every step.
[[nodiscard]] inline Value random_key(Graph& graph, Site site) {
  GraphData& data = data_of(graph);
  const Values source = random_source(graph, site);
  Value key = emit(RandomKey{data.random_ops++}, source, {DType::i64}, site);
  for (const Value& loop_step : data.loop_steps)
    key = emit(RandomKey{-1}, {key, cast(loop_step, DType::i64, site)}, {DType::i64}, site);
  return key;
}

/// Fresh f32 numbers in [0, 1) at every step.
[[nodiscard]] inline Value uniform(Graph& graph, Dims shape, Site site) {
  return emit(Uniform{}, {random_key(graph, site)}, {DType::f32, std::move(shape)}, site);
}

}  // namespace tsched::detail
