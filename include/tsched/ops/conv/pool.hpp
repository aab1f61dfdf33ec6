#pragma once

#include <limits>
#include <optional>
#include <string_view>
#include <utility>

#include "tsched/ops/api/conv/pool.hpp"
#include "tsched/ops/api/sum.hpp"
#include "tsched/ops/conv/window.hpp"
#include "tsched/ops/reduce.hpp"

namespace tsched::detail {

inline constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// Larger windows are reduced in a loop, and not written out tap by tap.
inline constexpr int most_unrolled_taps = 25;

/// [n, h, w, c] to [n, windows down, windows across, taps, c].
struct Unfold {
  static constexpr std::string_view name = "unfold";
  Window window;
  double outside = 0;

  bool operator==(const Unfold&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const {
    const Coordinates& c = at.coordinates();
    Coordinates from = window.under({c[0], c[1], c[2], c[4]}, 0);
    from[1] = from[1] + c[3] / window.size.width;
    from[2] = from[2] + c[3] % window.size.width;
    return at.load_or(0, from, outside, {});
  }

  [[nodiscard]] Value of(Value x, Dims pooled) const {
    pooled.insert(pooled.begin() + 3, window.taps());
    return emit(*this, {x}, {x.dtype(), pooled});
  }
};

/// The element under one tap, or for a tap in the padding the nearest one, which is in the window too.
[[nodiscard]] inline Coordinates nearest_under(const Window& window, const Cursor& at, int tap) {
  Coordinates place = window.under(at.coordinates(), tap);
  for (const int axis : {1, 2}) place[axis] = place[axis].clamped(at.input(0).sizes()[axis]);
  return place;
}

/// The tap of each window's first largest element, or as in PyTorch of its last NaN.
struct MaxPoolTap {
  static constexpr std::string_view name = "max_pool2d index";
  Window window;

  bool operator==(const MaxPoolTap&) const = default;
  [[nodiscard]] int taps() const { return window.taps(); }

  [[nodiscard]] Scalar element(const Cursor& at) const {
    const Coordinates corner = window.under(at.coordinates(), 0);
    const auto read = [&](int tap) {
      const Coordinates place = nearest_under(window, at, tap);
      return std::pair(at.load(0, place), ((place[1] - corner[1]) * window.size.width + place[2] - corner[2]).scalar());
    };
    auto [best, best_tap] = read(0);
    for (int tap = 1; tap < taps(); ++tap) {
      const auto [x, own_tap] = read(tap);
      best_tap = where(best < x || !equal(x, x), own_tap, best_tap);
      best = maximum(best, x);
    }
    return best_tap;
  }

  [[nodiscard]] std::optional<Values> decompose(const Call& call) const {
    if (taps() <= most_unrolled_taps) return std::nullopt;
    const Value x = call.inputs[0];
    const Value windows = Unfold{window, minus_infinity}.of(x, call.results[0].shape);
    const Value tap = emit(x.graph(), Iota{3}, {DType::i32, windows.shape()});
    const Value inside = Unfold{window}.of(full_like(x, 1), call.results[0].shape) > 0;
    const Value largest = tsched::equal(windows, extremum_keeping(Opcode::reduce_max, windows, {3}));
    // A NaN's tap is negated, so that the least is the last.
    const Value ranks = where(tsched::equal(windows, windows), where(minimum(largest, inside), tap, taps()), -tap);
    const Value least = min(ranks, {3});
    return Values{cast(maximum(least, -least), call.results[0].dtype)};
  }
};

/// (output gradient, taps) to the input's gradient.
struct MaxPoolGrad {
  static constexpr std::string_view name = "max_pool2d gradient";
  Window window;

  bool operator==(const MaxPoolGrad&) const = default;
  [[nodiscard]] int taps() const { return window.overlap().height * window.overlap().width; }
  [[nodiscard]] Sizes period() const { return window.period(); }
  [[nodiscard]] Scalar element(const Cursor& at) const {
    std::optional<Scalar> total;
    for (const Window::Cover& cover : window.covering(at)) {
      const Scalar chosen = equal(at.load_or(1, cover.window, 0, cover.covers), cover.tap.scalar());
      const Scalar share = where(chosen, at.load_or(0, cover.window, 0, cover.covers), 0);
      total = total ? *total + share : share;
    }
    return total.value_or(at.constant(0, DType::f32));
  }
};

struct MaxPool {
  static constexpr std::string_view name = "max_pool2d";
  Window window;

  bool operator==(const MaxPool&) const = default;
  [[nodiscard]] int taps() const { return window.taps(); }

  [[nodiscard]] Scalar element(const Cursor& at) const {
    Scalar best = at.load(0, nearest_under(window, at, 0));
    for (int tap = 1; tap < taps(); ++tap) best = maximum(best, at.load(0, nearest_under(window, at, tap)));
    return best;
  }

  [[nodiscard]] std::optional<Values> decompose(const Call& call) const {
    if (taps() <= most_unrolled_taps) return std::nullopt;
    return Values{max(Unfold{window, minus_infinity}.of(call.inputs[0], call.results[0].shape), {3})};
  }

  [[nodiscard]] Values gradient(const Backward& b) const {
    const Value tap =
        emit(MaxPoolTap{window}, {b.input()}, {taps() <= 256 ? DType::u8 : DType::i32, b.result().shape()});
    return {emit(MaxPoolGrad{window}, {b.grad(), tap}, b.input().type())};
  }
};

/// One over the size of each window. Padding counts, and what hangs over it does not.
struct WindowWeight {
  static constexpr std::string_view name = "avg_pool2d weight";
  Window window;
  Pair image;

  bool operator==(const WindowWeight&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const {
    const auto span = [](const Index& out, int stride, int size, int padded) {
      return (out * -stride + padded).clamped(size + 1).scalar().to(DType::f32);
    };
    const Coordinates& c = at.coordinates();
    return 1 / (span(c[1], window.stride.height, window.size.height, image.height + 2 * window.padding.height) *
                span(c[2], window.stride.width, window.size.width, image.width + 2 * window.padding.width));
  }
};

struct SumPoolGrad {
  static constexpr std::string_view name = "avg_pool2d gradient";
  Window window;

  bool operator==(const SumPoolGrad&) const = default;
  [[nodiscard]] int taps() const { return MaxPoolGrad{window}.taps(); }
  [[nodiscard]] Sizes period() const { return window.period(); }
  [[nodiscard]] Scalar element(const Cursor& at) const {
    Scalar total = at.constant(0, DType::f32);
    for (const Window::Cover& cover : window.covering(at)) total = total + at.load_or(0, cover.window, 0, cover.covers);
    return total;
  }
};

/// The sum of each window, in f32.
struct SumPool {
  static constexpr std::string_view name = "avg_pool2d";
  Window window;

  bool operator==(const SumPool&) const = default;
  [[nodiscard]] int taps() const { return window.taps(); }

  [[nodiscard]] Scalar element(const Cursor& at) const {
    Scalar total = at.constant(0, DType::f32);
    for (int tap = 0; tap < taps(); ++tap) total = total + at.load_or(0, window.under(at.coordinates(), tap), 0, {});
    return total;
  }

  [[nodiscard]] std::optional<Values> decompose(const Call& call) const {
    if (taps() <= most_unrolled_taps) return std::nullopt;
    return Values{sum(widen(Unfold{window}.of(call.inputs[0], call.results[0].shape)), {3})};
  }

  [[nodiscard]] Values gradient(const Backward& b) const {
    return {emit(SumPoolGrad{window}, {b.grad()}, b.input().type())};
  }
};

[[nodiscard]] inline TensorType pooled_type(std::string_view op, Value x, const Window& window, bool ceil, Site site) {
  if (!pads_under_half(window)) reject(op, x, site, "the padding is more than half the window");
  return windowed_type(op, require_below_f64(op, x, site), window, x.rank() == 4 ? x.shape()[3] : 1, ceil, site);
}

}  // namespace tsched::detail
