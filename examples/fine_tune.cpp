// Fine-tunes a ResNet that was trained on ImageNet, with a new head for Fashion-MNIST.

#include <algorithm>
#include <chrono>
#include <iostream>
#include <string>
#include <tsched/tsched.hpp>

#include "../bench/command_line.hpp"
#include "support/epochs.hpp"
#include "support/fashion_mnist.hpp"
#include "support/resnet.hpp"

namespace ts = tsched;
namespace nn = tsched::nn;

constexpr std::string_view usage = R"(usage: fine-tune MODEL.safetensors [OPTIONS]
The file is that of timm/resnet18.a1_in1k or timm/resnet50.a1_in1k, from Hugging Face.
  --steps N      updates, or 0 for none: 1000 on a GPU, and 60 on the host
  --batch N      images in each: 128, or 8
  --test N       images to test on: 10000, or 200
  --data FOLDER  Fashion-MNIST, if it is not where Debian puts it
  --logits FILE  first writes 8 test images and their ImageNet logits, for fine_tune_parity.py
  --save FILE    writes a checkpoint after training)";

constexpr ts::Symbol<"batch"> batch;
using Images = ts::Shape<batch, 28, 28, 1>;
using Labels = ts::Shape<batch>;

/// Grey images as the network was taught to see them: 224 pixels wide, with ImageNet's statistics for each colour.
template <ts::Real T>
auto as_photos(ts::Graph& g, const ts::Tensor<std::uint8_t, Images>& images) {
  const auto colours = [&](double red, double green, double blue) {
    using One = ts::Shape<1>;
    return ts::concat<0>(ts::full<float, One>(g, red), ts::full<float, One>(g, green), ts::full<float, One>(g, blue));
  };
  const auto grey = ts::upsample_bilinear2d<8>(ts::cast<float>(images) / 255);
  return ts::cast<T>((grey - colours(0.485, 0.456, 0.406)) / colours(0.229, 0.224, 0.225));
}

struct Pretrained {
  std::string path;
  bool is_resnet50 = ts::read_safetensors(path).contains("layer1.0.conv3.weight");

  template <ts::Real T, int Classes>
  ts::Tensor<T, ts::Shape<batch, Classes>> logits(ts::Graph& g, const ts::Tensor<std::uint8_t, Images>& images) const {
    const auto stem = models::imagenet_stem(as_photos<T>(g, images));
    if (is_resnet50) return nn::linear<Classes>("fc", models::resnet_features<true>(stem, {3, 4, 6, 3}));
    return nn::linear<Classes>("fc", models::resnet_features<false>(stem, {2, 2, 2, 2}));
  }
};

/// The network as it was published, in f32 and with its head of 1,000 classes.
void write_logits(const Pretrained& model, const fashion_mnist::Dataset& data, const std::string& path) {
  ts::Graph g(ts::Mode::evaluation);
  const auto images = g.input<std::uint8_t, Images>("images");
  const auto logits = g.output(model.logits<float, 1000>(g, images));

  const std::int64_t count = std::min<std::int64_t>(data.size(), 8);
  auto classify = ts::compile(g, {.sizes = {batch = count}});
  classify.state().load(model.path);
  classify(images = data.batches(count)[0].images);
  ts::write_safetensors(path, {{"images", ts::Array(classify.read(images), {count, 28, 28})},
                               {"logits", ts::Array(classify.read(logits), {count, 1000})}});
}

template <ts::Real T>
ts::State train(const Pretrained& model, fashion_mnist::Dataset data, int steps, std::int64_t batch_size) {
  ts::Graph g;
  const auto images = g.input<std::uint8_t, Images>("images");
  const auto labels = g.input<std::int32_t, Labels>("labels");
  const auto loss = g.output(cross_entropy(model.logits<T, fashion_mnist::classes>(g, images), labels));
  ts::minimize(loss, ts::AdamW{.rate = 1e-3}, {.schedule = nn::warmup_cosine(steps / 10, steps)});

  batch_size = std::min(batch_size, data.size());
  auto step = ts::compile(g, {.sizes = {batch = batch_size}});
  step.state().load(model.path, {.skip = {"fc"}});  // the new head keeps its random first values

  const auto start = std::chrono::steady_clock::now();
  const auto update = [&](fashion_mnist::Batch each) { step(images = each.images, labels = each.labels); };
  fashion_mnist::train_for(steps, data, batch_size, update, [&] { return step.read(loss); });
  step.wait();
  std::cout << "trained in " << std::chrono::duration<float>(std::chrono::steady_clock::now() - start).count()
            << " s\n";
  return step.state();
}

template <ts::Real T>
void test(const Pretrained& model, const fashion_mnist::Dataset& data, std::int64_t count, const ts::State& trained) {
  ts::Graph g(ts::Mode::evaluation);
  const auto images = g.input<std::uint8_t, Images>("images");
  const auto labels = g.input<std::int32_t, Labels>("labels");
  const auto guesses = argmax(model.logits<T, fashion_mnist::classes>(g, images));
  const auto hits = g.output(sum(ts::cast<std::int32_t>(equal(guesses, labels))));

  count = std::min(count, data.size());
  auto evaluate = ts::compile(g, {.sizes = {batch = fashion_mnist::test_batch_size(count)}, .state = trained});
  fashion_mnist::print_accuracy(data, count, [&](fashion_mnist::Batch each) {
    return evaluate(images = each.images, labels = each.labels).read(hits);
  });
}

template <ts::Real T>
void fine_tune(const ts::bench::CommandLine& line, int steps, int batch_size, int tested) {
  steps = line.number<int>("--steps", 0).value_or(steps);
  batch_size = line.number<int>("--batch", 1).value_or(batch_size);
  tested = line.number<int>("--test", 1).value_or(tested);
  const std::string folder = line.text("--data").value_or(fashion_mnist::default_folder);
  const Pretrained model{line.operand("model")};
  const auto testing = fashion_mnist::load(folder, "t10k");

  if (const auto path = line.text("--logits")) write_logits(model, testing, *path);
  if (steps == 0) return;
  const ts::State trained = train<T>(model, fashion_mnist::load(folder, "train"), steps, batch_size);
  if (const auto path = line.text("--save")) trained.save(*path);
  test<T>(model, testing, tested, trained);
}

int main(int argc, char** argv) try {
  const ts::bench::CommandLine line(argc, argv, usage,
                                    {"--steps", "--batch", "--test", "--data", "--logits", "--save"});
  if (line.wants_help()) {
    std::cout << usage << '\n';
  } else if (ts::has_gpu()) {
    fine_tune<ts::bf16>(line, 1000, 128, 10'000);
  } else {
    fine_tune<float>(line, 60, 8, 200);
  }
} catch (const std::exception& error) {
  std::cerr << "fine-tune: " << error.what() << '\n';
  return 1;
}
