#pragma once

// ResNets, with the structure and the names that torchvision and timm give them.

#include <array>
#include <string>
#include <tsched/model.hpp>

namespace models {

namespace ts = tsched;
namespace nn = tsched::nn;

template <class X>
inline constexpr int channels_of = X::shape_type::template size<3>;

template <int Channels, int Size, nn::Conv2dOptions Options = nn::Conv2dOptions{}, ts::TypedTensor X>
auto conv_norm(const std::string& conv, const std::string& norm, const X& x, double epsilon = 1e-5) {
  return nn::batch_norm(norm, nn::conv2d<Channels, Size, Options>(conv, x), {.epsilon = epsilon});
}

template <int Width, int Stride, bool Bottleneck, ts::TypedTensor X>
auto residual_block(const std::string& name, const X& x) {
  constexpr int out = Bottleneck ? 4 * Width : Width;
  constexpr nn::Conv2dOptions strided{.stride = Stride};
  const auto y = [&] {
    if constexpr (Bottleneck) {
      const auto narrow = relu(conv_norm<Width, 1>(name + ".conv1", name + ".bn1", x));
      const auto mixed = relu(conv_norm<Width, 3, strided>(name + ".conv2", name + ".bn2", narrow));
      return conv_norm<out, 1>(name + ".conv3", name + ".bn3", mixed);
    } else {
      const auto mixed = relu(conv_norm<Width, 3, strided>(name + ".conv1", name + ".bn1", x));
      return conv_norm<out, 3>(name + ".conv2", name + ".bn2", mixed);
    }
  }();
  if constexpr (Stride == 1 && channels_of<X> == out) {
    return relu(y + x);
  } else {
    return relu(y + conv_norm<out, 1, strided>(name + ".downsample.0", name + ".downsample.1", x));
  }
}

template <int Width, int Stride, bool Bottleneck, ts::TypedTensor X>
auto residual_layer(const std::string& name, int blocks, const X& x) {
  auto y = residual_block<Width, Stride, Bottleneck>(name + ".0", x);
  for (int i = 1; i < blocks; ++i) y = residual_block<Width, 1, Bottleneck>(name + "." + std::to_string(i), y);
  return y;
}

template <ts::TypedTensor X>
auto imagenet_stem(const X& x) {
  const auto y = relu(conv_norm<64, 7, nn::Conv2dOptions{.stride = 2}>("conv1", "bn1", x));
  return ts::max_pool2d<3, {.stride = 2, .padding = 1}>(y);
}

/// All that lies between the stem and the head.
template <bool Bottleneck, ts::TypedTensor X>
auto resnet_features(const X& x, const std::array<int, 4>& blocks) {
  const auto first = residual_layer<64, 1, Bottleneck>("layer1", blocks[0], x);
  const auto second = residual_layer<128, 2, Bottleneck>("layer2", blocks[1], first);
  const auto third = residual_layer<256, 2, Bottleneck>("layer3", blocks[2], second);
  return ts::mean<1, 2>(residual_layer<512, 2, Bottleneck>("layer4", blocks[3], third));
}

}  // namespace models
