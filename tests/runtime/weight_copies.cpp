#include "support/testing.hpp"

namespace weight_copies {

using namespace testing;
namespace nn = ts::nn;

constexpr ts::Symbol<"rows"> rows;

/// A network in bf16 with a merged product, a plain one, and a check of its input.
struct Network {
  ts::Graph graph;
  ts::Input<float, Shape<rows, 8>> x = graph.input<float, Shape<rows, 8>>("x");
  std::string loss;

  explicit Network(const ts::TrainingOptions& training = {}) {
    ts::fail_if(Value(x) > 100, "too large");
    const Value narrow = cast(Value(x), DType::bf16);
    const Value gate = silu(nn::linear("gate", narrow, 16));
    const Value y = cast(nn::linear("down", gate * nn::linear("up", narrow, 16), 8), DType::f32);
    const Value error = mean((y - Value(x)) * (y - Value(x)), {});
    loss = output(error);
    ts::minimize(error, ts::Sgd{.rate = 0.1, .momentum = 0.5}, training);
  }

  [[nodiscard]] ts::Program compile(ts::Options options) const {
    options.sizes = {rows = 4};
    options.streams = 1;
    options.deterministic = true;
    return ts::compile(graph, options);
  }

  float run(ts::Program& step, std::int64_t count = 4, float scale = 1) const {
    Floats data(count * 8);
    for (std::size_t i = 0; i < data.size(); ++i) data[i] = scale * static_cast<float>(i % 7) / 4;
    step(x = data);
    return read(step, loss)[0];
  }
};

std::int64_t copied_bytes(const ts::Program& step) {
  std::int64_t bytes = 0;
  for (const ts::Report::Buffer& buffer : step.report().buffers)
    bytes += buffer.name.starts_with("bf16 copy of") ? buffer.bytes : 0;
  return bytes;
}

TEST_ON_DEVICES("the optimizer writes the 16-bit weights, and no run begins by casting them") {
  const ts::Program step = Network().compile({.device = device});
  CHECK(copied_bytes(step) >= 3 * 16 * 8 * 2);
  for (const ts::Report::Buffer& buffer : step.report().buffers) {
    if (buffer.kind != ts::Report::Buffer::Kind::parameter || !buffer.name.ends_with("weight")) continue;
    for (const std::size_t reader : buffer.readers) CHECK(step.report().steps[reader].update);
  }
  CHECK(copied_bytes(Network().compile({.device = device, .weight_copies = false})) == 0);
}

TEST_ON_DEVICES("nothing that changes a parameter leaves its copy stale") {
  const auto history = [&](bool copies) {
    const Network net({.accumulate = 2, .ema_decay = 0.5});
    ts::Program step = net.compile({.device = device, .weight_copies = copies});
    ts::Program other = net.compile({.state = step.state(), .weight_copies = copies});
    ts::State state = step.state();
    const ts::Arrays first = state.weights();
    Floats losses;
    const auto run = [&] {
      for (int i = 0; i < 3; ++i) losses.push_back(net.run(step));
    };
    run();
    state.set("up.weight", first.at("gate.weight"));
    run();
    state.load(first);
    run();
    for (int i = 0; i < 2; ++i) losses.push_back(net.run(other));
    run();
    for (int i = 0; i < 2; ++i) losses.push_back(net.run(step, 6));
    run();
    CHECK_REFUSED(net.run(step, 4, 1000), "too large");
    run();
    state.load(state.weights({.averaged = true}));
    run();
    step.reset();
    run();
    step.profile();
    run();
    return std::pair(losses, state.weights());
  };
  CHECK(history(true) == history(false));
}

TEST_CASE("memory that the state adopts may be written at any time") {
  const Network net;
  for (const bool before_compiling : {true, false}) {
    ts::State state(Device::host);
    Floats weight(8 * 16, 0.25F);
    const auto adopt = [&] { state.adopt("down.weight", {weight.data(), DType::f32, {8, 16}}); };
    if (before_compiling) adopt();
    ts::Program step = net.compile({.state = state});
    net.run(step);
    if (!before_compiling) adopt();
    net.run(step);
    std::ranges::fill(weight, 0.0F);
    ts::Program plain = net.compile({.device = Device::host, .weight_copies = false});
    plain.state().load(state.weights());
    CHECK(net.run(step) == net.run(plain));
  }
}

TEST_CASE("a budget counts the copies, and gives them up if they do not fit") {
  const Network net;
  const ts::Options plain{.sizes = {rows = 4}, .device = Device::host, .weight_copies = false};
  const std::int64_t enough = net.compile(plain).report().peak_bytes();
  const ts::Program tight = net.compile({.memory_budget = enough, .device = Device::host});
  CHECK(tight.report().peak_bytes() <= enough);
  CHECK(tight.report().recomputed == 0);
  const ts::Program roomy = net.compile({.memory_budget = 4 * enough, .device = Device::host});
  CHECK(copied_bytes(roomy) > 0);
  CHECK(roomy.report().io_bytes >= net.compile(plain).report().io_bytes + copied_bytes(roomy));
}

#if TSCHED_HAS_CUDA
TEST_ON_GPU("replays of a recorded run leave no copy stale, and see a changed parameter") {
  const auto history = [](bool copies) {
    const Network net;
    ts::Program step = net.compile({.device = Device::cuda, .weight_copies = copies});
    ts::Program other = net.compile({.state = step.state(), .weight_copies = copies});
    Floats losses{net.run(other), net.run(step)};
    cudaStream_t stream = nullptr;
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    REQUIRE(cudaStreamCreate(&stream) == cudaSuccess);
    REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal) == cudaSuccess);
    step(ts::on(stream));
    REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
    REQUIRE(cudaGraphInstantiate(&replay, graph) == cudaSuccess);
    for (int i = 0; i < 2; ++i) {
      step.state().set("up.weight", step.state().get("gate.weight"));
      losses.push_back(net.run(other));
      REQUIRE(cudaGraphLaunch(replay, stream) == cudaSuccess);
      REQUIRE(cudaStreamSynchronize(stream) == cudaSuccess);
      losses.push_back(net.run(other));
    }
    cudaGraphExecDestroy(replay);
    cudaGraphDestroy(graph);
    cudaStreamDestroy(stream);
    return losses;
  };
  CHECK(history(true) == history(false));
}
#endif

}  // namespace weight_copies
