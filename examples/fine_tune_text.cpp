// Fine-tunes DistilBERT to classify sentences, on padded batches of several lengths. fine_tune_text.py makes those.

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <stdexcept>
#include <string>
#include <tsched/tsched.hpp>
#include <vector>

#include "../bench/command_line.hpp"

namespace ts = tsched;
namespace nn = tsched::nn;
using ts::DType;
using ts::Value;

constexpr std::string_view usage = R"(usage: fine-tune-text [MODEL] [OPTIONS]
MODEL is the folder of distilbert/distilbert-base-uncased-finetuned-sst-2-english. Without it, the weights are seeded.
  --batches FILE  those that fine_tune_text.py wrote; without it, made-up ones
  --epochs N      passes over them: 3
  --dtype TYPE    f32 or bf16
  --no-dropout    so that a run can be compared with another library's
  --results FILE  writes each batch's logits and loss, for fine_tune_text.py
  --save FILE     writes the tuned weights, for transformers)";

constexpr ts::Symbol<"batch"> batch;
constexpr ts::Symbol<"length"> length;

/// The model, under the names that transformers gives its tensors. Token 0 pads.
struct DistilBert {
  static constexpr int width = 768;
  static constexpr int heads = 12;

  DistilBert(ts::Mode mode, DType type, bool drops) : graph(mode), dtype(type), chance(drops ? 0.1 : 0) {}

  [[nodiscard]] Value block(const std::string& name, Value x) const {
    const auto project = [&](const char* part) {
      return reshape(nn::linear(name + ".attention." + part, x, width), {batch, length, heads, width / heads});
    };
    const Value q = project("q_lin");
    const Value k = project("k_lin");
    const Value v = project("v_lin");
    const Value mixed = attention(q, k, v, {.dropout = chance, .key_lengths = lengths});
    x = x + nn::linear(name + ".attention.out_lin", reshape(mixed, x.shape()), width);
    x = nn::layer_norm(name + ".sa_layer_norm", x, {.epsilon = 1e-12});
    const Value inner = gelu(nn::linear(name + ".ffn.lin1", x, 4 * width));
    x = x + dropout(nn::linear(name + ".ffn.lin2", inner, width), chance);
    return nn::layer_norm(name + ".output_layer_norm", x, {.epsilon = 1e-12});
  }

  [[nodiscard]] Value classify() {
    const auto embed = [&](const std::string& name, Value indices, int rows) {
      return nn::embedding("distilbert.embeddings." + name, indices, rows, width, dtype, {nn::normal(0, 0.02)});
    };
    Value x = embed("word_embeddings", tokens, 30522);
    x = x + embed("position_embeddings", iota(graph, {DType::i32, {length}}, 0), 512);
    x = dropout(nn::layer_norm("distilbert.embeddings.LayerNorm", x, {.epsilon = 1e-12}), chance);
    for (int i = 0; i < 6; ++i) x = block("distilbert.transformer.layer." + std::to_string(i), x);
    const Value first = reshape(slice(x, 1, 0, 1), {batch, width});
    const Value pooled = dropout(relu(nn::linear("pre_classifier", first, width)), 2 * chance);
    return cast(nn::linear("classifier", pooled, 2), DType::f32);
  }

  /// Takes batch i of a file. One of a new size gets a plan of its own.
  ts::Run run(ts::Program& program, const ts::Arrays& data, int i) const {
    const auto part = [&](const char* name) -> const ts::Array& { return data.at(name + std::to_string(i)); };
    return program(tokens = part("tokens."), lengths = part("lengths."), labels = part("labels."));
  }

  ts::Graph graph;
  DType dtype;
  double chance;
  ts::InputValue tokens = graph.input("tokens", {DType::i32, {batch, length}});
  ts::InputValue lengths = graph.input("lengths", {DType::i32, {batch}});
  ts::InputValue labels = graph.input("labels", {DType::i32, {batch}});
  ts::OutputValue logits = graph.output(classify());
  ts::OutputValue loss = graph.output(cross_entropy(logits, labels));
};

/// Sentences of uneven lengths, whose words tell their labels.
ts::Arrays made_up_batches() {
  ts::Arrays data;
  for (int i = 0; const int longest : {16, 64, 40}) {
    const std::vector<std::int32_t> lengths{longest, longest / 2, 3, longest - 1};
    const std::vector<std::int32_t> labels{0, 1, 0, 1};
    std::vector<std::int32_t> tokens;
    for (int row = 0; row < 4; ++row) {
      for (int at = 0; at < longest; ++at) tokens.push_back(at < lengths[row] ? 1000 + 2 * (at % 5) + labels[row] : 0);
    }
    const std::string number = std::to_string(i++);
    data["tokens." + number] = {tokens, {4, longest}};
    data["lengths." + number] = {lengths, {4}};
    data["labels." + number] = {labels, {4}};
  }
  return data;
}

void fine_tune(const ts::bench::CommandLine& line) {
  const ts::Arrays data = line.has("--batches") ? ts::read_safetensors(*line.text("--batches")) : made_up_batches();
  const int batches = static_cast<int>(data.size() / 3);
  const int steps = batches * line.number<int>("--epochs", 1).value_or(3);
  const DType dtype = line.choice("--dtype", {"f32", "bf16"}) == "f32" ? DType::f32 : DType::bf16;
  for (int i = 0; i < std::max(batches, 1); ++i) {
    for (const std::string part : {"tokens.", "lengths.", "labels."}) {
      if (!data.contains(part + std::to_string(i)))
        throw std::runtime_error("the batches lack " + part + std::to_string(i));
    }
  }

  DistilBert model(ts::Mode::training, dtype, !line.has("--no-dropout"));
  const ts::Training training =
      ts::minimize(model.loss, ts::AdamW{.rate = 2e-5, .weight_decay = 0.01},
                   {.clip_norm = 1.0,
                    .schedule = nn::warmup_linear(steps / 10, steps),
                    .groups = {{.match = {"*.bias", "*LayerNorm", "*_layer_norm"}, .weight_decay = 0}}});
  const auto norm = model.graph.output(training.gradient_norm);
  const auto rate = model.graph.output(training.scheduled_rate);
  const std::vector<std::int64_t>& first = data.at("tokens.0").shape();
  ts::Options options{.sizes = {batch = first.at(0), length = first.at(1)}, .cached_plans = 32};
  ts::Program step = ts::compile(model.graph, options);
  if (line.has_operand()) step.state().load(line.operand("model"));

  const DistilBert evaluation(ts::Mode::evaluation, dtype, false);
  options.state = step.state();
  ts::Program evaluate = ts::compile(evaluation.graph, options);
  ts::Arrays results;
  const auto test = [&](const std::string& when) {
    float total = 0;
    for (int i = 0; i < batches; ++i) {
      const ts::Run run = evaluation.run(evaluate, data, i);
      results[when + ".logits." + std::to_string(i)] = run.read(evaluation.logits);
      total += run.read(evaluation.loss).values<float>()[0];
    }
    std::cout << "mean loss " << when << " training: " << total / batches << '\n';
  };

  test("before");
  for (int i = 0; i < steps; ++i) {
    const ts::Run run = model.run(step, data, i % batches);
    const ts::Array& loss = results["loss." + std::to_string(i)] = run.read(model.loss);
    std::cout << "step " << i << ": loss " << loss.values<float>()[0] << ", gradient norm " << run.read(norm)
              << ", rate " << run.read(rate) << '\n';
  }
  test("after");
  if (const auto path = line.text("--results")) ts::write_safetensors(*path, results);
  if (const auto path = line.text("--save")) ts::write_safetensors(*path, step.state().weights());
}

int main(int argc, char** argv) try {
  const ts::bench::CommandLine line(argc, argv, usage, {"--batches", "--epochs", "--dtype", "--results", "--save"},
                                    {"--no-dropout"});
  if (line.wants_help()) {
    std::cout << usage << '\n';
  } else {
    fine_tune(line);
  }
} catch (const std::exception& error) {
  std::cerr << "fine-tune-text: " << error.what() << '\n';
  return 1;
}
