// tsched-depthwise: the kernels of depthwise convolutions with their neighbours, as shares of a copy's bandwidth.
// depthwise_peer.py times cuDNN on the same layers.

#include <array>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <iostream>
#include <tsched/tsched.hpp>

namespace {

namespace ts = tsched;
using ts::Value;

/// What stands on either side: batch norms and this activation, as in MobileNet and EfficientNet, or nothing.
enum class Around : std::uint8_t { relu6, silu, nothing };

struct Layer {
  int side;
  int channels;
  int size;
  int stride;
  Around around;
};

constexpr int batch = 64;
constexpr std::array<Layer, 10> layers{{{112, 32, 3, 1, Around::relu6},
                                        {112, 96, 3, 2, Around::relu6},
                                        {56, 144, 3, 1, Around::relu6},
                                        {14, 576, 3, 1, Around::relu6},
                                        {56, 144, 5, 2, Around::silu},
                                        {28, 240, 5, 1, Around::silu},
                                        {14, 672, 5, 1, Around::silu},
                                        {56, 96, 7, 1, Around::nothing},
                                        {56, 96, 7, 2, Around::nothing},
                                        {14, 384, 7, 1, Around::nothing}}};

Value random(ts::Graph& g, const char* name, const ts::Dims& shape) {
  return g.parameter(name, {ts::DType::bf16, shape}, {ts::nn::normal(0, 1)});
}

/// Bytes read and written in a microsecond, for tensors far larger than the cache.
double copy_bandwidth() {
  constexpr std::int64_t elements = 1 << 27;
  ts::Graph g;
  g.output(-g.input("x", {ts::DType::bf16, {elements}}));
  return 4.0 * elements / ts::compile(g).report().steps.at(0).microseconds;
}

void measure(const Layer& layer, double bandwidth) {
  ts::Graph g;
  const Value x = random(g, "x", {batch, layer.side, layer.side, layer.channels});
  const Value filter = random(g, "filter", {layer.channels, layer.size, layer.size, 1});
  const auto normalized = [&](const char* name, Value y) {
    if (layer.around == Around::nothing) return y;
    y = ts::nn::batch_norm(name, y);
    return layer.around == Around::relu6 ? relu6(y) : silu(y);
  };
  const Value y = normalized(
      "after", conv2d(normalized("before", x), filter, {}, {.stride = layer.stride, .groups = layer.channels}));
  const Value loss = sum(y * random(g, "gradient", y.shape()), {});
  for (const Value& result : {y, gradient(loss, x), gradient(loss, filter)}) g.output(result);

  const ts::Program program = ts::compile(g);
  for (const ts::Report::Step& step : program.report().steps) {
    if (!step.method.starts_with("stencil")) continue;
    std::printf("%4d %8d %4d %6d  %-8s %7.1f %6.1f %4.0f%%  %s\n", layer.side, layer.channels, layer.size, layer.stride,
                step.backward ? "backward" : "forward", step.microseconds, static_cast<double>(step.bytes) / 1e6,
                100 * static_cast<double>(step.bytes) / step.microseconds / bandwidth, step.method.c_str());
  }
  std::fflush(stdout);
}

}  // namespace

int main() try {
  if (!ts::has_gpu()) throw ts::Error("it needs a GPU");
  const double bandwidth = copy_bandwidth();
  std::printf("A copy moves %.0f GB/s.\nside channels size stride  pass          us     MB share  tiling\n",
              bandwidth / 1e3);
  for (const Layer& layer : layers) measure(layer, bandwidth);
} catch (const std::exception& error) {
  std::cerr << "tsched-depthwise: " << error.what() << '\n';
  return 1;
}
