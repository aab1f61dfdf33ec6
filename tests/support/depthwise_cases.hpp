#pragma once

#include <string>
#include <vector>

#include "support/testing.hpp"

namespace testing {

/// A depthwise convolution with its neighbours.
struct DepthwiseCase {
  enum class Around : std::uint8_t { nothing, norms, gate, residual };

  Sizes image;
  ts::Pair size;
  ts::Conv2dOptions options{};
  DType dtype = DType::bf16;
  Around around = Around::norms;
  /// Filters for each channel.
  std::int64_t multiplier = 1;

  /// Outputs its result and the operands' gradients, on random data. Returns the outputs' names.
  std::vector<std::string> add_to(ts::Graph& g) const {
    const auto random = [&](const std::string& name, const Sizes& shape) {
      return parameter(g, name, shape, ts::nn::uniform(-1, 2), dtype);
    };
    const std::int64_t channels = image[3];
    const Value x = random("x", image);
    const Value filter = random("filter", {multiplier * channels, size.height, size.width, 1});
    const Value bias = around == Around::residual ? random("bias", {channels}) : Value{};
    Value y = x;
    if (around == Around::norms) y = silu(ts::nn::batch_norm("before", x));
    if (around == Around::gate) y = relu(x) * random("gate", {image[0], 1, 1, channels});
    ts::Conv2dOptions grouped = options;
    grouped.groups = static_cast<int>(channels);
    y = conv2d(y, filter, bias, grouped);
    if (around == Around::norms) y = ts::nn::batch_norm("after", y);
    if (around == Around::residual) y = y + x;
    std::vector<std::string> names{output(y)};
    const Value loss = sum(y * random("weights", y.type().sizes()), {});
    for (const Value& operand : {x, filter, bias}) {
      if (operand) names.push_back(output(gradient(loss, operand)));
    }
    return names;
  }
};

/// Their sizes leave tiles, patches and blocks of channels ragged.
inline std::vector<DepthwiseCase> depthwise_cases() {
  using Around = DepthwiseCase::Around;
  return {{{3, 19, 21, 40}, 3},
          {{2, 13, 18, 24}, 5, {.stride = 2}},
          {{2, 9, 11, 136}, 7, {}, DType::bf16, Around::residual},
          {{2, 14, 14, 7}, 3, {.stride = 2}, DType::fp16, Around::gate},
          {{2, 37, 10, 10}, {3, 5}, {.padding = ts::Pair{0, 6}, .dilation = 2}, DType::f32},
          {{5, 1, 75, 12}, {1, 4}, {.padding = ts::Pair{0, 3}}, DType::bf16, Around::nothing},
          {{1, 12, 13, 8}, 9, {}, DType::bf16, Around::nothing},
          {{2, 10, 9, 12}, 3, {.stride = 2}, DType::f32, Around::norms, 2},
          {{300, 7, 7, 64}, 5}};
}

}  // namespace testing
