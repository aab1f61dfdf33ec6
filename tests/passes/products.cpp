// The passes that cut, pad and split matrix products, and the plans of transformers that they lead to.

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <optional>

#include "support/testing.hpp"
#include "tsched/passes/chunk_logits.hpp"
#include "tsched/passes/slice_products.hpp"

namespace product_passes {

using namespace testing;
namespace nn = ts::nn;
using Step = ts::Report::Step;

/// Every seventh is to be ignored, if `ignored` is not 0.
Value labels_for(ts::Graph& g, const Sizes& shape, int classes, int ignored = 0) {
  std::vector<std::int32_t> labels(ts::detail::product(shape));
  for (int i = 0; i < std::ssize(labels); ++i)
    labels[i] = ignored != 0 && i % 7 == 3 ? ignored : (i * i + 5 * i) % classes;
  return constant(g, ts::Array(labels, shape));
}

int matches(const ts::Report& report, const std::string& rule) {
  return report.rules.contains(rule) ? report.rules.at(rule) : 0;
}

std::ptrdiff_t steps_with(const ts::Report& report, const std::vector<std::string>& parts) {
  return std::ranges::count_if(report.steps, [&](const Step& step) {
    return std::ranges::all_of(parts,
                               [&](const auto& part) { return step.description.find(part) != std::string::npos; });
  });
}

std::int64_t largest_buffer(const ts::Report& report) {
  std::int64_t bytes = 0;
  for (const ts::Report::Buffer& buffer : report.buffers) bytes = std::max(bytes, buffer.in_arena() ? buffer.bytes : 0);
  return bytes;
}

/// The last loss, and how each parameter has changed.
struct Outcome {
  std::map<std::string, Floats> values;
  ts::Report report;
};

using Loss = std::function<Value(ts::Graph&)>;

Outcome train(const Loss& loss_of, const ts::Options& options, const ts::TrainingOptions& training = {}, int runs = 1) {
  ts::Graph g;
  const Value loss = loss_of(g);
  const std::string name = output(loss);
  ts::minimize(loss, ts::Sgd{.rate = 0.5}, training);
  ts::Program step = ts::compile(g, options);
  const ts::Arrays before = step.state().weights();
  for (int run = 0; run < runs; ++run) step();
  Outcome outcome{{{"loss", read(step, name)}}, step.report()};
  for (const auto& [key, array] : step.state().weights()) {
    Floats& change = outcome.values[key] = array.values<float>();
    const Floats old = before.at(key).values<float>();
    for (std::size_t i = 0; i < old.size(); ++i) change[i] -= old[i];
  }
  return outcome;
}

void check_alike(const Outcome& got, const Outcome& wanted, double tolerance) {
  for (const auto& entry : wanted.values) {
    const Floats& own = got.values.at(entry.first);
    double error = 0;
    double size = 0;
    for (std::size_t i = 0; i < own.size(); ++i) {
      error += std::pow(own[i] - entry.second[i], 2);
      size += std::pow(entry.second[i], 2);
    }
    CHECK_MESSAGE(std::sqrt(error) <= tolerance * std::sqrt(size), entry.first);
  }
}

struct Head {
  Sizes tokens{3, 14};
  int width = 8;
  int classes = 24;
  DType dtype = DType::f32;

  /// Tied to the embedding, with a bias, and widened as transformers' models do.
  [[nodiscard]] Value logits(ts::Graph& g, const std::string& name = "head", double offset = 0) const {
    const Value table =
        cast(parameter(g, name + ".weight", {classes, width}, nn::uniform(-2.0 / width, 2.0 / width)), dtype);
    const Value bias = cast(parameter(g, name + ".bias", {classes}, nn::uniform(offset - 1, offset + 1)), dtype);
    Sizes shape = tokens;
    shape.push_back(width);
    const Value x =
        cast(parameter(g, "x", shape, nn::uniform(-1, 1)), dtype) + embedding(table, labels_for(g, tokens, 11));
    return cast(linear(x, table, bias), DType::f32);
  }

  [[nodiscard]] Value loss(ts::Graph& g, double offset = 0) const {
    const std::int64_t rows = ts::detail::product(tokens);
    const Value weight = g.variable("classes", {DType::f32, {classes}}, {nn::uniform(0.5, 2)});
    return cross_entropy(reshape(logits(g, "head", offset), {rows, classes}), labels_for(g, {rows}, classes, -100),
                         {.ignore_index = -100, .weight = weight, .label_smoothing = 0.1});
  }
};

/// Runs the pass whatever the size and the budget. Returns how many chunks it made.
int compare_chunks(const Loss& loss, int count, const ts::TrainingOptions& training = {}, double tolerance = 1e-4) {
  int made = 0;
  const auto cut = [&](const ts::Graph& joint) {
    ts::Graph graph =
        ts::transform(joint, [](const ts::NodeView&, const ts::Call&) { return std::optional<ts::Values>(); });
    ts::detail::LogitChunks chunks{count};
    made = ts::detail::chunk_logits(graph, chunks, false);
    return graph;
  };
  ts::Options options{.device = Device::host};
  const Outcome whole = train(loss, options, training, 2);
  options.passes.push_back({"chunks", ts::Pass::On::joint, cut});
  check_alike(train(loss, options, training, 2), whole, tolerance);
  return made;
}

TEST_CASE("chunks of logits give the results of the whole") {
  const Head head;
  const Loss usual = [&](ts::Graph& g) { return head.loss(g); };
  CHECK(compare_chunks(usual, 4) == 3);
  CHECK(compare_chunks(usual, 2, {.accumulate = 2, .clip_norm = 0.1, .loss_scaling = ts::LossScaling{}}) == 2);
  CHECK(compare_chunks([](ts::Graph& g) { return Head{.dtype = DType::bf16}.loss(g); }, 16, {}, 0.02) == 6);

  // The gradient waits for a total of all the rows.
  CHECK(compare_chunks([&](ts::Graph& g) { return sqrt(head.loss(g)); }, 2) == 2);
  const Loss distilled = [&](ts::Graph& g) {
    const Value capped = tanh(head.logits(g) / 3) * 3;
    return kl_div(log_softmax(capped, -1), softmax(head.logits(g, "teacher"), -1));
  };
  CHECK(compare_chunks(distilled, 2) == 2);
  const Loss both_ways = [&](ts::Graph& g) {
    const Value scores = reshape(head.logits(g), {42, head.classes});
    return mean(log_softmax(scores, 0) * log_softmax(scores, 1), {});
  };
  CHECK(compare_chunks(both_ways, 2) == 2);

  const Loss shown = [&](ts::Graph& g) {
    const Value logits = head.logits(g);
    output(logits);
    return cross_entropy(logits, labels_for(g, head.tokens, head.classes));
  };
  CHECK(compare_chunks(shown, 2) == 0);
}

TEST_CASE("a budget that has no room for the logits is met in chunks") {
  const Loss loss = [](ts::Graph& g) { return Head{{2, 128}, 8, 1024}.loss(g); };
  const Outcome whole = train(loss, {.device = Device::host});
  const Outcome cut = train(loss, {.memory_budget = 1 << 20, .device = Device::host});
  CHECK(matches(whole.report, "chunk logits") == 0);
  CHECK(matches(cut.report, "chunk logits") == 4);
  CHECK(largest_buffer(cut.report) == 1 << 18);
  CHECK(cut.report.recomputed == 0);
  check_alike(cut, whole, 1e-4);
}

TEST_CASE("a split step computes each chunk of logits again in backward") {
  const auto gradient_within = [](std::optional<std::int64_t> budget) {
    ts::Graph g;
    const Value loss = cross_entropy(Head{{256}, 8, 1024}.logits(g), labels_for(g, {256}, 1024));
    const auto slope = g.input<float, Shape<>>("slope");
    const auto grad = g.output(gradient(outside_loss(loss, Value(slope)), parameter(g, "head.weight", {1024, 8})));
    ts::SplitProgram step =
        ts::compile_split(g, {.memory_budget = budget, .deterministic = true, .device = Device::host});
    return Outcome{{{"gradient", step.backward(step.forward().saved, slope = Floats{2}).read(grad).values<float>()}},
                   step.report()};
  };
  const Outcome cut = gradient_within(1 << 20);
  CHECK(matches(cut.report, "chunk logits") > 0);
  check_alike(cut, gradient_within(std::nullopt), 1e-4);
}

TEST_CASE("a loss on all but the last token slices the head's input") {
  const Head head{{4, 17}, 8, 1024};
  const Loss shifted = [&](ts::Graph& g) {
    return cross_entropy(reshape(slice(head.logits(g), 1, 0, -1), {64, 1024}), labels_for(g, {64}, 1024));
  };
  ts::Options options{.device = Device::host};
  const Outcome sliced = train(shifted, options);
  CHECK(steps_with(sliced.report, {"matmul", "f32[64, 1024]"}) == 2);
  options.rewrites.remove("slice first");
  check_alike(sliced, train(shifted, options), 1e-4);
}

TEST_ON_DEVICES("an infinity passes through padded products as it does through plain ones") {
  ts::Graph g;
  const auto all = [&](const char* name, const ts::Dims& shape, double value) {
    return g.variable(name, {DType::bf16, shape}, {value});
  };
  const Value narrow = matmul(all("x", {512, 256}, HUGE_VAL), all("down", {256, 259}, 1));
  const std::string y = output(matmul(narrow, all("up", {259, 256}, 1)));
  ts::Program program = ts::compile(g, {.device = device});
  program();
  CHECK(matches(program.report(), "pad products") == 2);
  CHECK(std::ranges::all_of(read(program, y), [](float x) { return x == INFINITY; }));
}

TEST_ON_DEVICES("an odd vocabulary is padded, and the padding reaches no result") {
  // The logits are far below the padding's zeros. The second run reads the padded copy of the weight.
  const auto in = [&](DType dtype, Device where) {
    return train([&](ts::Graph& g) { return Head{{256}, 256, 521, dtype}.loss(g, -5); }, {.device = where}, {}, 2);
  };
  const Outcome padded = in(DType::bf16, device);
  CHECK(matches(padded.report, "pad products") == 3);
  check_alike(padded, in(DType::f32, Device::host), 0.02);
}

TEST_CASE("a hidden layer of odd width is padded, though its formula is infinite there") {
  const auto in = [&](DType dtype) {
    const Loss loss = [&](ts::Graph& g) {
      const Value h = nn::linear("up", cast(parameter(g, "x", {256, 256}, nn::uniform(-1, 1)), dtype), 521);
      const Value floor = cast(parameter(g, "floor", {521}, nn::uniform(0.5, 1)), dtype);
      return sum(cast(nn::linear("down", rsqrt(h * h + floor), 256), DType::f32) + 1, {}) / 256;
    };
    return train(loss, {.device = Device::host});
  };
  const Outcome padded = in(DType::bf16);
  CHECK(matches(padded.report, "pad products") == 6);
  check_alike(padded, in(DType::f32), 0.03);
}

Value gated(Value x, std::int64_t hidden) {
  const auto project = [](const std::string& name, Value from, std::int64_t outputs) {
    return nn::linear(name, from, outputs, {.bias = false});
  };
  return x + project("down", silu(project("gate", x, hidden)) * project("up", x, hidden), x.shape().back().value());
}

TEST_CASE("products that are split give the same results") {
  const Loss loss = [](ts::Graph& g) {
    const Value y =
        gated(nn::rms_norm("norm", cast(parameter(g, "x", {2, 4, 16}, nn::uniform(-1, 1)), DType::bf16)), 24);
    return mean(pow(cast(y, DType::f32), 2), {});
  };
  int count = 0;
  const auto split = [&](const ts::Graph& joint) {
    ts::Graph graph =
        ts::transform(joint, [](const ts::NodeView&, const ts::Call&) { return std::optional<ts::Values>(); });
    count = ts::detail::split_products(graph, 1);
    return graph;
  };
  ts::Options options{.device = Device::host};
  const Outcome merged = train(loss, options);
  options.passes.push_back({"split", ts::Pass::On::joint, split});
  check_alike(train(loss, options), merged, 1e-3);
  CHECK(count == 2);
}

ts::Report simulated(const Loss& loss, const ts::TrainingOptions& training = {}) {
  ts::Graph g;
  ts::minimize(loss(g), ts::AdamW{.rate = 1e-3}, training);
  return ts::simulate(g, {}, 1);
}

bool updates_in_epilogue(const Step& step) {
  return step.description.find("epilogue") != std::string::npos &&
         std::ranges::count(step.ops, "minimize", &ts::Report::Source::name) > 0;
}

TEST_CASE("a gate and the updates of large weights are epilogues, unless the updates must wait") {
  const Loss loss = [](ts::Graph& g) {
    const Value x = nn::rms_norm("norm", input(g, "x", {4096, 2048}, DType::bf16));
    return mean(pow(cast(gated(x, 4096), DType::f32), 2), {});
  };
  const ts::Report plan = simulated(loss);
  CHECK(steps_with(plan, {"fused kernel (bf16[4096, 4096]"}) == 0);
  CHECK(steps_with(plan, {"matmul (bf16[4096, 8192], bf16[8192, 2048]"}) == 1);
  CHECK(std::ranges::count_if(plan.steps, updates_in_epilogue) == 3);
  CHECK(std::ranges::none_of(simulated(loss, {.clip_norm = 1}).steps, updates_in_epilogue));
}

TEST_CASE("a GPU's plan moves the logits five times, and updates a tied head last") {
  const Head head{{8, 512}, 256, 30522, DType::bf16};
  const Loss loss = [&](ts::Graph& g) {
    const Value table = cast(parameter(g, "table", {head.classes, head.width}), head.dtype);
    const Value x = embedding(table, input(g, "ids", head.tokens, DType::i32));
    return cross_entropy(cast(linear(x, table), DType::f32), input(g, "labels", head.tokens, DType::i32));
  };
  const ts::Report plan = simulated(loss);
  constexpr std::int64_t logits = std::int64_t{4096} * 30528 * 2;
  std::int64_t passes = 0;
  for (const Step& step : plan.steps) passes += step.bytes / logits;
  CHECK(passes == 5);
  CHECK(plan.arena_bytes < logits * 3 / 2);
  CHECK(std::ranges::none_of(plan.steps, updates_in_epilogue));
}

ts::Report residual_blocks(bool bias) {
  return simulated([&](ts::Graph& g) {
    Value x = input(g, "x", {8192, 1024}, DType::bf16);
    for (const std::string name : {"a", "b", "c", "d"})
      x = nn::layer_norm(name + ".norm", x + nn::linear(name, x, 1024, {.bias = bias}));
    return cross_entropy(nn::linear("head", x, 1024, {.bias = false}), input(g, "labels", {8192}, DType::i32));
  });
}

TEST_CASE("a norm after a residual is one kernel each way, with its own gradients and a bias's") {
  // The loss is one more, and so is the first layer's bias, which no product follows in backward.
  CHECK(steps_with(residual_blocks(false), {"fused kernel", "[8192, 1024]"}) == 9);
  CHECK(steps_with(residual_blocks(true), {"fused kernel", "[8192, 1024]"}) == 10);
}

TEST_CASE("updates start during backward") {
  const ts::Report plan = residual_blocks(false);
  double first_update = HUGE_VAL;
  double last_product = 0;
  for (const Step& step : plan.steps) {
    if (step.update && step.bytes > 1 << 20) first_update = std::min(first_update, step.start);
    if (step.name == "matmul") last_product = std::max(last_product, step.start);
  }
  CHECK(first_update < last_product);
}

}  // namespace product_passes
