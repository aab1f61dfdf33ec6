#pragma once

// The benchmark's networks, with torchvision's structure and names.

#include <string>
#include <tsched/model.hpp>

#include "../examples/support/resnet.hpp"

namespace models {

/// With the usual stem for small images.
struct ResNet18 {
  static constexpr int side = 32;
  static constexpr int classes = 10;

  template <ts::TypedTensor X>
  static auto logits(const X& x) {
    const auto stem = relu(conv_norm<64, 3>("conv1", "bn1", x));
    return nn::linear<classes>("fc", resnet_features<false>(stem, {2, 2, 2, 2}));
  }
};

struct ResNet50 {
  static constexpr int side = 224;
  static constexpr int classes = 1000;

  template <ts::TypedTensor X>
  static auto logits(const X& x) {
    return nn::linear<classes>("fc", resnet_features<true>(imagenet_stem(x), {3, 4, 6, 3}));
  }
};

struct GoogLeNet {
  static constexpr int side = 224;
  static constexpr int classes = 1000;

  template <int Channels, int Size, int Stride = 1, ts::TypedTensor X>
  static auto unit(const std::string& name, const X& x) {
    return relu(conv_norm<Channels, Size, {.stride = Stride}>(name + ".conv", name + ".bn", x, 1e-3));
  }

  template <int Size = 3, ts::TypedTensor X>
  static auto halve(const X& x) {
    return ts::max_pool2d<Size, {.stride = 2, .ceil = true}>(x);
  }

  template <int Plain, int WideIn, int Wide, int NarrowIn, int Narrow, int Pooled, ts::TypedTensor X>
  static auto inception(const std::string& name, const X& x) {
    const auto plain = unit<Plain, 1>(name + ".branch1", x);
    const auto wide = unit<Wide, 3>(name + ".branch2.1", unit<WideIn, 1>(name + ".branch2.0", x));
    const auto narrow = unit<Narrow, 3>(name + ".branch3.1", unit<NarrowIn, 1>(name + ".branch3.0", x));
    const auto pooled = unit<Pooled, 1>(name + ".branch4.1", ts::max_pool2d<3, {.stride = 1, .padding = 1}>(x));
    return ts::concat<3>(plain, wide, narrow, pooled);
  }

  template <ts::TypedTensor X>
  static auto logits(const X& x) {
    const auto stem = halve(unit<192, 3>("conv3", unit<64, 1>("conv2", halve(unit<64, 7, 2>("conv1", x)))));
    const auto a3 = inception<64, 96, 128, 16, 32, 32>("inception3a", stem);
    const auto b3 = inception<128, 128, 192, 32, 96, 64>("inception3b", a3);
    const auto a4 = inception<192, 96, 208, 16, 48, 64>("inception4a", halve(b3));
    const auto b4 = inception<160, 112, 224, 24, 64, 64>("inception4b", a4);
    const auto c4 = inception<128, 128, 256, 24, 64, 64>("inception4c", b4);
    const auto d4 = inception<112, 144, 288, 32, 64, 64>("inception4d", c4);
    const auto e4 = inception<256, 160, 320, 32, 128, 128>("inception4e", d4);
    const auto a5 = inception<256, 160, 320, 32, 128, 128>("inception5a", halve<2>(e4));
    const auto b5 = inception<384, 192, 384, 48, 128, 128>("inception5b", a5);
    return nn::linear<classes>("fc", ts::mean<1, 2>(b5));
  }
};

struct MobileNetV2 {
  static constexpr int side = 224;
  static constexpr int classes = 1000;

  template <int Channels, int Size, nn::Conv2dOptions Options = nn::Conv2dOptions{}, ts::TypedTensor X>
  static auto unit(const std::string& name, const X& x) {
    return relu6(conv_norm<Channels, Size, Options>(name + ".0", name + ".1", x));
  }

  template <int Out, int Stride, ts::TypedTensor X>
  static auto inverted_block(int index, const X& x) {
    constexpr int wide = 6 * channels_of<X>;
    const std::string name = "features." + std::to_string(index) + ".conv";
    const auto mixed = unit<wide, 3, {.stride = Stride, .groups = wide}>(name + ".1", unit<wide, 1>(name + ".0", x));
    return conv_norm<Out, 1>(name + ".2", name + ".3", mixed);
  }

  template <int Out, int Stride, ts::TypedTensor X>
  static auto stage(int first, int blocks, const X& x) {
    auto y = inverted_block<Out, Stride>(first, x);
    for (int i = 1; i < blocks; ++i) y = y + inverted_block<Out, 1>(first + i, y);
    return y;
  }

  template <ts::TypedTensor X>
  static auto logits(const X& x) {
    const auto stem = unit<32, 3, {.groups = 32}>("features.1.conv.0", unit<32, 3, {.stride = 2}>("features.0", x));
    const auto narrow = conv_norm<16, 1>("features.1.conv.1", "features.1.conv.2", stem);
    const auto middle = stage<64, 2>(7, 4, stage<32, 2>(4, 3, stage<24, 2>(2, 2, narrow)));
    const auto last = stage<320, 1>(17, 1, stage<160, 2>(14, 3, stage<96, 1>(11, 3, middle)));
    return nn::linear<classes>("classifier.1", ts::mean<1, 2>(unit<1280, 1>("features.18", last)));
  }
};

}  // namespace models
