// Fine-tunes any exported image classifier on Fashion-MNIST. export_timm.py makes one from timm's published weights.

#include <algorithm>
#include <iostream>
#include <string>
#include <tsched/pytorch.hpp>

#include "../bench/command_line.hpp"
#include "support/epochs.hpp"
#include "support/fashion_mnist.hpp"

namespace ts = tsched;

constexpr std::string_view usage = R"(usage: fine-tune-exported MODEL.pt2 [OPTIONS]
The model takes [batch, 1, 28, 28] pixels from 0 to 1, and gives 10 logits.
  --steps N      updates: 1000 on a GPU, and 60 on the host
  --batch N      images in each: 128, or 16
  --test N       images to test on: 10000, or 200
  --data FOLDER  Fashion-MNIST, if it is not where Debian puts it
  --save FILE    writes the weights, for load_state_dict)";

constexpr ts::Symbol<"batch"> batch;
using Images = ts::Shape<batch, 1, 28, 28>;
using Labels = ts::Shape<batch>;

/// A model with another number of classes is an error here.
auto logits_of(const ts::pytorch::Model& model, const ts::Tensor<std::uint8_t, Images>& images) {
  const ts::Value logits = model(ts::cast<float>(images) / 255);
  return ts::Tensor<float, ts::Shape<batch, fashion_mnist::classes>>(cast(logits, ts::DType::f32));
}

ts::State train(const ts::pytorch::Model& model, fashion_mnist::Dataset data, int steps, std::int64_t batch_size) {
  ts::Graph g;
  const auto images = g.input<std::uint8_t, Images>("images");
  const auto labels = g.input<std::int32_t, Labels>("labels");
  const auto loss = g.output(cross_entropy(logits_of(model, images), labels));
  ts::minimize(loss, ts::AdamW{.rate = 1e-3}, {.schedule = ts::nn::warmup_cosine(steps / 10, steps)});

  batch_size = std::min(batch_size, data.size());
  auto step = ts::compile(g, {.sizes = {batch = batch_size}});  // it starts from the archive's weights
  const auto update = [&](fashion_mnist::Batch each) { step(images = each.images, labels = each.labels); };
  fashion_mnist::train_for(steps, data, batch_size, update, [&] { return step.read(loss); });
  return step.state();
}

void test(const ts::pytorch::Model& model, const fashion_mnist::Dataset& data, std::int64_t count,
          const ts::State& trained) {
  ts::Graph g(ts::Mode::evaluation);  // as after model.eval()
  const auto images = g.input<std::uint8_t, Images>("images");
  const auto labels = g.input<std::int32_t, Labels>("labels");
  const auto hits = g.output(sum(ts::cast<std::int32_t>(equal(argmax(logits_of(model, images)), labels))));

  count = std::min(count, data.size());
  auto evaluate = ts::compile(g, {.sizes = {batch = fashion_mnist::test_batch_size(count)}, .state = trained});
  fashion_mnist::print_accuracy(data, count, [&](fashion_mnist::Batch each) {
    return evaluate(images = each.images, labels = each.labels).read(hits);
  });
}

int main(int argc, char** argv) try {
  const ts::bench::CommandLine line(argc, argv, usage, {"--steps", "--batch", "--test", "--data", "--save"});
  if (line.wants_help()) {
    std::cout << usage << '\n';
    return 0;
  }
  const bool gpu = ts::has_gpu();
  const int steps = line.number<int>("--steps", 1).value_or(gpu ? 1000 : 60);
  const int batch_size = line.number<int>("--batch", 1).value_or(gpu ? 128 : 16);
  const int tested = line.number<int>("--test", 1).value_or(gpu ? 10'000 : 200);
  const std::string folder = line.text("--data").value_or(fashion_mnist::default_folder);

  const ts::pytorch::Model model = ts::pytorch::load(line.operand("model"), {.bf16 = gpu});
  const ts::State trained = train(model, fashion_mnist::load(folder, "train"), steps, batch_size);
  if (const auto path = line.text("--save")) ts::write_safetensors(*path, trained.weights());
  test(model, fashion_mnist::load(folder, "t10k"), tested, trained);
} catch (const std::exception& error) {
  std::cerr << "fine-tune-exported: " << error.what() << '\n';
  return 1;
}
