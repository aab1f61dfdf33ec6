#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "tsched/ops/api/conv/upsample.hpp"
#include "tsched/ops/conv/pool.hpp"

namespace tsched::detail {

struct UpsampleNearest {
  static constexpr std::string_view name = "upsample_nearest2d";
  Pair factor;

  bool operator==(const UpsampleNearest&) const = default;
  [[nodiscard]] Sizes period() const { return Window{factor, factor}.period(); }
  [[nodiscard]] Scalar element(const Cursor& at) const {
    const Coordinates& c = at.coordinates();
    return at.load(0, {c[0], c[1] / factor.height, c[2] / factor.width, c[3]});
  }
  [[nodiscard]] Values gradient(const Backward& b) const {
    return {cast(emit(SumPool{{factor, factor}}, {b.grad()}, {DType::f32, b.input().shape()}), b.input().dtype())};
  }
};

/// A position along one axis, and its weight in a sum.
struct Blend {
  Index at;
  Scalar weight;
};

/// The weighted sum of the input over the given rows and columns. What lies outside it counts as zero.
[[nodiscard]] inline Scalar blended(const Cursor& at, const std::vector<Blend>& rows,
                                    const std::vector<Blend>& columns) {
  const Coordinates& c = at.coordinates();
  std::optional<Scalar> total;
  for (const Blend& row : rows) {
    std::optional<Scalar> line;
    for (const Blend& column : columns) {
      const Scalar x = at.load_or(0, {c[0], row.at, column.at, c[3]}, 0, {});
      line = line ? fma(x, column.weight, *line) : x * column.weight;
    }
    total = total ? fma(*line, row.weight, *total) : *line * row.weight;
  }
  return *total;
}

/// How far the centre of an output pixel lies past that of input pixel 0, in steps of 1 / (2 * factor) input pixels.
template <class Position>
  requires std::same_as<Position, int> || std::same_as<Position, Index>
[[nodiscard]] Position centre_of(const Position& output, int factor) {
  return output * 2 + (1 - factor);
}

struct UpsampleBilinearGrad {
  static constexpr std::string_view name = "upsample_bilinear2d gradient";
  Pair factor;

  bool operator==(const UpsampleBilinearGrad&) const = default;
  [[nodiscard]] int taps() const { return readers(factor.height) * readers(factor.width); }
  [[nodiscard]] Scalar element(const Cursor& at) const {
    return blended(at, along(at, 1, factor.height), along(at, 2, factor.width));
  }

  /// With large factors, a pass for each axis takes the sum of their taps and not the product.
  [[nodiscard]] std::optional<Values> decompose(const Call& call) const {
    if (taps() <= most_unrolled_taps || factor.height == 1 || factor.width == 1) return std::nullopt;
    TensorType lower{DType::f32, call.inputs[0].shape()};
    lower.shape[1] = call.results[0].shape[1];
    const Value rows = emit(UpsampleBilinearGrad{{factor.height, 1}}, call.inputs, lower);
    return Values{emit(UpsampleBilinearGrad{{1, factor.width}}, {rows}, call.results[0])};
  }

 private:
  /// How many output pixels have a share of one input pixel, along one axis.
  [[nodiscard]] static int readers(int by) { return 2 * by - by % 2; }

  [[nodiscard]] static std::vector<Blend> along(const Cursor& at, int axis, int by) {
    const Index& own = at.coordinates()[axis];
    std::vector<Blend> blends;
    for (int output = -(by / 2); std::ssize(blends) < readers(by); ++output) {
      const int distance = centre_of(output, by);
      // Beyond the centre of an edge pixel, there is no neighbour to share with.
      const Scalar is_edge = equal(own.scalar(), distance < 0 ? 0 : at.result().shape[axis].value() - 1);
      const Scalar share = at.constant(1 - std::abs(distance) / (2.0 * by), DType::f32);
      blends.push_back({own * by + output, where(is_edge, at.constant(1, DType::f32), share)});
    }
    return blends;
  }
};

struct UpsampleBilinear {
  static constexpr std::string_view name = "upsample_bilinear2d";
  Pair factor;

  bool operator==(const UpsampleBilinear&) const = default;
  [[nodiscard]] static int taps() { return 4; }
  [[nodiscard]] Sizes period() const { return Window{factor, factor}.period(); }
  [[nodiscard]] Scalar element(const Cursor& at) const {
    return blended(at, along(at, 1, factor.height), along(at, 2, factor.width));
  }
  [[nodiscard]] Values gradient(const Backward& b) const {
    return {emit(UpsampleBilinearGrad{factor}, {b.grad()}, b.input().type())};
  }

 private:
  [[nodiscard]] static std::vector<Blend> along(const Cursor& at, int axis, int by) {
    if (by == 1) return {{at.coordinates()[axis], at.constant(1, DType::f32)}};
    const std::int64_t extent = at.input(0).shape[axis].value();
    const Index centre = centre_of(at.coordinates()[axis], by);
    const Index before = centre / (2 * by);
    const Scalar past = (centre % (2 * by)).scalar().to(DType::f32) * (0.5 / by);
    return {{before.clamped(extent), 1 - past}, {(before + 1).clamped(extent), past}};
  }
};

[[nodiscard]] inline Value upsample(const Op& op, Value x, Pair factor, Site site) {
  // A window of one pixel checks that x is an image.
  TensorType result = pooled_type(op.name(), x, Window{}, false, site);
  if (factor.height < 1 || factor.width < 1) {
    reject(op.name(), x, site, "the factors must be positive, not ", factor.height, " and ", factor.width);
  }
  result.shape[1] = result.shape[1] * factor.height;
  result.shape[2] = result.shape[2] * factor.width;
  return factor == 1 ? x : emit(op, {x}, result, site);
}

}  // namespace tsched::detail
