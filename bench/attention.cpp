// tsched-attention: our flash attention against cuDNN's, on the workloads' shapes.

#include <array>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <iostream>
#include <string>
#include <tsched/tsched.hpp>

namespace {

namespace ts = tsched;

enum class Extra : std::uint8_t { none, padding, learned_bias };

struct Layer {
  const char* name;
  std::int64_t batch, length, heads, key_heads, size;
  bool causal;
  Extra extra;
};

constexpr std::array<Layer, 9> layers{{{"gpt2-b8", 8, 1024, 12, 12, 64, true, Extra::none},
                                       {"smollm2-b8", 8, 1024, 9, 3, 64, true, Extra::none},
                                       {"hf_smollm2-b8", 8, 1024, 9, 3, 64, true, Extra::padding},
                                       {"llama1b-b4", 4, 2048, 32, 8, 64, true, Extra::none},
                                       {"heads of 128", 2, 4096, 16, 4, 128, true, Extra::none},
                                       {"bert-b32", 32, 512, 12, 12, 64, false, Extra::padding},
                                       {"vit_b16-b64", 64, 197, 12, 12, 64, false, Extra::none},
                                       {"beit-b64", 64, 197, 12, 12, 64, false, Extra::learned_bias},
                                       {"swin_tiny-b64", 4096, 49, 3, 3, 32, false, Extra::learned_bias}}};

ts::Graph graph_of(const Layer& l) {
  ts::Graph g;
  const auto heads = [&](const char* name, std::int64_t count) {
    return g.input(name, {ts::DType::bf16, {l.batch, l.length, count, l.size}});
  };
  const ts::Values x{heads("q", l.heads), heads("k", l.key_heads), heads("v", l.key_heads)};
  ts::AttentionOptions options{.causal = l.causal};
  if (l.extra == Extra::padding) options.key_lengths = g.input("lengths", {ts::DType::i32, {l.batch}});
  if (l.extra == Extra::learned_bias) options.bias = g.input("bias", {ts::DType::bf16, {l.heads, l.length, l.length}});
  const ts::Value loss = sum(attention(x[0], x[1], x[2], options) * heads("weight", l.heads), {});
  for (const ts::Value& each : {x[0], x[1], x[2], options.bias}) {
    if (each) g.output(gradient(loss, each));
  }
  return g;
}

/// Forward and backward, as autotuning measured them. It hides no key.
std::array<double, 2> microseconds(const ts::Graph& g, const std::string& without) {
  const ts::Program program =
      ts::compile(g, {.device = ts::Device::cuda, .library_fusions = ts::LibraryFusions().remove(without)});
  std::array<double, 2> times{};
  for (const ts::Report::Step& step : program.report().steps) {
    if (!step.fused && step.name.starts_with("attention")) times[step.backward ? 1 : 0] += step.microseconds;
  }
  return times;
}

}  // namespace

int main() try {
  std::puts("| Layer of | cuDNN, forward | Ours | cuDNN, backward | Ours |");
  for (const Layer& layer : layers) {
    const ts::Graph g = graph_of(layer);
    const std::array library = microseconds(g, "generated attention");
    const std::array own = microseconds(g, "separate product");
    std::printf("| %s | %.0f | %.0f | %.0f | %.0f |\n", layer.name, library[0], own[0], library[1], own[1]);
    std::fflush(stdout);
  }
} catch (const std::exception& error) {
  std::cerr << "tsched-attention: " << error.what() << '\n';
  return 1;
}
