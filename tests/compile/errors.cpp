#include "support/testing.hpp"

namespace error_tests {

using namespace testing;

inline constexpr ts::Symbol<"batch"> batch;

TEST_ON_DEVICES("a run with bad inputs is refused, and changes nothing") {
  ts::Graph g;
  const auto x = g.input<float, Shape<batch, 2>>("x");
  const auto scale = g.input<float, Shape<>>("scale");
  const auto total = g.variable<float, Shape<2>>("total");
  assign(total, total + ts::sum<0>(x) * scale);
  const auto y = g.output(x * scale);
  ts::Program program = ts::compile(g, {.sizes = {batch = 1}, .device = device});

  CHECK_REFUSED(program.read(y), "until the program has run");
  CHECK_REFUSED(program(x = Floats{1, 2}), "'scale' has no value");
  program(x = Floats{1, 2}, scale = Floats{10});
  CHECK_REFUSED(program(scale = Floats{5}, x = Floats{1, 2, 3}), "'x' is f32[1, 2]", "3 elements");
  CHECK_REFUSED(program(x = ts::Array(DType::i32, {1, 2})), "'x'", "i32");
  CHECK_REFUSED(program(g.input<float, Shape<>>("late") = Floats{1}), "no input 'late'");
  CHECK_REFUSED(program.read(g.output(x + 1)), "after this program was compiled");
  CHECK_REFUSED(program.set(total, Floats{1}), "'total' is f32[2]");
  CHECK_REFUSED(program.state().get("sum"), "'sum'");
  program();
  CHECK(program.read(total) == Floats{20, 40});
}

TEST_CASE("bad options are refused") {
  ts::Graph g;
  g.output(ts::slice<0, 1, 3>(g.input<float, Shape<batch>>("x")));
  const auto compile = [&](const std::vector<ts::Size>& sizes, int streams = 1) {
    return ts::compile(g, {.sizes = sizes, .streams = streams, .device = Device::host});
  };
  CHECK_REFUSED(compile({}), "'batch' has no size", "errors.cpp");
  CHECK_REFUSED(compile({batch = 0}), "must be positive");
  CHECK_REFUSED(compile({batch = 3, batch = 4}), "two sizes");
  CHECK_REFUSED(compile({batch = INT64_MAX}), "overflows");
  CHECK_REFUSED(compile({batch = 2}), "slice at", "errors.cpp", "ends at 3");
  CHECK_REFUSED(compile({batch = 3}, 0), "at least one stream");
  CHECK_THROWS_AS(compile({batch = std::int64_t{1} << 50}), ts::BudgetError);
  CHECK(compile({batch = 3}).report().steps.size() == 1);
  if (!ts::has_gpu()) CHECK_REFUSED(ts::compile(g, {.device = Device::cuda}), "no CUDA device");
}

TEST_CASE("every extent must be positive, though their product may be") {
  ts::Graph g;
  output(reshape(input(g, "x", {6}), {-2, -3}));
  CHECK_REFUSED(ts::compile(g, {.device = Device::host}), "reshape at " + here(-1), "f32[-2, -3]");
}

TEST_CASE("batch norm cannot train on one value for each channel") {
  ts::Graph g;
  g.output(ts::nn::batch_norm("bn", g.input<float, Shape<batch, 3>>("x")));
  CHECK_REFUSED(ts::compile(g, {.sizes = {batch = 1}, .device = Device::host}), here(-1), "more than one value");
}

TEST_CASE("an empty graph runs") {
  ts::Program program = ts::compile(ts::Graph(), {.device = Device::host});
  program();
  CHECK(program.report().peak_bytes() == 0);
}

}  // namespace error_tests
