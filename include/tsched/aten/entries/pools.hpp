#pragma once

#include "tsched/aten/entries/common.hpp"
#include "tsched/aten/entries/convolutions.hpp"
#include "tsched/aten/entries/taps.hpp"
#include "tsched/ops/api/conv/pool.hpp"
#include "tsched/ops/api/reduce.hpp"

namespace tsched::detail::entries {

/// A pool over the last axes of a tensor, with sliding windows or adaptive ones.
class Pooling {
 public:
  Pooling(Call& c, int axes)
      : c_(&c),
        x_(given(c)),
        axes_(axes),
        in_(extents_in(x_.shape(), -axes, x_.rank())),
        out_(extents_in(c.result().shape, -axes, c.result().rank())),
        adapts_(!c.has("kernel_size")),
        size_{per_axis(c, "kernel_size", axes, {1})},
        stride_{per_axis(c, "stride", axes, size_.values)},
        padding_{per_axis(c, "padding", axes, {0})},
        dilation_{per_axis(c, "dilation", axes, {1})},
        ceil_(c.flag("ceil_mode", false)) {
    c.ignore({"output_size"});
    if (std::ranges::min(dilation_.values) < 1) fail("the dilation must be positive");
  }

  [[nodiscard]] Value average() const {
    const bool counts_padding = c_->flag("count_include_pad", true);
    if (adapts_ && divides_evenly()) return block_means();
    if (is_native() && !c_->has("divisor_override")) {
      const Value images = as_images();
      const Value means = avg_pool2d(images, pair(size_, 1), options());
      if (counts_padding || pair(padding_, 0) == 0) return from_images(means);
      const Value ones = full(x_.graph(), {DType::f32, {1, images.shape()[1], images.shape()[2], 1}}, 1);
      return from_images(cast(cast(means, DType::f32) / avg_pool2d(ones, pair(size_, 1), options()), means.dtype()));
    }
    const int last = x_.rank() - 1;
    const int channels = last - axes_;
    Value x = moved(cast(x_, working_type(x_.dtype())), channels, last);
    for (int i = axes_; i-- > 0;) x = taps(i, counts_padding).weighted_sum(x, channels + i);
    return moved(x, last, channels) / c_->number("divisor_override", 1);
  }

  /// The largest elements, and their positions in the flattened image.
  [[nodiscard]] Values largest() const {
    Value x = x_;
    Value positions = broadcast(reshape(counting(x.graph(), count_of(in_)), in_), x.shape());
    for (int i = axes_; i-- > 0;) {
      const int axis = x_.rank() - axes_ + i;
      const Taps window = taps(i, false);
      const Value best = unsqueezed(argmax(window.read(x, axis), axis + 1), axis + 1);
      for (Value* each : {&x, &positions})
        *each = regrouped(picked(window.read(*each, axis), axis + 1, best), axis + 1, {});
    }
    return {x, positions};
  }

  [[nodiscard]] Value maximum() const {
    return is_native() ? from_images(max_pool2d(as_images(), pair(size_, 1), options())) : largest()[0];
  }

 private:
  [[nodiscard]] bool is_native() const {
    return !adapts_ && axes_ <= 2 && pair(dilation_, 1) == 1 && is_real(x_.dtype()) && x_.dtype() != DType::f64;
  }

  /// A sequence is an image of height 1.
  [[nodiscard]] Pair pair(const EachAxis& each, int height) const {
    return axes_ == 1 ? Pair(height, each.one()) : each.two();
  }
  [[nodiscard]] PoolOptions options() const { return {pair(stride_, 1), pair(padding_, 0), ceil_}; }
  [[nodiscard]] Value as_images() const {
    const Value batch = x_.rank() == axes_ + 1 ? unsqueezed(x_, 0) : x_;
    return channels_last(axes_ == 1 ? unsqueezed(batch, 2) : batch);
  }
  [[nodiscard]] Value from_images(Value y) const { return as_result(*c_, channels_first(y)); }

  [[nodiscard]] bool divides_evenly() const {
    return std::ranges::equal(in_, out_, [](Extent in, Extent out) { return in % out == 0; });
  }

  [[nodiscard]] Value block_means() const {
    Dims blocks = extents_in(x_.shape(), 0, -axes_);
    std::vector<int> within;
    for (int i = 0; i < axes_; ++i) {
      if (out_[i] != 1) blocks.push_back(out_[i]);
      within.push_back(static_cast<int>(blocks.size()));
      blocks.push_back(in_[i] / out_[i]);
    }
    return as_result(*c_, mean(reshape(x_, blocks), within));
  }

  [[nodiscard]] Taps taps(int i, bool counts_padding) const {
    return {x_.graph(), in_[i], out_[i], [&](std::int64_t output) {
              const std::int64_t in = in_[i].value();
              const std::int64_t out = out_[i].value();
              const std::int64_t step = dilation_.values[i];
              const std::int64_t begin = adapts_ ? output * in / out : output * stride_.values[i] - padding_.values[i];
              const std::int64_t end = adapts_ ? ((output + 1) * in + out - 1) / out : begin + size_.values[i] * step;
              std::vector<Tap> window;
              for (std::int64_t at = begin; at < std::min(end, in); at += step) {
                if (at >= 0) window.push_back({at});
              }
              const std::int64_t count =
                  counts_padding ? std::min(end, in + padding_.values[i]) - begin : std::ssize(window);
              for (Tap& tap : window) tap.weight = c_->has("divisor_override") ? 1 : 1 / static_cast<double>(count);
              return window;
            }};
  }

  Call* c_;
  Value x_;
  int axes_;
  Dims in_;
  Dims out_;
  bool adapts_;
  EachAxis size_;
  EachAxis stride_;
  EachAxis padding_;
  EachAxis dilation_;
  bool ceil_;
};

inline void add_pools(Table& table) {
  for (const int axes : {1, 2, 3}) {
    for (const std::string_view kind : {"avg", "adaptive_avg", "_adaptive_avg"})
      table.add(cat("aten.", kind, "_pool", axes, "d"), [axes](Call& c) { return Pooling(c, axes).average(); });
    table.add(cat("aten.max_pool", axes, "d"), [axes](Call& c) { return Pooling(c, axes).maximum(); });
    for (const std::string& op :
         {cat("aten.max_pool", axes, "d_with_indices"), cat("aten.adaptive_max_pool", axes, "d")}) {
      table.add(op, [axes](Call& c) {
        const Pooling pool(c, axes);
        return Values{pool.maximum(), pool.largest()[1]};
      });
    }
  }
}

}  // namespace tsched::detail::entries
