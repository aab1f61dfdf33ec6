#pragma once

// Reading an image at coordinates that are data.

#include <cstdint>
#include <utility>
#include <vector>

#include "tsched/aten/entries/common.hpp"
#include "tsched/ops/api/indexing/gather.hpp"
#include "tsched/ops/api/math.hpp"
#include "tsched/ops/api/rounding.hpp"

namespace tsched::detail::entries {

/// One axis of `grid_sample`. The numbers of both enums are PyTorch's.
struct SampledAxis {
  enum class Blend : std::uint8_t { linear, nearest, cubic };
  enum class Outside : std::uint8_t { zeros, border, reflection };

  struct Read {
    Value index;
    Value weight;
  };

  Blend blend;
  Outside outside;
  bool align_corners;
  double size;

  /// The grid runs from -1 to 1.
  [[nodiscard]] std::vector<Read> reads(Value grid) const {
    const Value at = align_corners ? (grid + 1) / 2 * (size - 1) : ((grid + 1) * size - 1) / 2;
    if (blend == Blend::nearest) return {read(round(brought_in(at)), filled(at, 1))};
    if (blend == Blend::linear) {
      const Value inside = brought_in(at);
      const Value past = inside - floor(inside);
      return {read(floor(inside), 1 - past), read(floor(inside) + 1, past)};
    }
    constexpr double a = -0.75;
    const Value past = at - floor(at);
    std::vector<Read> all;
    for (const int tap : {-1, 0, 1, 2}) {
      const Value x = tap > 0 ? tap - past : past - tap;
      const Value weight = tap == 0 || tap == 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * a;
      all.push_back(read(brought_in(floor(at) + tap), weight));
    }
    return all;
  }

 private:
  [[nodiscard]] Value brought_in(Value at) const {
    if (outside == Outside::zeros) return at;
    if (outside == Outside::reflection && size > 1) {
      const double low = align_corners ? 0 : -0.5;
      const double span = size - 1 - 2 * low;
      const Value lap = remainder(at - low, 2 * span);
      at = where(lap < span, lap, 2 * span - lap) + low;
    }
    return where(at <= 0, 0, where(at >= size - 1, size - 1, at));
  }

  [[nodiscard]] Read read(Value at, Value weight) const {
    const Value is_inside = logical_and(at >= 0, at < size);
    return {cast(where(is_inside, at, 0), DType::i64), where(is_inside, weight, 0)};
  }
};

inline Value grid_sample_entry(Call& c) {
  const Value image = channels_last(wide(c, "input"));
  const Value grid = wide(c, "grid");
  const int last = image.rank() - 1;
  const std::int64_t blend = c.integer("interpolation_mode");
  const std::int64_t outside = c.integer("padding_mode");
  if (last > 4 || std::min(blend, outside) < 0 || std::max(blend, outside) > 2)
    fail("its modes or its rank are unknown");
  const auto coordinate = [&](int axis) { return regrouped(narrowed(grid, last, last - 1 - axis, 1), last, {}); };

  // The indices and the weight of each corner, by one more axis at a time.
  std::vector<std::pair<Values, Value>> corners{{{places(coordinate(1), 0)}, filled(coordinate(1), 1)}};
  for (int axis = 1; axis < last; ++axis) {
    const SampledAxis sampled{static_cast<SampledAxis::Blend>(blend), static_cast<SampledAxis::Outside>(outside),
                              c.flag("align_corners"), static_cast<double>(known(image.shape()[axis]))};
    const auto fewer = std::exchange(corners, {});
    for (const SampledAxis::Read& read : sampled.reads(coordinate(axis))) {
      for (const auto& [indices, weight] : fewer)
        corners.emplace_back(indices, weight * read.weight).first.push_back(read.index);
    }
  }
  Value total;
  for (const auto& [indices, weight] : corners) {
    const Value term = index(image, indices) * unsqueezed(weight, last);
    total = total ? total + term : term;
  }
  return channels_first(total);
}

inline Value affine_grid_entry(Call& c) {
  c.ignore({"size"});
  const Value theta = wide(c, "theta");
  const int rank = c.result().rank();
  const int axes = rank - 2;
  const auto column = [&](int which) {
    return reshape(narrowed(theta, 2, which, 1), chained({{theta.shape()[0]}, Dims(axes, 1), {axes}}));
  };
  Value grid = column(axes);
  for (int axis = 1; axis <= axes; ++axis) {
    const Extent size = c.result().shape[axis];
    const double span = static_cast<double>(std::max<std::int64_t>(known(size) - (c.flag("align_corners") ? 1 : 0), 1));
    const Value steps = cast(counting(c.graph(), size) * 2 + (1 - known(size)), theta.dtype());
    grid = grid + column(axes - axis) * along(steps / span, axis, rank);
  }
  return grid;
}

inline void add_sampling(Table& table) {
  add_rows(table, {{"grid_sampler grid_sampler_2d grid_sampler_3d", grid_sample_entry},
                   {"affine_grid_generator", affine_grid_entry}});
}

}  // namespace tsched::detail::entries
