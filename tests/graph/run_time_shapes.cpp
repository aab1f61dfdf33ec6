#include <cmath>
#include <limits>
#include <random>

#include "io/scratch.hpp"
#include "support/testing.hpp"

namespace run_time_shapes {

using namespace testing;
using ts::Array;
using ts::Extent;
namespace nn = ts::nn;

inline constexpr ts::Symbol<"batch"> batch;

TEST_ON_DEVICES("a model with no template argument trains, and its handles bind and read") {
  ts::Graph g;
  const auto x = g.input("x", {DType::f32, {batch, 2}});
  const auto w = g.parameter("w", {DType::f32, {1, 2}}, {.initial = 1});
  const auto runs = g.variable("runs", {DType::i32});
  assign(runs, runs + 1);
  const auto y = g.output(linear(x, w));
  minimize(sum(y, {}), ts::Sgd{.rate = 0.5});
  ts::Program program = compile(g, {.sizes = {batch = 1}, .device = device});

  const ts::Run first = program(x = Floats{1, 2, 3, 4});
  const ts::KeptValue kept = first.keep(y);
  CHECK(first.read(y) == Array(Floats{3, 7}, {2, 1}));
  CHECK(first.data(y).size() == 8);
  CHECK(program.read(w) == Array(Floats{-1, -2}, {1, 2}));

  program.set(w, Array(Floats{2, 0}, {1, 2}));
  Floats written(1);
  program(x = Array(Floats{5, 6}, {1, 2}), y = written);
  CHECK(written == Floats{10});
  CHECK(program.read(x) == Array(Floats{5, 6}, {1, 2}));
  CHECK(program.read(runs).values<int>() == std::vector{2});
  CHECK(kept.read().values<float>() == Floats{3, 7});

  CHECK_REFUSED(program(x = std::vector{1, 2}), "'x'", "i32");
  CHECK_REFUSED(program.set(w, Array(Floats{2, 0}, {2, 1})), "'w' is f32[1, 2]", "f32[2, 1]");
}

TEST_CASE("types that no tensor can have are refused where they are written") {
  ts::Graph g;
  CHECK_REFUSED(g.input("x", {DType::f32, {2, 0}}), "input 'x'", here(), "has no elements");
  CHECK_REFUSED(g.variable("v", {DType::bit, {8}}), "variable 'v'", "DType::boolean");
  CHECK_REFUSED(g.parameter("p", {DType::i32, {2}}), "parameter 'p'", "not real");
  CHECK_REFUSED(zeros(g, {DType::f32, {-1}}), "has no elements");
  CHECK_REFUSED(full(g, {DType::u8}, 256), "u8 cannot hold 256");
  CHECK_REFUSED(iota(g, {DType::i32, {3}}, 1), "no axis 1");
  CHECK_REFUSED(constant(g, Array()), "has no elements");
  CHECK_REFUSED((ts::constant<float, Shape<3>>(g, {1, 2})), "2 values do not fill f32[3]");
  const Value x = g.input("x", {DType::f32, {2, 6}});
  CHECK_REFUSED((ts::Tensor<float, Shape<6, 2>>(x)), "f32[2, 6] is not a f32[6, 2]");
  CHECK_REFUSED(linear(x, transpose(x, {1, 0})), "linear", "[outputs, inputs]");
  CHECK_REFUSED(linear(x, x, x), "linear", "the bias");
  CHECK_REFUSED(outside_loss(x, x * 2), "must be an input");
  CHECK_REFUSED(outside_loss(sum(x, {0}), x), "f32[6] cannot be f32[2, 6]");
  CHECK_REFUSED(nn::linear("a", x, 0), "a.weight", "has no elements");
  CHECK_REFUSED(nn::linear("a", g.input("n", {DType::f32, {batch}}), 2), "must be a constant");
  CHECK_REFUSED(nn::conv1d("a", x, 4, 3), "conv1d", "too few axes");
  CHECK_REFUSED(nn::conv1d("a", reshape(x, {1, 2, 6}), 4, 1, {.groups = 4}), "4 groups");
  CHECK_REFUSED(nn::group_norm("a", x, 4), "4 groups");
  CHECK_REFUSED(nn::layer_norm("a", sum(x, {})), "too few axes");
  CHECK_REFUSED(nn::embedding("a", x, 4, 4), "embedding", "f32[2, 6]");
  CHECK_REFUSED(nn::self_attention(reshape(x, {1, 2, 6}), 2, 1), "4 * size");
}

TEST_CASE("a split step takes its gradient through an untyped input") {
  ts::Graph g;
  const auto x = g.input("x", {DType::f32, {2}});
  const auto dy = g.input("dy", {DType::f32, {2}});
  const auto dx = g.output(gradient(outside_loss(x * x, dy), x));
  ts::SplitProgram program = compile_split(g, {.device = Device::host});
  const ts::Saved saved = program.forward(x = Floats{1, 2}).saved;
  CHECK(program.backward(saved, dy = Floats{10, 100}).read(dx).values<float>() == Floats{20, 400});
}

TEST_CASE("layers on values declare PyTorch's state") {
  ts::Graph g;
  Value image = g.input("image", {DType::bf16, {batch, 4, 4, 2}});
  image = nn::batch_norm("bn", nn::conv2d("down", image, 6, {3, 1}, {.stride = 2, .groups = 2, .bias = true}));
  image = nn::group_norm("gn", nn::conv_transpose2d("up", image, 4, 2, {.stride = 2}), 2);
  CHECK(image.type() == ts::TensorType{DType::bf16, {batch, 4, 4, 4}});
  Value text = nn::embedding("words", g.input("ids", {DType::i32, {batch, 3}}), 5, 8, DType::bf16);
  text = nn::self_attention(nn::linear("qkv", nn::layer_norm("ln", text), 16, {.bias = false}), 2, 1);
  CHECK(text.type() == ts::TensorType{DType::bf16, {batch, 3, 8}});
  g.output(image);
  g.output(nn::rms_norm("rms", text));
  const ts::Arrays weights = compile(g, {.sizes = {batch = 2}, .device = Device::host}).state().weights();
  CHECK(weights.size() == 15);
  CHECK(weights.at("down.weight").shape() == Sizes{6, 1, 3, 1});
  CHECK(weights.at("up.weight").shape() == Sizes{6, 4, 2, 2});
  CHECK(weights.at("qkv.weight").shape() == Sizes{16, 8});
}

TEST_ON_DEVICES("constants of every type keep their bits") {
  constexpr std::int64_t large = (std::int64_t{1} << 62) + 1;
  std::vector<Array> arrays{{std::vector{large}, {}},
                            {std::vector{large, -large}, {2}},
                            {Floats{-0.0F, -0.0F}, {2}},
                            {Floats{-HUGE_VALF}, {1, 1}}};
  for (const DType type : {DType::f32, DType::bf16, DType::fp16, DType::i32, DType::i8, DType::u8, DType::boolean}) {
    arrays.push_back(Array(Floats{0, 1, 2.5, 3, 0, 100}, {2, 3}).cast(type));
    arrays.push_back(Array(Floats{7.1F, 7.1F}, {2}).cast(type));
  }
  ts::Graph g;
  std::vector<ts::OutputValue> outputs;
  for (const Array& array : arrays) outputs.push_back(g.output(constant(g, array)));
  const auto typed =
      g.output(ts::constant<float, Shape<2>>(g, {1, 2}) * ts::constant<float, Shape<2>>(g, Floats{3, 4}));
  ts::Program program = compile(g, {.device = device});
  program();
  for (std::size_t i = 0; i < arrays.size(); ++i) CHECK_MESSAGE(program.read(outputs[i]) == arrays[i], i);
  CHECK(program.read(typed) == Floats{3, 8});
}

TEST_ON_DEVICES("a constant is in no file, and nothing changes it") {
  const auto model = [&](ts::Graph& g, const Floats& table) {
    const Value c = constant(g, {table, {2}});
    CHECK_REFUSED(assign(c, c), "only state");
    const Value w = g.parameter("w", {DType::f32, {2}}, {.initial = 1});
    const Value looped = scan(w, ts::Steps<2>{}, [&](Value x) { return x * c; });
    overwrite(c, c + 1);
    return g.output(looped + c + constant(g, {table, {2}}));
  };
  ts::Graph g;
  const auto y = model(g, {2, 3});
  ts::Program program = compile(g, {.device = device});
  for (int run = 0; run < 2; ++run) CHECK(program().read(y).values<float>() == Floats{9, 16});
  CHECK(program.state().weights().size() == 1);

  const io_test::Scratch scratch;
  program.state().save(scratch.path("model"));
  ts::Graph other;
  const auto z = model(other, {4, 5});
  ts::Program second = compile(other, {.state = program.state()});
  second.state().load(scratch.path("model"));
  CHECK(second().read(z).values<float>() == Floats{25, 36});
  CHECK(program().read(y).values<float>() == Floats{9, 16});
}

TEST_CASE("a scan's number of steps may be an extent") {
  const Extent n = Extent::named("n");
  ts::Graph g;
  const auto y = g.output(scan(full(g, {DType::f32}, 1), n - 2, [](Value x) { return 2 * x; }));
  ts::Program program = compile(g, {.sizes = {{"n", 5}}, .device = Device::host});
  CHECK(program().read(y).values<float>() == Floats{8});
  CHECK(program(ts::Size{"n", 2}).read(y).values<float>() == Floats{1});
  CHECK_REFUSED(program(ts::Size{"n", 1}), "scan", "cannot take -1 steps");
}

TEST_CASE("extents simplify") {
  const Extent n = Extent::named("n");
  CHECK((n + 1) * batch * 8 / ((n + 1) * 4) == batch * 2);
  CHECK((2 * n + 1) / 2 == n);
  CHECK((2 * n + 1) / 4 == n / 2);
  CHECK(((n - 1) / 2 + 1 - 1) / 2 == (n - 1) / 4);
  CHECK(4 * n % 2 == 0);
  CHECK(min(n, 1) == 1);
  CHECK(max(n, n + 3) == n + 3);
  CHECK(min(n, 512) == min(512, n));
  CHECK(min(n, std::numeric_limits<std::int64_t>::max()).value({{"n", 9}}) == 9);
  CHECK(to_string(min(n, 8) - (n + 1) / 2) == "-((1+n)/2)+min(8, n)");
  CHECK_REFUSED(n / 0, "divided by 0");
  CHECK_REFUSED((batch / (n - 1)).value({{"n", 1}, batch = 2}), "divided by 0");
}

TEST_CASE("random formulas of extents have the values of the same formulas of numbers") {
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    const std::vector<ts::Size> sizes{{"a", 1 + round % 7}, {"b", 1 + round % 11}};
    std::vector<std::pair<Extent, std::int64_t>> made{{2, 2}, {3, 3}, {4, 4}};
    for (const ts::Size& size : sizes) made.emplace_back(Extent::named(size.name), size.value);
    for (int step = 0; step < 10; ++step) {
      const auto [a, x] = made[made.size() - 1 - random() % 3];
      const auto [b, y] = made[random() % made.size()];
      switch (random() % 6) {
        case 0: made.emplace_back(a + b, x + y); break;
        case 1: made.emplace_back(a - b, x - y); break;
        case 2: made.emplace_back(a * b, x * y); break;
        case 3: made.emplace_back(min(a, b), std::min(x, y)); break;
        default:
          if (y > 0) made.emplace_back(a / b, std::floor(static_cast<double>(x) / static_cast<double>(y)));
      }
      CHECK_MESSAGE(made.back().first.value(sizes) == made.back().second, to_string(made.back().first));
    }
  }
}

TEST_CASE("a call's sizes follow from the extents that tell them, and not from a quotient") {
  const Extent n = Extent::named("n");
  ts::Graph g;
  const auto halves = g.input("halves", {DType::f32, {n / 2}});
  const auto gaps = g.input("gaps", {DType::f32, {n - 1}});
  const auto y = g.output(ts::concat({halves, gaps, iota(g, {DType::f32, {min(n, 4)}})}, 0));
  ts::Program program = compile(g, {.sizes = {{"n", 2}}, .device = Device::host});
  CHECK(program(halves = Floats{9}, gaps = Floats{8, 7}).read(y).values<float>() == Floats{9, 8, 7, 0, 1, 2});
  CHECK_REFUSED(program(halves = Floats(5), gaps = Floats{8, 7}), "'halves'");
}

}  // namespace run_time_shapes
