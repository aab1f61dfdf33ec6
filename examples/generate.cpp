// Greedy text generation with SmolLM2-135M, and its fine-tuning with LoRA. generate.py turns text into tokens and back.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <stdexcept>
#include <string>
#include <tsched/tsched.hpp>
#include <vector>

#include "support/llama.hpp"

namespace ts = tsched;
using ts::DType;
using Tokens = std::vector<std::int32_t>;

constexpr const char* usage =
    "usage: generate text FOLDER COUNT TOKEN...  continues the tokens by at most COUNT\n"
    "       generate lora FOLDER STEPS TOKEN...  learns them\n"
    "       generate time 135m|1b                times a token, with seeded weights";

class Decoder {
 public:
  explicit Decoder(const Llama& model)
      : next_(step(model)), program_(ts::compile(graph_, {.sizes = {length = 1}, .frozen_dtype = model.dtype})) {}

  /// Takes the tokens that follow those in the cache, and gives the likeliest next one. It is one graph launch.
  std::int32_t operator()(const Tokens& tokens) {
    return program_(tokens_ = tokens).read(next_).values<std::int32_t>()[0];
  }

  [[nodiscard]] const ts::Program& program() const { return program_; }

 private:
  static constexpr ts::Symbol<"length"> length{};

  ts::OutputValue step(const Llama& model) {
    const ts::Value start = graph_.variable("position", {DType::i32}, {.persistent = false});
    assign(start, start + sum(ts::full(graph_, {DType::i32, {length}}, 1), {}));
    const ts::Value last = slice(model.features(tokens_, start), 1, -1, ts::to_end);
    return graph_.output(argmax(model.logits(last), -1));
  }

  ts::Graph graph_{ts::Mode::evaluation};
  ts::InputValue tokens_ = graph_.input("tokens", {DType::i32, {1, length}});
  ts::OutputValue next_;
  ts::Program program_;
};

void continue_text(const std::string& folder, int count, const Tokens& prompt) {
  constexpr std::int32_t end_of_turn = 2;
  Llama model = smollm2_135m;
  model.dtype = ts::has_gpu() ? DType::bf16 : DType::f32;
  model.cache_length = static_cast<int>(prompt.size()) + count;
  Decoder decode(model);
  decode.program().state().load(folder);
  Tokens tokens = prompt;
  for (int i = 0; i < count; ++i) {
    tokens = {decode(tokens)};
    std::cout << tokens[0] << '\n' << std::flush;
    if (tokens[0] == end_of_turn) break;
  }
}

void learn_text(const std::string& folder, int steps, const Tokens& tokens) {
  if (tokens.size() < 2) throw std::runtime_error("learning takes at least two tokens");
  Llama model = smollm2_135m;
  model.lora_rank = 8;
  ts::Graph g;
  const ts::InputValue text = g.input("text", {DType::i32, {1, std::ssize(tokens)}});
  const ts::Value logits = model.logits(model.features(slice(text, 1, 0, -1), ts::zeros(g, {DType::i32})));
  const ts::OutputValue loss = g.output(cross_entropy(logits, slice(text, 1, 1, ts::to_end)));
  ts::minimize(ts::Value(loss), ts::AdamW{.rate = 1e-3}, {.only = {"*.lora_A", "*.lora_B"}});
  ts::Program step = ts::compile(g, {.frozen_dtype = DType::bf16});
  std::cout << "a step holds " << (step.report().peak_bytes() >> 20) << " MiB\n";
  step.state().load(folder, {.skip = {"*.lora_A", "*.lora_B"}});
  for (int i = 0; i < steps; ++i) std::cout << "loss " << step(text = tokens).read(loss).values<float>()[0] << '\n';
}

template <std::invocable Work>
double median_milliseconds(const Work& work) {
  std::array<double, 101> times{};
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    work();
    time = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void time_token(Llama model) {
  model.cache_length = 256;
  Decoder decode(model);
  std::int32_t token = 0;
  const double per_token = median_milliseconds([&] { token = decode({token}); });
  const ts::Report& report = decode.program().report();

  // No token can be faster than one kernel that reads as many bytes.
  ts::Graph g;
  g.output(sum(g.variable("weights", {DType::bf16, {report.state_bytes / 8192, 4096}}, {1}), {1}));
  ts::Program read = ts::compile(g);
  const double per_read = median_milliseconds([&] {
    read();
    read.wait();
  });
  std::cout << report << per_token << " ms a token, " << per_read << " ms to read the weights\n";
}

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 2 && words[0] == "time" && (words[1] == "135m" || words[1] == "1b")) {
    time_token(words[1] == "1b" ? llama_1b : smollm2_135m);
    return 0;
  }
  if (words.size() < 4 || (words[0] != "text" && words[0] != "lora")) throw std::runtime_error(usage);
  Tokens numbers;
  for (auto word = words.begin() + 2; word != words.end(); ++word) {
    if (word->empty() || word->size() > 6 || word->find_first_not_of("0123456789") != std::string::npos)
      throw std::runtime_error("'" + *word + "' is no number from 0 to 999999");
    numbers.push_back(std::stoi(*word));
  }
  (words[0] == "text" ? continue_text : learn_text)(words[1], numbers[0], {numbers.begin() + 1, numbers.end()});
} catch (const std::exception& error) {
  std::cerr << "generate: " << error.what() << '\n';
  return 1;
}
