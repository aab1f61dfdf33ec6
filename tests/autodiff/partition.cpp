#include "support/testing.hpp"

// These read the plan, which is the same on every device.
namespace partition_tests {

using namespace testing;
using ts::Policy;

ts::Program with_gradients(Value y, const ts::Values& by) {
  const Value loss = sum(y, {});
  output(loss);
  for (const Value& x : by) output(gradient(loss, x));
  return ts::compile(y.graph(), {.device = Device::host});
}

std::string saved(const ts::Program& program) {
  std::vector<std::string> values;
  for (const ts::Report::Saved& value : program.report().saved)
    values.push_back(value.name + " " + to_string(value.type));
  return ts::detail::join(values, "; ");
}

/// Forward and backward.
std::string products(const ts::Program& program) {
  std::array<int, 2> counts{};
  for (const ts::Report::Step& step : program.report().steps) counts[step.backward] += step.name == "matmul" ? 1 : 0;
  return ts::detail::join(counts, " and ");
}

TEST_CASE("a chain of cosines saves only its input") {
  ts::Graph g;
  const Value x = input(g, "x", {1024});
  CHECK(saved(with_gradients(cos(cos(cos(x))), {x})) == "x f32[1024]");
}

TEST_CASE("cosines of a sum save only the sum") {
  ts::Graph g;
  ts::Values x;
  for (const char* name : {"a", "b", "c", "d"}) x.push_back(input(g, name, {1024}));
  CHECK(saved(with_gradients(cos(cos(x[0] + x[1] + x[2] + x[3])), x)) == "add f32[1024]");
}

TEST_CASE("relu saves a mask, in bits where rows are whole bytes") {
  for (const std::int64_t size : {1024, 1023}) {
    ts::Graph g;
    const Value x = input(g, "x", {size});
    CHECK(saved(with_gradients(relu(x), {x})) == (size == 1024 ? "relu bit[1024]" : "relu bool[1023]"));
  }
}

TEST_CASE("a small slice that a library reads in backward is saved as a copy, unless the rest is needed too") {
  for (const bool needs_rest : {false, true}) {
    ts::Graph g;
    const auto filter = [&](const char* name) { return parameter(g, name, {64, 1, 1, 64}, 1.0 / 64); };
    const Value x = g.variable("x", {DType::f32, {4, 32, 32, 64}}, {3.0});
    const Value first = filter("first");
    const Value second = filter("second");
    const Value whole = conv2d(x, first, {});
    const Value rest = slice(whole, 0, 1, 4);
    const Value loss = sum(conv2d(slice(whole, 0, 0, 1), second, {}), {}) + sum(needs_rest ? sin(rest) : rest, {});
    output(gradient(loss, first));
    const std::string slopes = output(gradient(loss, second));
    ts::Program program = ts::compile(g, {.device = Device::host});
    CHECK(saved(program).find(needs_rest ? "f32[4, 32, 32, 64]" : "f32[1, 32, 32, 64]") != std::string::npos);
    CHECK(saved(program).find(needs_rest ? "f32[1, 32, 32, 64]" : "f32[4, 32, 32, 64]") == std::string::npos);
    program();
    CHECK(read(program, slopes) == Floats(64 * 64, 3 * 32 * 32));
  }
}

TEST_CASE("a convolution's padded groups are not saved") {
  ts::Graph g;
  const Value x = input(g, "x", {2, 6, 6, 72}, DType::bf16);
  const Value filter = input(g, "filter", {72, 3, 3, 24}, DType::bf16);
  const ts::Program program = with_gradients(conv2d(sin(x), filter, {}, {.groups = 3}), {filter});
  CHECK(program.report().rules.contains("pad groups"));
  CHECK(saved(program).find("[2, 6, 6, 72]") != std::string::npos);
  CHECK(saved(program).find("[2, 6, 6, 3, 32]") == std::string::npos);
}

TEST_CASE("tags decide whether products are run again") {
  for (const Policy policy :
       {Policy::must_recompute, Policy::prefer_recompute, Policy::must_save, Policy::prefer_save, Policy::automatic}) {
    ts::Graph g;
    const Value x = input(g, "x", {16, 16});
    const Value cube = tag(matmul(tag(matmul(x, x), policy), x), policy);
    const bool again = policy == Policy::must_recompute || policy == Policy::prefer_recompute;
    CHECK(products(with_gradients(cos(sin(cube)), {x})) == (again ? "2 and 6" : "2 and 4"));
  }
}

TEST_CASE("a checkpoint region runs its product again, unless a tag saves it") {
  for (const Policy policy : {Policy::automatic, Policy::must_save}) {
    ts::Graph g;
    const Value x = input(g, "x", {16, 16});
    const Value w = input(g, "w", {16, 16});
    const Value y = ts::checkpoint([&](Value h) { return sigmoid(tag(matmul(h, w), policy)); }, sin(x));
    CHECK(products(with_gradients(y, {x, w})) == (policy == Policy::automatic ? "1 and 3" : "1 and 2"));
  }
}

TEST_CASE("a tag saves a value that would be recomputed") {
  ts::Graph g;
  const Value x = input(g, "x", {1024});
  CHECK(with_gradients(cos(tag(sin(x), Policy::must_save)), {x}).report().saved.size() == 2);
}

TEST_CASE("contradictory tags are an error naming both lines") {
  ts::Graph g;
  const Value x = input(g, "x", {4, 4});
  const Value y = tag(exp(x), Policy::must_save);
  CHECK_REFUSED(tag(transpose(y, {1, 0}), Policy::must_recompute), here(-1), here(), "must_save", "must_recompute");
  CHECK_REFUSED(tag(x, Policy::must_recompute), here(), "cannot be recomputed");
  const Value twin = tag(exp(x), Policy::must_recompute);
  CHECK_REFUSED(with_gradients(sin(y) * twin, {x}), here(-4), here(-1), "same value");
}

/// Layers `first` up to `last` of a deep network, in regions that nest as `splits` says.
Value layers(Value h, int first, int last, std::span<const int> splits) {
  if (splits.empty()) {
    for (int i = first; i < last; ++i) h = tanh(matmul(h, parameter(h.graph(), "w" + std::to_string(i), {16, 16})));
    return h;
  }
  const int length = (last - first) / splits[0];
  for (int i = first; i < last; i += length) h = ts::checkpoint(layers, h, i, i + length, splits.subspan(1));
  return h;
}

TEST_CASE("adjacent checkpoint regions save memory, nested ones save more, and neither changes a bit") {
  std::vector<std::int64_t> arenas;
  std::vector<ts::Arrays> weights;
  const ts::Array data(Floats(512 * 16, 0.5F), {512, 16});
  for (const std::vector<int>& splits : {std::vector<int>{}, {2}, {2, 4}}) {
    ts::Graph g;
    const Value loss = sum(layers(input(g, "x", {512, 16}), 0, 32, splits), {});
    output(loss);
    minimize(loss, ts::Sgd{.rate = 1e6});
    ts::Program program = ts::compile(g, {.streams = 1, .device = Device::host});
    program(ts::Binding{"x", DType::f32, data.bytes()});
    arenas.push_back(program.report().arena_bytes / std::ssize(data.bytes()));
    weights.push_back(program.state().weights());
    CHECK(weights.back() == weights.front());
  }
  CHECK(arenas[0] >= 32);
  CHECK(arenas[1] <= 19);
  CHECK(arenas[2] <= 10);
}

TEST_CASE("the arena never grows as the budget shrinks") {
  ts::Graph g;
  Value h = input(g, "x", {512, 8});
  for (int i = 0; i < (is_sanitized ? 3 : 32); ++i) {
    const std::string name = std::to_string(i);
    h = h + matmul(gelu(matmul(h, parameter(g, "up" + name, {8, 32}))), parameter(g, "down" + name, {32, 8}));
  }
  minimize(sum(h * h, {}), ts::Sgd{});

  ts::Options options{.streams = 1, .device = Device::host};
  const ts::Report free = ts::compile(g, options).report();
  std::int64_t arena = free.arena_bytes;
  for (const std::int64_t percent : {95, 85, 75}) {
    options.memory_budget = free.state_bytes + free.io_bytes + free.arena_bytes * percent / 100;
    const ts::Report report = ts::compile(g, options).report();
    CHECK(report.peak_bytes() <= *options.memory_budget);
    CHECK(report.arena_bytes <= std::exchange(arena, report.arena_bytes));
    CHECK((percent > 75 || report.recomputed > 0));
  }
}

TEST_CASE("a budget never runs again what must be saved") {
  std::vector<std::int64_t> least;
  for (const Policy policy : {Policy::automatic, Policy::must_save}) {
    ts::Graph g;
    Value h = input(g, "x", {256, 16});
    for (int i = 0; i < 4; ++i) h = sin(tag(matmul(h, parameter(g, "w" + std::to_string(i), {16, 16})), policy));
    minimize(sum(h, {}), ts::Sgd{});
    least.push_back(least_budget(g, {.device = Device::host}));
    const ts::Program program = ts::compile(g, {.memory_budget = least.back(), .device = Device::host});
    CHECK((products(program) == "4 and 7") == (policy == Policy::must_save));
  }
  CHECK(least[0] < least[1]);
}

}  // namespace partition_tests
