#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <numeric>

#include "support/testing.hpp"

namespace growth_tests {

using namespace testing;

enum class Wiring : std::uint8_t { oldest_first, newest_first, appended };

/// Each layer reads all earlier parts. A part has `rows` times 128 bytes.
struct Dense {
  Dense(int layers, int rows, Wiring wiring, bool checkpoints = false) {
    ts::Values parts{parameter(graph, "x", {rows, 32})};
    const Value x = parts[0];
    for (int i = 0; i < layers; ++i) {
      const Value w = parameter(graph, "w" + std::to_string(i), {32 * (i + 1), 32});
      const auto layer = [&](Value /*first*/) { return matmul(relu(concat(parts, 1)), w); };
      const Value part = checkpoints ? ts::checkpoint(layer, x) : layer(x);
      parts.insert(wiring == Wiring::newest_first ? parts.begin() : parts.end(), part);
      if (wiring == Wiring::appended) parts = {concat(parts, 1)};
      gradients.push_back(w);
    }
    const Value loss = sum(sin(concat(parts, 1)), {});
    gradients.push_back(x);
    for (Value& each : gradients) each = gradient(loss, each);
    for (const Value& each : gradients) outputs.push_back(output(each));
  }

  [[nodiscard]] std::vector<Floats> run(const ts::Options& options) const {
    ts::Program program = ts::compile(graph, options);
    program();
    std::vector<Floats> results;
    for (const std::string& name : outputs) results.push_back(read(program, name));
    return results;
  }

  ts::Graph graph;
  ts::Values gradients;
  std::vector<std::string> outputs;
};

TEST_CASE("with a checkpoint on each layer, dense connections take memory linear in the layers") {
  for (const Wiring wiring : {Wiring::oldest_first, Wiring::newest_first}) {
    for (const int layers : {12, 48}) {
      const ts::Report report = ts::simulate(Dense(layers, 8192, wiring, true).graph, {.streams = 1});
      CHECK(report.arena_bytes <= std::int64_t{7} * layers << 20);
      CHECK(std::ssize(report.steps) <= 12 * layers);
    }
  }
}

TEST_CASE("under a budget, dense connections take memory linear in the layers" * doctest::skip(is_sanitized)) {
  // Saving each layer's input would take 300 MiB.
  for (const Wiring wiring : {Wiring::oldest_first, Wiring::appended}) {
    const ts::Options options{.memory_budget = 140 << 20, .streams = 1, .deterministic = true};
    CHECK(ts::simulate(Dense(24, 8192, wiring).graph, options).peak_bytes() <= *options.memory_budget);
  }
}

TEST_ON_DEVICES("concatenations that a budget rematerializes give the same bits") {
  for (const Wiring wiring : {Wiring::oldest_first, Wiring::appended}) {
    const Dense dense(is_sanitized ? 3 : 4, 512, wiring);
    ts::Options options{.streams = 1, .deterministic = true, .state = ts::State(device)};
    const std::vector<Floats> roomy = dense.run(options);
    options.memory_budget = least_budget(dense.graph, options);
    CHECK((dense.run(options) == roomy));
  }
}

TEST_ON_DEVICES("a budget rematerializes a concatenation whose parts several kernels write") {
  ts::Graph g;
  const Value x = parameter(g, "x", {512, 32}, 0.5);
  const Value both = concat(ts::Values{x + 1, matmul(x, parameter(g, "v", {32, 32}, 0.25))}, 1);
  const Value w = parameter(g, "w", {64, 64}, 1.0 / 64);
  const Value total = sum(matmul(matmul(matmul(both, w), w), w), {});
  const std::string y = output(sum(both * total, {0}));
  ts::Options options{.streams = 1, .deterministic = true, .device = device};
  options.memory_budget = least_budget(g, options);
  ts::Program program = ts::compile(g, options);
  CHECK(std::ranges::any_of(program.report().steps,
                            [](const ts::Report::Step& step) { return step.recomputed && step.name == "concat"; }));
  program();
  Floats wanted(32, 512 * 1.5F * 90112);
  wanted.resize(64, 512 * 4.0F * 90112);
  CHECK(read(program, y) == wanted);
}

TEST_ON_DEVICES("each part gets the gradients of all concatenations that take it") {
  ts::Graph g;
  ts::Values parts;
  for (const char* name : {"a", "b", "c"}) parts.push_back(parameter(g, name, {2}));
  const Value given = parameter(g, "given", {2});
  const auto [a, b, c] = std::array{parts[0], parts[1], parts[2]};
  const std::vector<ts::Values> joins{{given, a}, {b, a}, {c, given}, {b, c}, {given, b}, {a, b}, {a, b, c}, {a, a, b}};
  Value loss;
  std::map<std::uint32_t, Floats> wanted;
  for (int k = 0; const ts::Values& join : joins) {
    const Value positions = ts::iota<float, Shape<6>>(g);
    const Value term = sum(concat(join, 0) * (slice(positions, 0, 0, 2 * std::ssize(join)) + 10 * ++k), {});
    loss = loss ? term + loss : term;
    for (int at = 0; const Value& part : join) {
      for (float& each : wanted.try_emplace(part.id(), 2).first->second) each += static_cast<float>(at++ + 10 * k);
    }
    // The gradients so far: the last concatenation decides where the totals lie.
    ts::Values grads;
    for (const Value& part : parts) grads.push_back(gradient(loss, part));
    const std::string all = output(concat(grads, 0));
    ts::Program program = ts::compile(g, {.device = device});
    program();
    Floats joined;
    for (const Value& part : parts) {
      for (const float each : wanted.try_emplace(part.id(), 2).first->second) joined.push_back(each);
    }
    CHECK(read(program, all) == joined);
  }
}

TEST_CASE("the gradient of a weight that many layers share is added up as it goes") {
  ts::Graph g;
  const Value w = parameter(g, "w", {512, 512});
  Value h = input(g, "x", {4, 512});
  for (int i = 0; i < 40; ++i) h = tanh(matmul(h, w));
  output(gradient(sum(h, {}), w));
  CHECK(ts::simulate(g, {.streams = 1}).arena_bytes <= 6 << 20);
}

/// Runs a chain from {1, 2, ..., 6}, and gives its end and the gradient of half its sum of squares.
std::pair<Floats, Floats> chained(int links, const std::function<Value(Value, int)>& link) {
  ts::Graph g;
  const Value x = parameter(g, "x", {6}, 1);
  Value h = x + Value(ts::iota<float, Shape<6>>(g));
  for (int i = 0; i < links; ++i) h = link(h, i);
  const std::string end = output(h);
  const std::string grad = output(gradient(sum(h * h, {}) / 2, x));
  ts::Program program = ts::compile(g, {.device = Device::host});
  program();
  return {read(program, end), read(program, grad)};
}

TEST_CASE("a chain of any length gives its result and its gradient") {
  const Floats same{1, 2, 3, 4, 5, 6};
  const std::pair unchanged(same, same);
  const auto transposed = [](Value h, int i) { return transpose(i == 0 ? reshape(h, {2, 3}) : h, {1, 0}); };
  CHECK(chained(is_sanitized ? 2000 : 20'000, transposed) == unchanged);

  constexpr int links = is_sanitized ? 400 : 1200;
  CHECK(chained(links, [](Value h, int i) { return i % 2 == 0 ? h + i : h - (i - 1); }) == unchanged);
  CHECK(chained(links, [](Value h, int i) { return cast(h, i % 2 == 0 ? DType::bf16 : DType::f32); }) == unchanged);
  // Four such shuffles restore the order.
  CHECK(chained(links, [](Value h, int) { return transpose(reshape(h, {2, 3}), {1, 0}); }) == unchanged);
  const auto out_and_back = [](Value h, int i) {
    return i < links / 2 ? pad(h, 0, 1, 0) : slice(h, 0, 1, h.shape()[0].value());
  };
  CHECK(chained(links, out_and_back) == unchanged);
}

TEST_CASE("a tensor that is appended to many times can be cast") {
  const auto [end, grad] = chained(101, [](Value h, int i) {
    return i < 100 ? concat(ts::Values{h, slice(h, 0, 0, 1)}, 0) : cast(cast(h, DType::bf16), DType::f32);
  });
  Floats wanted{1, 2, 3, 4, 5, 6};
  wanted.resize(106, 1);
  CHECK(end == wanted);
  CHECK(grad == Floats{101, 2, 3, 4, 5, 6});
}

TEST_ON_DEVICES("many slices are joined again, and so are their gradients, by kernels of few operands") {
  constexpr int rows = 150;
  ts::Graph g;
  const Value x = parameter(g, "x", {rows}, 1);
  ts::Values parts;
  for (int i = 0; i < rows; ++i) parts.push_back(slice(x, 0, i, i + 1) * i);
  const Value all = concat(parts, 0);
  const std::string joined = output(all);
  const std::string grad = output(gradient(sum(all, {}), x));
  ts::Program program = ts::compile(g, {.fuse = device != Device::host, .device = device});
  program();
  Floats wanted(rows);
  std::iota(wanted.begin(), wanted.end(), 0.0F);
  CHECK(read(program, joined) == wanted);
  CHECK(read(program, grad) == wanted);
  for (const ts::algo::Task& task : program.tasks().tasks) CHECK(task.reads.size() <= 64);
}

}  // namespace growth_tests
