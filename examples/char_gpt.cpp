// Trains a small GPT on the bytes of a text file, and samples from it. Usage: char-gpt FILE

#include <algorithm>
#include <fstream>
#include <iostream>
#include <random>
#include <sstream>
#include <stdexcept>
#include <string>
#include <tsched/tsched.hpp>
#include <vector>

#include "support/progress.hpp"

namespace ts = tsched;
namespace nn = tsched::nn;

using Text = std::vector<std::uint8_t>;
constexpr ts::Symbol<"batch"> batch;
constexpr int alphabet = 256;

template <ts::Real T, int Length, int Width, int Heads, int Depth>
struct Gpt {
  using Windows = ts::Shape<batch, Length>;
  double dropout_rate = 0;

  [[nodiscard]] auto logits(const ts::Tensor<std::uint8_t, Windows>& text) const {
    const auto places = ts::iota<std::int32_t, ts::Shape<Length>>(text.graph());
    auto x = nn::embedding<alphabet, Width, T>("tokens", text, {nn::normal(0, 0.02)}) +
             nn::embedding<Length, Width, T>("positions", places, {nn::normal(0, 0.02)});
    for (int i = 0; i < Depth; ++i) {
      const std::string name = "blocks." + std::to_string(i);
      const auto qkv = nn::linear<3 * Width>(name + ".qkv", nn::layer_norm(name + ".norm1", x));
      const auto mixed = nn::self_attention<Heads>(qkv, {.causal = true, .dropout = dropout_rate});
      x = x + dropout(nn::linear<Width>(name + ".out", mixed), dropout_rate);
      const auto hidden = gelu_tanh(nn::linear<4 * Width>(name + ".up", nn::layer_norm(name + ".norm2", x)));
      x = x + dropout(nn::linear<Width>(name + ".down", hidden), dropout_rate);
    }
    // The embedding's name ties the two weights.
    return nn::linear<alphabet, nn::LinearOptions{.bias = false}>("tokens", nn::layer_norm("norm", x));
  }

  [[nodiscard]] ts::State train(const Text& text, int steps, int batch_size, float rate) const {
    ts::Graph g;
    const auto windows = g.input<std::uint8_t, Windows>("windows");
    const auto next = g.input<std::uint8_t, Windows>("next");
    const auto loss = g.output(cross_entropy(logits(windows), next));
    const auto adam = ts::minimize(loss, ts::AdamW{.beta2 = 0.99});
    auto step = ts::compile(g, {.sizes = {batch = batch_size}});
    std::cout << step.report();

    std::mt19937_64 random(0);
    Text x(batch_size * Length);
    Text y(x.size());
    Progress bar("training", steps);
    for (int done = 1; done <= steps; ++done) {
      for (std::size_t i = 0, at = 0; i < x.size(); ++i, ++at) {
        if (i % Length == 0) at = random() % text.size();
        x[i] = text[at % text.size()];
        y[i] = text[(at + 1) % text.size()];
      }
      const float progress = static_cast<float>(done) / static_cast<float>(steps);
      step.set(adam.rate, rate * std::min(progress / 0.05F, (1 - progress) / 0.95F));
      step(windows = x, next = y);  // one graph launch
      bar.advance([&] { return "loss " + std::to_string(step.read(loss)); });
    }
    return step.state();
  }

  /// Goes on from the start of the text.
  void sample(const Text& text, const ts::State& trained, int count) const {
    ts::Graph g(ts::Mode::evaluation);
    const auto window = g.input<std::uint8_t, Windows>("window");
    const auto last = ts::cast<float>(ts::slice<1, Length - 1, Length>(logits(window)));
    const auto chances = g.output(softmax(last / 0.8));
    auto predict = ts::compile(g, {.sizes = {batch = 1}, .state = trained});

    std::mt19937 random(0);
    Text recent;
    while (recent.size() < Length) recent.push_back(text[recent.size() % text.size()]);
    for (int i = 0; i < count; ++i) {
      predict(window = recent);
      const std::vector<float> weights = predict.read(chances);
      recent.erase(recent.begin());
      recent.push_back(static_cast<std::uint8_t>(std::discrete_distribution(weights.begin(), weights.end())(random)));
      std::cout << static_cast<char>(recent.back()) << std::flush;
    }
    std::cout << '\n';
  }
};

Text read_text(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error(path + ": cannot open the file");
  std::ostringstream contents;
  if (!(contents << file.rdbuf())) throw std::runtime_error(path + ": the file is empty, or cannot be read");
  return {contents.view().begin(), contents.view().end()};
}

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("name one text file to learn from");
  const Text text = read_text(argv[1]);
  if (ts::has_gpu()) {
    const Gpt<ts::bf16, 256, 384, 6, 6> model{.dropout_rate = 0.2};
    model.sample(text, model.train(text, 2000, 64, 1e-3F), 1000);
  } else {
    std::cout << "There is no GPU, so this trains a smaller model on the host.\n";
    const Gpt<float, 32, 64, 2, 2> model{};
    model.sample(text, model.train(text, 600, 16, 5e-3F), 400);
  }
} catch (const std::exception& error) {
  std::cerr << "char-gpt: " << error.what() << '\n';
  return 1;
}
