// Trains ResNet-18 on Fashion-MNIST. Usage: fashion-mnist [FOLDER]

#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>
#include <string>
#include <tsched/tsched.hpp>

#include "support/fashion_mnist.hpp"
#include "support/progress.hpp"

namespace ts = tsched;
namespace nn = tsched::nn;

constexpr ts::Symbol<"batch"> batch;
using Images = ts::Shape<batch, 28, 28, 1>;
using Labels = ts::Shape<batch>;

template <int Width, int Size, int Stride = 1>
auto conv_norm(const std::string& conv, const std::string& norm, const ts::TypedTensor auto& x) {
  return nn::batch_norm(norm, nn::conv2d<Width, Size, nn::Conv2dOptions{.stride = Stride}>(conv, x));
}

template <int Width, int Stride>
auto block(const std::string& name, const ts::TypedTensor auto& x) {
  const auto hidden = relu(conv_norm<Width, 3, Stride>(name + ".conv1", name + ".bn1", x));
  const auto y = conv_norm<Width, 3>(name + ".conv2", name + ".bn2", hidden);
  if constexpr (Stride == 1) {
    return relu(y + x);
  } else {
    return relu(y + conv_norm<Width, 1, Stride>(name + ".downsample.0", name + ".downsample.1", x));
  }
}

template <int Width, int Stride = 2>
auto layer(const std::string& name, const ts::TypedTensor auto& x) {
  return block<Width, 1>(name + ".1", block<Width, Stride>(name + ".0", x));
}

template <ts::Real T, int Width>
auto resnet18(const ts::Tensor<std::uint8_t, Images>& images) {
  const auto stem = relu(conv_norm<Width, 3>("conv1", "bn1", (ts::cast<T>(images) - 73) / 90));
  const auto early = layer<2 * Width>("layer2", layer<Width, 1>("layer1", stem));
  const auto late = layer<8 * Width>("layer4", layer<4 * Width>("layer3", early));
  return nn::linear<10>("fc", ts::mean<1, 2>(late));
}

template <ts::Real T, int Width>
ts::State train(fashion_mnist::Dataset data, int steps, int batch_size) {
  batch_size = std::min(batch_size, static_cast<int>(data.size()));
  ts::Graph g;
  const auto images = g.input<std::uint8_t, Images>("images");
  const auto labels = g.input<std::int32_t, Labels>("labels");
  const auto loss = g.output(cross_entropy(resnet18<T, Width>(images), labels));
  const auto sgd = ts::minimize(loss, ts::Sgd{.momentum = 0.9, .weight_decay = 5e-4, .nesterov = true});

  auto step = ts::compile(g, {.sizes = {batch = batch_size}});
  std::cout << step.report();

  const auto start = std::chrono::steady_clock::now();
  Progress bar("training", steps);
  for (int epoch = 0, done = 0; done < steps; ++epoch) {
    data.shuffle(epoch);
    for (const auto& [x, y] : data.batches(batch_size)) {
      if (done++ == steps) break;
      const float progress = static_cast<float>(done) / static_cast<float>(steps);
      step.set(sgd.rate, 0.1F * std::min(progress / 0.2F, (1 - progress) / 0.8F));
      step(images = x, labels = y);  // one graph launch
      bar.advance([&] { return "loss " + std::to_string(step.read(loss)); });
    }
  }
  step.wait();
  std::cout << "trained in " << std::chrono::duration<float>(std::chrono::steady_clock::now() - start).count()
            << " s\n";
  return step.state();
}

template <ts::Real T, int Width>
void test(const fashion_mnist::Dataset& data, const ts::State& trained) {
  ts::Graph g(ts::Mode::evaluation);
  const auto images = g.input<std::uint8_t, Images>("images");
  const auto labels = g.input<std::int32_t, Labels>("labels");
  const auto hits = g.output(sum(ts::cast<std::int32_t>(equal(argmax(resnet18<T, Width>(images)), labels))));

  const std::int64_t batch_size = std::gcd(data.size(), 200);
  auto evaluate = ts::compile(g, {.sizes = {batch = batch_size}, .state = trained});
  double right = 0;
  for (const auto& [x, y] : data.batches(batch_size)) {
    evaluate(images = x, labels = y);
    right += evaluate.read(hits);
  }
  std::cout << "test accuracy " << 100 * right / static_cast<double>(data.size()) << "%\n";
}

int main(int argc, char** argv) try {
  const std::string folder = argc > 1 ? argv[1] : fashion_mnist::default_folder;
  const auto training = fashion_mnist::load(folder, "train");
  const auto testing = fashion_mnist::load(folder, "t10k");
  if (ts::has_gpu()) {
    test<ts::bf16, 64>(testing, train<ts::bf16, 64>(training, 5000, 128));
  } else {
    std::cout << "There is no GPU, so this trains a narrower network on the host.\n";
    test<float, 8>(testing, train<float, 8>(training, 600, 32));
  }
} catch (const std::exception& error) {
  std::cerr << "fashion-mnist: " << error.what() << '\n';
  return 1;
}
