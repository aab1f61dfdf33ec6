#pragma once

#include <array>
#include <cmath>

#include "tsched/aten/entries/common.hpp"
#include "tsched/aten/entries/taps.hpp"
#include "tsched/ops/api/conv/upsample.hpp"

namespace tsched::detail::entries {

enum class Sampling : std::uint8_t { nearest, nearest_exact, linear, cubic };

/// How one axis is resized.
struct Resizing {
  Sampling sampling;
  bool antialias;
  bool align_corners;
  std::int64_t in;
  std::int64_t out;
  /// The factor that the user gave, or 0. The output's size is rounded from it.
  double factor;
  bool is_f64;

  /// PyTorch finds positions in f32, but for blending f64, and a nearest pixel depends on that.
  [[nodiscard]] double rounded(double x) const {
    return is_f64 && sampling >= Sampling::linear ? x : static_cast<float>(x);
  }

  /// Input pixels for each output pixel.
  [[nodiscard]] double step() const {
    if (align_corners) return out > 1 ? rounded(static_cast<double>(in - 1) / static_cast<double>(out - 1)) : 0;
    return rounded(factor > 0 ? 1 / factor : static_cast<double>(in) / static_cast<double>(out));
  }

  [[nodiscard]] bool is_whole() const {
    return !align_corners && !antialias && out % in == 0 &&
           (factor == 0 || factor * static_cast<double>(in) == static_cast<double>(out));
  }

  /// A triangle, or Keys's cubic.
  [[nodiscard]] double weight(double distance) const {
    const double x = std::abs(distance);
    const double a = antialias ? -0.5 : -0.75;
    if (sampling == Sampling::linear) return std::max(1 - x, 0.0);
    return x < 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
  }

  [[nodiscard]] std::vector<Tap> taps(std::int64_t output) const {
    const auto at = static_cast<double>(output);
    if (sampling == Sampling::nearest)
      return {{in == out ? output : out == 2 * in ? output / 2 : static_cast<std::int64_t>(rounded(at * step()))}};
    if (sampling == Sampling::nearest_exact) return {{static_cast<std::int64_t>(rounded((at + 0.5) * step()))}};
    if (in == out && sampling == Sampling::linear && !antialias) return {{output}};
    const double centre = rounded(align_corners && !antialias ? at * step() : rounded((at + 0.5) * step()) - 0.5);
    const double stretch = antialias ? std::max(step(), 1.0) : 1;
    const double reach = (sampling == Sampling::linear ? 1 : 2) * stretch;
    std::vector<Tap> found;
    double total = 0;
    for (auto i = static_cast<std::int64_t>(std::floor(centre - reach)) + 1; static_cast<double>(i) < centre + reach;
         ++i) {
      // Taps beyond the edge take the edge's pixel, but with antialiasing they do not count.
      if (antialias && (i < 0 || i >= in)) continue;
      found.push_back({i, weight((static_cast<double>(i) - centre) / stretch)});
      total += found.back().weight;
    }
    for (Tap& tap : found) tap.weight /= total;
    return found;
  }
};

[[nodiscard]] inline std::vector<double> scale_factors(Call& c, int axes) {
  if (c.has("scale_factors")) {
    const auto* factors = std::get_if<std::vector<double>>(&c.argument("scale_factors"));
    if (factors == nullptr) fail("the argument 'scale_factors' is not a list of reals");
    return *factors;
  }
  constexpr std::array names{"scales_d", "scales_h", "scales_w"};
  std::vector<double> factors;
  for (int i = 0; i < axes; ++i) factors.push_back(c.number(axes == 1 ? "scales" : names.at(3 - axes + i), 0));
  return factors;
}

[[nodiscard]] inline Value interpolated(Call& c, Sampling sampling, bool antialias = false) {
  c.ignore({"output_size"});
  Value x = given(c, c.has("input") ? "input" : "self");
  const std::vector<double> factors = scale_factors(c, x.rank() - 2);
  std::vector<Resizing> axes;
  for (int axis = 2; axis < x.rank(); ++axis) {
    const Extent in = x.shape()[axis];
    const Extent out = c.result().shape.at(axis);
    if (known(in) == 0 || known(out) == 0) fail("the image is empty");
    const double factor = factors.at(axis - 2);
    if (factor != 0 && !(std::abs(factor * static_cast<double>(in.value()) - static_cast<double>(out.value())) <= 1))
      fail("a factor of ", factor, " does not give ", out, " pixels from ", in);
    axes.push_back({sampling, antialias, c.flag("align_corners", false), in.value(), out.value(), factor,
                    x.dtype() == DType::f64});
  }
  if (axes.size() == 2 && axes[0].is_whole() && axes[1].is_whole() && sampling != Sampling::cubic &&
      is_real(x.dtype()) && x.dtype() != DType::f64) {
    const Pair by(static_cast<int>(axes[0].out / axes[0].in), static_cast<int>(axes[1].out / axes[1].in));
    x = channels_last(x);
    return channels_first(sampling == Sampling::linear ? upsample_bilinear2d(x, by) : upsample_nearest2d(x, by));
  }
  x = channels_last(cast(x, working_type(x.dtype())));
  for (int axis = x.rank() - 1; axis-- > 1;) {
    const Resizing& each = axes[axis - 1];
    x = Taps(c.graph(), each.in, each.out, [&](std::int64_t output) {
          return each.taps(output);
        }).weighted_sum(x, axis);
  }
  return channels_first(is_real(c.result().dtype) ? x : x + 0.5);
}

inline void add_interpolation(Table& table) {
  // clang-format off
  add_rows(table, {
    {"upsample_nearest1d upsample_nearest2d upsample_nearest3d", [](Call& c) {
      return interpolated(c, Sampling::nearest);
    }},
    {"_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", [](Call& c) {
      return interpolated(c, Sampling::nearest_exact);
    }},
    {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d", [](Call& c) {
      return interpolated(c, Sampling::linear);
    }},
    {"upsample_bicubic2d", [](Call& c) { return interpolated(c, Sampling::cubic); }},
    {"_upsample_bilinear2d_aa", [](Call& c) { return interpolated(c, Sampling::linear, true); }},
    {"_upsample_bicubic2d_aa", [](Call& c) { return interpolated(c, Sampling::cubic, true); }},
  });
  // clang-format on
}

}  // namespace tsched::detail::entries
