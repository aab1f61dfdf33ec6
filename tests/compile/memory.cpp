#include <sstream>

#include "support/compile_on.hpp"
#include "support/testing.hpp"

namespace memory_tests {

using namespace testing;

ts::Program jittered(const ts::Graph& graph, Device device, const ts::Options& options = {}) {
  if (device != Device::host) return ts::compile(graph, options);
  return compile_on(ts::detail::host::HostBackend(1), graph, options);
}

/// x again, by way of a kernel that nothing fuses with.
Value through_library(Value x) {
  const Value identity = equal(Value(ts::iota<std::int32_t, Shape<16, 16>, 0>(x.graph())),
                               Value(ts::iota<std::int32_t, Shape<16, 16>, 1>(x.graph())));
  return matmul(x, cast(identity, x.dtype()));
}

TEST_ON_DEVICES("a fast branch does not take the bytes that a slow one still reads") {
  ts::Graph g;
  const Value a = through_library(parameter(g, "one", {64, 16}, 1));
  const Value b = through_library(through_library(through_library(a))) + 1;
  const Value d = through_library(2 * a) + 5;
  const std::string total = output(b + d);
  ts::Program program = jittered(g, device);
  for (int run = 0; run < 20; ++run) {
    program();
    CHECK(read(program, total) == Floats(64 * 16, 9));
  }
}

/// Two convolutions of one input, and a ReLU of it that would like its bytes.
struct Branches {
  Branches() {
    const Value x = conv2d(parameter(graph, "x", {2, 8, 8, 8}, 1), parameter(graph, "w", {8, 1, 1, 8}, -0.125), {}, {});
    const ts::Conv2dOptions valid{.padding = 0};
    left = output(conv2d(x, parameter(graph, "left", {8, 3, 3, 8}, 1), {}, valid));
    right = output(conv2d(relu(x) + 2, parameter(graph, "right", {8, 3, 3, 8}, 1), {}, valid));
    // Beside so much state, a second workspace is a small price for a second stream.
    parameter(graph, "other", {1 << 20}, 0);
  }

  ts::Graph graph;
  std::string left;
  std::string right;
};

TEST_ON_DEVICES("side by side, convolutions have their own workspaces, and a ReLU spares another reader's input") {
  const Branches branches;
  ts::Program program = jittered(branches.graph, device);
  for (int run = 0; run < 10; ++run) {
    program();
    CHECK(read(program, branches.left) == Floats(2 * 6 * 6 * 8, -72));
    CHECK(read(program, branches.right) == Floats(2 * 6 * 6 * 8, 144));
  }
  if (device != Device::host) return;

  const ts::algo::ScheduleOptions eager{.streams = 2, .alignment = 256, .max_growth = 10, .growth_price = 0};
  const ts::algo::Schedule schedule = ts::algo::schedule(program.tasks(), eager);
  std::vector<ts::algo::Step> convolutions;
  for (const ts::algo::Step& step : schedule.steps) {
    if (program.tasks().tasks[step.task].name == "conv2d") convolutions.push_back(step);
  }
  REQUIRE(convolutions.size() == 3);
  CHECK(convolutions[1].stream != convolutions[2].stream);
  const std::int64_t workspace = program.tasks().tasks[convolutions[1].task].workspace;
  CHECK(workspace > 0);
  CHECK(std::abs(convolutions[1].workspace - convolutions[2].workspace) >= workspace);
}

TEST_CASE("a program's plan is refused without any one wait, or with its buffers overlapped") {
  const Branches branches;
  const ts::Program program = ts::compile(branches.graph, {.device = Device::host});
  const ts::algo::ScheduleOptions eager{.streams = 2, .alignment = 256, .max_growth = 10, .growth_price = 0};
  const ts::algo::Schedule plan = ts::algo::schedule(program.tasks(), eager);
  const auto passes = [&](const ts::algo::Schedule& schedule) {
    return error_of([&] { ts::algo::verify(program.tasks(), schedule, eager); }) == error_of([] {});
  };
  CHECK(passes(plan));

  int removed = 0;
  ts::algo::Schedule piled = plan;
  for (std::size_t step = 0; step < plan.steps.size(); ++step) {
    for (const std::size_t wait : plan.steps[step].waits) {
      ts::algo::Schedule damaged = plan;
      removed += static_cast<int>(std::erase(damaged.steps[step].waits, wait));
      CHECK_FALSE(passes(damaged));
    }
    std::ranges::fill(piled.steps[step].reads, 0);
    std::ranges::fill(piled.steps[step].writes, 0);
  }
  CHECK(removed > 0);
  CHECK_FALSE(passes(piled));
}

TEST_ON_DEVICES("a fill and an unread update, on side streams, end with the run") {
  ts::Graph g;
  const auto counter = g.variable<float, Shape<256, 16>>("counter");
  assign(Value(counter), through_library(counter) + 1);
  const auto filled = g.output(ts::full<std::int32_t, Shape<1000>>(g, 7));
  const std::string main = output(through_library(through_library(parameter(g, "x", {64, 16}, 3))));
  ts::Program program = jittered(g, device);
  CHECK(program.report().streams > 1);
  for (int run = 1; run <= 5; ++run) {
    program();
    CHECK(program.read(counter) == Floats(256 * 16, static_cast<float>(run)));
    CHECK(program.read(filled) == std::vector<std::int32_t>(1000, 7));
    CHECK(read(program, main) == Floats(64 * 16, 3));
  }
}

TEST_ON_DEVICES("buffers and workspaces start on multiples of 256 bytes, and views need not") {
  ts::Graph g;
  const Value small = cast(parameter(g, "small", {1, 3}, 1), DType::bf16);
  const Value wide = matmul(small, cast(parameter(g, "w", {3, 17}, 1), DType::bf16));
  const std::string y = output(through_library(slice(wide, 1, 1, 17)));
  ts::Program program = ts::compile(g, {.device = device});
  program();
  CHECK(read(program, y) == Floats(16, 3));
  for (const ts::algo::Step& step : program.schedule().steps) {
    CHECK(step.workspace % 256 == 0);
    for (const std::int64_t offset : step.writes) CHECK(offset % 256 == 0);
  }
}

TEST_ON_DEVICES("a program outlives its graph, and can be moved") {
  std::optional<ts::Variable<float, Shape<2>>> w;
  std::optional<ts::Output<float, Shape<2>>> y;
  const auto build = [&] {
    ts::Graph first;
    w = first.parameter<float, Shape<2>>("w", {1});
    ts::Graph moved = std::move(first);
    y = moved.output(*w * 2);
    return ts::compile(moved, {.device = device});
  };
  std::vector<ts::Program> programs;
  programs.push_back(build());
  ts::Program program = std::move(programs[0]);
  CHECK_REFUSED(programs[0](), "moved from");
  programs.clear();
  program.set(*w, Floats{3, 4});
  program();
  CHECK(program.read(*y) == Floats{6, 8});
}

TEST_CASE("a chain of kernels works in place, and the report adds up") {
  ts::Graph g;
  Value h = through_library(input(g, "x", {1024, 16}));
  for (int i = 0; i < 6; ++i) h = through_library(tanh(h));
  output(sum(h, {}));
  const ts::Program program = ts::compile(g, {.streams = 1, .device = Device::host});
  const ts::Report& report = program.report();
  CHECK(report.arena_bytes / (64 << 10) == 2);
  CHECK(report.unshared_bytes / (64 << 10) == 13);
  CHECK(report.io_bytes == (64 << 10) + 256);
  CHECK(report.waits == 0);
  std::ostringstream text;
  text << report;
  check_says(text.str(), {"host", "on 1 stream,", "64.25 KiB"});
}

TEST_ON_DEVICES("an impossible budget names the least, which then succeeds") {
  ts::Graph g;
  Value h = input(g, "x", {512, 16});
  const Value w = parameter(g, "w", {16, 16});
  for (int i = 0; i < 4; ++i) h = sin(matmul(h, w));
  minimize(sum(h, {}), ts::Sgd{});

  ts::Options options{.deterministic = true, .state = ts::State(device)};
  const std::int64_t least = least_budget(g, options);
  options.memory_budget = least - 1;
  CHECK_REFUSED(ts::compile(g, options), std::to_string(least), std::to_string(least - 1));
  CHECK(options.state->weights().empty());
  options.memory_budget = least;
  const ts::Report report = ts::compile(g, options).report();
  CHECK(report.peak_bytes() <= least);
  CHECK(report.recomputed > 0);
}

TEST_CASE("fusion never raises the least budget") {
  ts::Graph g;
  const Value x = input(g, "x", {512, 16});
  const auto term = [&](const char* name) { return matmul(x, parameter(g, name, {16, 16})); };
  // One kernel for both sums would need all three terms at once.
  output(matmul(term("a") + term("b") + term("c"), parameter(g, "w", {16, 1})));
  ts::Options options{.device = Device::host};
  options.memory_budget = least_budget(g, {.fuse = false, .device = Device::host});
  CHECK(least_budget(g, options) <= *options.memory_budget);
  CHECK(ts::compile(g, options).report().arena_bytes < 3 * 512 * 16 * 4);
}

}  // namespace memory_tests
