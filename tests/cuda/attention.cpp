#include "tsched/cuda/detect.hpp"

#if TSCHED_HAS_CUDA

#include <set>

#include "support/setting.hpp"
#include "support/tensor_cores.hpp"
#include "support/transformer_block.hpp"
#include "tsched/backend/keep_whole.hpp"
#include "tsched/cuda/attention/generate.hpp"
#include "tsched/cuda/queue.hpp"
#include "tsched/cuda/tuning/trial.hpp"

namespace generated_attention_tests {

using namespace testing;
namespace cuda = ts::detail::cuda;

/// Three sequences, whose sizes and mask follow from a seed.
struct Case {
  ts::Graph graph;
  ts::Values trained;
  std::vector<std::string> outputs;
  std::string label;

  explicit Case(std::uint64_t seed) {
    std::uint64_t draws = 0;
    const auto one_of = [&](const Sizes& all) { return all[ts::detail::mix(seed, ++draws) % all.size()]; };
    const DType dtype = seed % 5 == 4 ? DType::fp16 : DType::bf16;
    const auto learned = [&](const Sizes& shape, DType type) {
      const std::string name = "p" + std::to_string(trained.size());
      return trained.emplace_back(parameter(graph, name, shape, ts::nn::uniform(-1.5, 1.5), type));
    };
    const Sizes lengths{16, 49, 64, 96, 130, 197, 256, 400};
    const std::int64_t queries = one_of(lengths);
    const std::int64_t keys = seed % 3 == 2 ? one_of(lengths) : queries;
    const std::int64_t size = one_of({8, 32, 40, 64, 64, 80, 128});
    const std::int64_t key_heads = one_of({1, 2, 4});
    const Value q = learned({3, queries, 4, size}, dtype);
    const Value k = learned({3, keys, key_heads, size}, dtype);
    const Value v = learned({3, keys, key_heads, one_of({size, size, 24, 72})}, dtype);

    ts::AttentionOptions options{.causal = one_of({0, 1}) == 1};
    if (options.causal && one_of({0, 0, 1}) == 1) options.window = one_of({5, 64, 150});
    // One sequence is padded on the left, one on the right and with holes, and one has no key.
    const Value sequence = iota(graph, {DType::i32, {3, 1, 1, keys}}, 0);
    const Value key = iota(graph, {DType::i32, {3, 1, 1, keys}}, 3);
    if (seed % 4 == 1) {
      options.mask = (equal(sequence, 0) & (key > keys * 2 / 3)) |
                     (equal(sequence, 1) & (key < keys / 2) & not_equal(key, 3) & not_equal(key, 64));
    }
    if (seed % 4 == 2) options.bias = learned({4, queries, keys}, one_of({0, 1}) == 1 ? dtype : DType::f32);

    const Value y = cast(attention(q, k, v, options), DType::f32);
    const Value loss = sum(y * graph.variable("weight", y.type(), {ts::nn::uniform(-1, 1)}), {});
    outputs.push_back(output(y));
    for (const Value& x : trained) outputs.push_back(output(gradient(loss, x)));
    label = ts::detail::cat("seed ", seed, ": ", q.type(), " ", k.type(), " ", v.type());
  }

  [[nodiscard]] std::vector<Floats> results(ts::Program& program) const {
    program();
    std::vector<Floats> all;
    for (const std::string& name : outputs) all.push_back(read(program, name));
    return all;
  }
};

/// Of two sequences with 300 tokens, and four heads that share two of k and v.
ts::detail::Kernel kernel_of(ts::detail::AttentionForm form, std::int64_t size, const ts::Dims& bias, bool backward) {
  ts::Graph g;
  ts::Values x;
  for (const auto& [name, heads] : {std::pair{"q", 4}, {"k", 2}, {"v", 2}})
    x.push_back(g.input(name, {DType::bf16, {2, 300, heads, size}}));
  form.biased = !bias.empty();
  form.scale = 1 / std::sqrt(static_cast<double>(size));
  if (form.biased) x.push_back(g.input("bias", {DType::bf16, bias}));
  return ts::detail::attention_kernel(form, x, backward, backward && form.may_learn_bias);
}

std::vector<ts::detail::Kernel> kernels_of_each_kind() {
  std::vector<ts::detail::Kernel> kernels;
  for (const bool backward : {false, true}) {
    kernels.push_back(kernel_of({.causal = true, .window = 100}, 64, {2, 1, 1, 300}, backward));
    kernels.push_back(kernel_of({.may_learn_bias = true}, 40, {1, 4, 300, 300}, backward));
    kernels.push_back(kernel_of({.causal = true}, 128, {}, backward));
  }
  return kernels;
}

TEST_CASE("generated attention compiles, with its sums in registers and its products overlapped") {
  for (const ts::detail::Kernel& kernel : kernels_of_each_kind()) {
    const std::vector<cuda::Generated> ways = cuda::generate_attention(kernel, {}, 1);
    REQUIRE(ways.size() == 1);
    check_tensor_core_kernel(ways[0].source, kernel.describe());
  }
}

TEST_CASE("attention is not generated with dropout, for large heads or for other cards") {
  CHECK(cuda::generate_attention(kernel_of({.dropout = 0.1}, 64, {}, false), {}, 1).empty());
  CHECK(cuda::generate_attention(kernel_of({.stands_for_dropout = true}, 64, {}, false), {}, 1).empty());
  CHECK(cuda::generate_attention(kernel_of({}, 136, {}, false), {}, 1).empty());
  CHECK(cuda::generate_attention(kernel_of({}, 64, {}, false), {.architecture = 80}, 1).empty());
}

bool is_hopper() { return cuda::CudaQueue().properties().major == 9; }

TEST_ON_GPU("generated attention agrees with the host for random sizes and masks, and always gives the same bits") {
  for (int seed = 0; std::cmp_less(seed, number_in("TSCHED_TEST_SEEDS", 20)); ++seed) {
    const Case each(seed);
    ts::Program plain = ts::compile(each.graph, {.device = Device::host});
    ts::Program flash = ts::compile(each.graph, {.deterministic = true, .device = Device::cuda});
    const std::vector<Floats> got = each.results(flash);
    CHECK_MESSAGE(largest_error(got, each.results(plain)) < 0.015, each.label);
    if (!is_hopper()) continue;
    CHECK_MESSAGE(each.results(flash) == got, each.label);
    const auto is_ours = [](const ts::Report::Step& step) { return step.method.starts_with("flash"); };
    CHECK_MESSAGE(std::ranges::count_if(flash.report().steps, is_ours) == 2, each.label);
  }
}

TEST_ON_GPU("every tiling of attention gives the same results") {
  if (!is_hopper()) return;
  const auto stream = cuda::make_stream();
  const cuda::Module probes(cuda::compile_source(ts::detail::cat(cuda::prelude, cuda::probe_source), 90));
  for (const ts::detail::Kernel& kernel : kernels_of_each_kind()) {
    cuda::Trial trial(kernel, probes, stream.get());
    std::optional<cuda::Trial::Sketch> first;
    std::set<std::string> tried;
    for (const cuda::Generated& way : cuda::generate_attention(kernel, {}, SIZE_MAX)) {
      // The launches are independent, so each tiling of each is enough.
      const std::size_t comma = std::min(way.method.find(','), way.method.size());
      const std::size_t before = tried.size();
      tried.insert({way.method.substr(0, comma), way.method.substr(comma)});
      if (tried.size() == before) continue;
      CAPTURE(way.method);
      const cuda::Trial::Sketch sketch = trial.run(cuda::load_generated(way, cuda::compile_source(way.source, 90)));
      CHECK_NOTHROW(trial.check_definition(sketch));
      if (!first) first = sketch;
      CHECK(cuda::Trial::agree(*first, sketch));
    }
  }
}

}  // namespace generated_attention_tests

#endif
