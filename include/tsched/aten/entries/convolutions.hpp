#pragma once

// PyTorch's channels come first and ours last. The transposes between two layers cancel later.

#include "tsched/aten/entries/common.hpp"
#include "tsched/ops/api/conv/conv.hpp"

namespace tsched::detail::entries {

/// A list with a value for each axis, as whichever of int, Pair and Triple an option is.
struct EachAxis {
  std::vector<int> values;

  [[nodiscard]] int one() const { return values.at(0); }
  [[nodiscard]] Pair two() const { return {values.at(0), values.at(1)}; }
  [[nodiscard]] Triple three() const { return {values.at(0), values.at(1), values.at(2)}; }
};

[[nodiscard]] inline Value convolved(Call& c, bool transposed) {
  const Value filter = channels_last(given(c, "weight"));
  const int axes = filter.rank() - 2;
  if (axes < 1 || axes > 3) fail("a filter of ", axes, " axes is not supported");
  const Value input = given(c, "input");
  Value x = channels_last(input.rank() == filter.rank() ? input : unsqueezed(input, 0));
  const Value bias = optional(c, "bias");
  const int groups = per_axis(c, "groups", 1, {1})[0];
  const EachAxis stride{per_axis(c, "stride", axes, {1})};
  const EachAxis dilation{per_axis(c, "dilation", axes, {1})};
  const EachAxis extra{per_axis(c, "output_padding", axes, {0})};

  const bool is_named = c.has("padding") && std::holds_alternative<std::string>(c.argument("padding"));
  EachAxis padding{is_named ? std::vector<int>(axes) : per_axis(c, "padding", axes, {0})};
  for (int i = 0; is_named && c.text("padding") == "same" && i < axes; ++i) {
    const std::int64_t total = dilation.values[i] * (filter.shape()[i + 1].value() - 1);
    padding.values[i] = static_cast<int>(total / 2);
    x = pad(x, i + 1, 0, total % 2);
  }
  if (std::ranges::min(padding.values) < 0) fail("the padding must not be negative");

  Value y;
  if (transposed) {
    y = axes == 1
            ? conv_transpose1d(x, filter, bias, {stride.one(), padding.one(), extra.one(), dilation.one(), groups})
        : axes == 2
            ? conv_transpose2d(x, filter, bias, {stride.two(), padding.two(), extra.two(), dilation.two(), groups})
            : conv_transpose3d(x, filter, bias,
                               {stride.three(), padding.three(), extra.three(), dilation.three(), groups});
  } else {
    y = axes == 1   ? conv1d(x, filter, bias, {stride.one(), padding.one(), dilation.one(), groups})
        : axes == 2 ? conv2d(x, filter, bias, {stride.two(), padding.two(), dilation.two(), groups})
                    : conv3d(x, filter, bias, {stride.three(), padding.three(), dilation.three(), groups});
  }
  return as_result(c, channels_first(y));
}

inline void add_convolutions(Table& table) {
  // clang-format off
  add_rows(table, {
    {"conv1d conv2d conv3d", [](Call& c) { return convolved(c, false); }},
    {"conv_transpose1d conv_transpose2d conv_transpose3d", [](Call& c) { return convolved(c, true); }},
    {"convolution _convolution", [](Call& c) {
      c.ignore({"benchmark", "deterministic", "cudnn_enabled", "allow_tf32"});
      return convolved(c, c.flag("transposed"));
    }},
  });
  // clang-format on
}

}  // namespace tsched::detail::entries
