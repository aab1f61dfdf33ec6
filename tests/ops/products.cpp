#include "support/sheet.hpp"

namespace product_tests {

using namespace testing;

TEST_ON_DEVICES("products of matrices, batches and views match the reference") {
  for (const DType dtype : reals) {
    check_script(device, differences_in(dtype), [dtype](Sheet& s) {
      const auto check = [&](const char* label, const Sizes& left, const Sizes& right,
                             Twin (*product)(const Twin&, const Twin&)) {
        const Twin a = s.input(left, dtype);
        const Twin b = s.input(right, dtype);
        s.differentiate(label, product(a, b), {a, b});
      };
      check("aligned", {16, 32}, {32, 24}, matmul);
      check("odd", {7, 13}, {13, 5}, matmul);
      check("batches", {2, 3, 4, 5}, {2, 3, 5, 6}, matmul);
      // clang-format off
      check("both transposed", {9, 6}, {4, 9}, [](const Twin& a, const Twin& b) { return matmul(transpose(a, {1, 0}), transpose(b, {1, 0})); });
      check("views that start at element 1", {8, 17}, {16, 16}, [](const Twin& a, const Twin& b) { return matmul(slice(a, 1, 1, 17), slice(b, 1, 1, 9)); });
      if (dtype == DType::fp16) return;
      check("heads", {5, 3, 8}, {7, 3, 8}, [](const Twin& a, const Twin& b) { return matmul(transpose(a, {1, 0, 2}), transpose(b, {1, 2, 0})); });
      check("a broadcast batch", {3, 4, 5}, {5, 2}, [](const Twin& a, const Twin& b) { return matmul(a, broadcast(b, {3, 5, 2})); });
      check("a broadcast row", {6}, {6, 3}, [](const Twin& a, const Twin& b) { return matmul(broadcast(a, {4, 6}), b); });
      check("a matrix with itself", {6, 6}, {6}, [](const Twin& a, const Twin& b) { return matmul(a, a) + b; });
      // clang-format on
      check("a batch by one matrix", {2, 3, 5}, {5, 4}, matmul);
      check("a vector", {11}, {11, 1}, matmul);
      check("an outer product", {5, 1}, {1, 7}, matmul);
    });
  }
}

TEST_ON_DEVICES("linear takes PyTorch's weight") {
  check_script(device, Differences::yes, [](Sheet& s) {
    const Twin x = s.input({2, 3, 7});
    const Twin weight = s.input({5, 7});
    const Twin bias = s.input({5});
    const Value y = ts::linear(ts::Tensor<float, Shape<2, 3, 7>>(x.value), ts::Tensor<float, Shape<5, 7>>(weight.value),
                               ts::Tensor<float, Shape<5>>(bias.value));
    s.differentiate("linear", x.then(y, matmul(x.ref, transpose(weight.ref, {1, 0})) + bias.ref), {x, weight, bias});
  });
}

struct Convolution {
  const char* label;
  Sizes image;
  Sizes filter;
  ts::Conv2dOptions options{};
  bool bias = false;
};

TEST_ON_DEVICES("2-D convolutions and their gradients match the reference") {
  const std::vector<Convolution> cases{
      {"3x3", {2, 6, 6, 8}, {16, 3, 3, 8}},
      {"odd, with a bias", {3, 7, 5, 3}, {5, 3, 3, 3}, {}, true},
      {"depthwise", {2, 7, 6, 8}, {8, 3, 3, 1}, {.groups = 8}, true},
      {"stride", {2, 9, 8, 8}, {8, 3, 3, 8}, {.stride = 2}},
      {"few channels with stride", {2, 13, 12, 3}, {8, 7, 7, 3}, {.stride = 2}, true},
      {"1x1", {2, 5, 3, 16}, {8, 1, 1, 16}},
      {"1x1 with stride", {2, 7, 6, 8}, {16, 1, 1, 8}, {.stride = 2}},
      {"1x1 with padding", {1, 3, 3, 8}, {8, 1, 1, 8}, {.padding = 1}},
      {"patches", {1, 9, 10, 1}, {4, 4, 4, 1}, {.stride = 4, .padding = 0}},
      {"dilation", {1, 9, 9, 4}, {6, 3, 3, 4}, {.dilation = 2}},
      {"not square", {2, 8, 11, 2}, {3, 2, 5, 2}, {.stride = {1, 3}, .padding = {1, 0}}},
      {"groups", {2, 5, 5, 12}, {6, 3, 3, 4}, {.groups = 3}, true},
      {"depthwise with stride", {2, 8, 7, 5}, {5, 3, 3, 1}, {.stride = 2, .groups = 5}},
      {"depthwise with dilation", {1, 9, 8, 4}, {4, 2, 3, 1}, {{1, 2}, {0, 3}, 2, 4}},
      {"depthwise 5x5", {1, 6, 6, 8}, {8, 5, 5, 1}, {.groups = 8}},
      {"depthwise 5x5 with stride", {2, 7, 8, 3}, {3, 5, 5, 1}, {.stride = 2, .groups = 3}},
      {"depthwise 7x7", {1, 4, 5, 2}, {2, 7, 7, 1}, {.groups = 2}, true},
      {"depthwise with a long stride", {1, 7, 7, 2}, {2, 3, 3, 1}, {.stride = 3, .groups = 2}},
      {"two filters for each channel", {1, 5, 5, 3}, {6, 3, 3, 1}, {.groups = 3}},
  };
  for (const DType dtype : reals) {
    check_script(device, differences_in(dtype), [&](Sheet& s) {
      for (std::size_t i = 0; i < (dtype == DType::fp16 ? 3 : cases.size()); ++i) {
        const Convolution& c = cases[i];
        Twins operands{s.input(c.image, dtype), s.input(c.filter, dtype)};
        if (c.bias) operands.push_back(s.input({c.filter[0]}, dtype));
        s.differentiate(c.label, conv2d(operands[0], operands[1], c.bias ? operands[2] : Twin{}, c.options), operands);
      }
    });
  }
}

struct Pooling {
  const char* label;
  Sizes image;
  ts::Pair size;
  ts::PoolOptions options{};
};

TEST_ON_DEVICES("max and average pooling match the reference") {
  const std::vector<Pooling> cases{
      {"overlapping, padded", {2, 9, 8, 8}, 3, {.stride = 2, .padding = 1}},
      {"large", {2, 7, 7, 8}, 7},
      {"odd sides", {2, 9, 11, 8}, 3, {.stride = 2}},
      {"2x2", {2, 6, 7, 3}, 2},
      {"ceil", {1, 8, 6, 5}, 3, {.stride = 2, .ceil = true}},
      {"ceil, padded", {1, 5, 6, 4}, {2, 3}, {.stride = 2, .padding = 1, .ceil = true}},
      {"with gaps", {1, 8, 8, 2}, 2, {.stride = 3}},
      {"stride 1", {1, 5, 4, 4}, 3, {.stride = 1, .padding = 1}},
      {"large, padded, ceil", {1, 12, 11, 3}, 6, {.stride = 4, .padding = 2, .ceil = true}},
      {"more than 256 taps", {1, 18, 17, 2}, 17},
  };
  check_script(device, Differences::yes, [&](Sheet& s) {
    for (const DType dtype : reals) {
      for (std::size_t i = 0; i < (dtype == DType::f32 ? cases.size() : 2); ++i) {
        const Pooling& c = cases[i];
        // Below zero, so that padding must not win.
        const Twin x = s.input(c.image, dtype, -2, 0.2);
        s.differentiate(std::string("max, ") + c.label, pool2d(true, x, c.size, c.options), {x}, 0);
        s.differentiate(std::string("average, ") + c.label, pool2d(false, x, c.size, c.options), {x});
      }
    }
  });
}

}  // namespace product_tests
