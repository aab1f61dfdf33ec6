// Each rewrite that sees several ops is checked against the same graph without it.

#include <cmath>

#include "support/testing.hpp"

namespace graph_rules {

using namespace testing;
namespace nn = ts::nn;

using Model = std::function<Value(Value)>;

struct Trained {
  ts::Arrays weights;
  ts::Report report;

  [[nodiscard]] int matches(const std::string& rule) const {
    return report.rules.contains(rule) ? report.rules.at(rule) : 0;
  }

  [[nodiscard]] std::ptrdiff_t steps(std::string_view name) const {
    return std::ranges::count_if(report.steps,
                                 [&](const auto& step) { return !step.fused && step.name.ends_with(name); });
  }
};

struct Case {
  Sizes shape;
  Model model;
  DType dtype = DType::f32;
  ts::TrainingOptions training{};
};

Trained train(const Case& test, const ts::Options& options) {
  ts::Graph g;
  // A parameter, so that the gradient by the input is compared too.
  const Value x = cast(parameter(g, "x", test.shape, nn::uniform(-1, 2)), test.dtype);
  const Value y = cast(test.model(x + cast(input(g, "zero", {}), test.dtype)), DType::f32);
  const Value target = g.variable("target", y.type(), {nn::uniform(-1, 1)});
  ts::minimize(mean((y - target) * (y - target), {}), ts::Sgd{.rate = 0.5}, test.training);
  ts::Program step = ts::compile(g, options);
  const ts::Arrays before = step.state().weights();
  step(g.input("zero", {DType::f32}) = ts::Array(Floats{0}, {}));
  Trained result{step.state().weights(), step.report()};
  for (auto& [name, array] : result.weights) {
    Floats change = array.values<float>();
    const Floats old = before.at(name).values<float>();
    for (std::size_t i = 0; i < old.size(); ++i) change[i] -= old[i];
    array = ts::Array(change, array.shape());
  }
  return result;
}

/// Every tensor of the state must change as it does without the rule.
Trained compare(const std::string& rule, const Case& test, ts::Options options) {
  Trained with = train(test, options);
  options.rewrites.remove(rule);
  const Trained without = train(test, options);
  CHECK(without.matches(rule) == 0);
  REQUIRE(with.weights.size() == without.weights.size());
  for (const auto& entry : without.weights) {
    const Floats wanted = entry.second.values<float>();
    const Floats got = with.weights.at(entry.first).values<float>();
    double error = 0;
    double size = 0;
    for (std::size_t i = 0; i < got.size(); ++i) {
      error += std::pow(got[i] - wanted[i], 2);
      size += std::pow(wanted[i], 2);
    }
    const bool is_wide = test.dtype == DType::f32;
    CHECK_MESSAGE(std::sqrt(error) <= (is_wide ? 1e-3 : 4e-2) * std::sqrt(size) + (is_wide ? 2e-6 : 3e-4), entry.first);
  }
  return with;
}

Value branches(Value x) {
  return ts::concat({tanh(nn::batch_norm("norm", nn::conv2d("a", x, 8, 1))),
                     nn::conv2d("b2", silu(nn::conv2d("b", x, 16, 1, {.bias = true})), 8, 3),
                     tanh(nn::conv2d("c", x, 8, 1)), nn::conv2d("wider", x, 8, 3)},
                    -1);
}

TEST_ON_DEVICES("sibling convolutions are one, forward and in both gradients") {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Trained merged = compare("merge siblings", {{2, 4, 4, 8}, branches, dtype}, {.device = device});
    CHECK(merged.matches("merge siblings") == 1);
    for (const char* name : {"conv2d", "data gradient", "weight gradient"}) CHECK(merged.steps(name) == 3);
    CHECK(merged.weights.at("b.weight").shape() == Sizes{16, 8, 1, 1});
  }
}

Value attend(Value x) {
  const auto heads = [&](const char* name, bool bias) {
    return reshape(nn::linear(name, x, 16, {.bias = bias}), {2, 4, 2, 8});
  };
  const Value q = heads("q", true);
  const Value k = heads("k", false);
  return attention(q, k, heads("v", true));
}

TEST_ON_DEVICES("q, k and v are one product, which attention takes whole") {
  const Trained merged = compare("merge siblings", {{2, 4, 16}, attend, DType::bf16}, {.device = device});
  CHECK(merged.matches("merge siblings") == 1);
  CHECK(merged.matches("pack attention") == 1);
}

Value gate(Value x) { return silu(nn::linear("gate", x, 16)) * nn::linear("up", x, 16); }

TEST_ON_DEVICES("a gate and its value are one product") {
  const Trained merged = compare("merge siblings", {{6, 8}, gate}, {.device = device});
  CHECK(merged.steps("matmul") == 3);
  const Model untransposed = [](Value x) {
    return tanh(matmul(x, parameter(x.graph(), "a", {8, 8}))) * matmul(x, parameter(x.graph(), "b", {8, 8}));
  };
  CHECK(compare("merge siblings", {{6, 8}, untransposed}, {.device = device}).steps("matmul") == 3);
}

TEST_ON_DEVICES("siblings of any width merge, also after a rule has changed their input") {
  const Model strided = [](Value x) {
    const Value a = tanh(nn::conv2d("a", x, 3, 1, {.stride = 2, .bias = true}));
    return ts::concat({a, silu(nn::conv2d("b", x, 10, 1, {.stride = 2}))}, -1);
  };
  CHECK(compare("merge siblings", {{2, 4, 4, 4}, strided}, {.device = device}).steps("conv2d") == 1);
  const Model heads = [](Value x) { return tanh(nn::linear("a", x, 5)) * nn::linear("b", x, 5); };
  CHECK(compare("merge siblings", {{6, 8}, heads}, {.device = device}).steps("matmul") == 3);
}

TEST_CASE("siblings stay apart where merging would add work") {
  const auto merges = [](const Case& test) {
    return compare("merge siblings", test, {.device = Device::host}).matches("merge siblings");
  };
  // A convolution cannot read a slice.
  CHECK(merges({{2, 4, 4, 8}, [](Value x) {
                  const Value a = nn::conv2d("a2", nn::conv2d("a", x, 8, 1), 8, 3);
                  return a + nn::conv2d("b", x, 8, 1);
                }}) == 0);
  // The frozen weight would get a gradient.
  CHECK(merges({{6, 8}, gate, DType::f32, {.frozen = {"up"}}}) == 0);
  CHECK(merges({{6, 8}, [](Value x) { return nn::linear("a", x, 8) * stop_gradient(tanh(nn::linear("b", x, 8))); }}) ==
        0);
}

TEST_CASE("frozen siblings merge with each other, and so do their adapters") {
  const Model adapted = [](Value x) {
    const auto layer = [&](const std::string& name) {
      const Value low = nn::linear(name + "_down", x, 8, {.bias = false});
      return nn::linear("base." + name, x, 16) + nn::linear(name + "_up", low, 16, {.bias = false});
    };
    const Value a = layer("a");
    const Value b = layer("b");
    return tanh(a) * b + layer("c");
  };
  const Case test{{6, 8}, adapted, DType::bf16, {.frozen = {"base"}}};
  CHECK(compare("merge siblings", test, {.device = Device::host, .frozen_dtype = DType::bf16})
            .matches("merge siblings") == 2);
}

enum class Growth : std::uint8_t { list, appended, prepended };

Model dense_block(Growth growth, int layers) {
  return [=](Value x) {
    ts::Values all{x};
    for (int i = 0; i < layers; ++i) {
      const std::string name = "layer" + std::to_string(i);
      const Value y = nn::conv2d(name + ".conv", silu(nn::batch_norm(name + ".norm", x)), 4, 1);
      all.push_back(y);
      x = ts::concat(growth == Growth::list       ? all
                     : growth == Growth::appended ? ts::Values{x, y}
                                                  : ts::Values{y, x},
                     -1);
    }
    return avg_pool2d(nn::conv2d("last", tanh(nn::batch_norm("norm", x)), 16, 1), 2);
  };
}

TEST_ON_DEVICES("a dense block takes each channel's statistics once, however its concatenations are written") {
  for (const Growth growth : {Growth::list, Growth::appended, Growth::prepended}) {
    const int layers = growth == Growth::list ? 7 : 2;
    const Trained shared = compare("dense block", {{2, 2, 2, 4}, dense_block(growth, layers)}, {.device = device});
    CHECK(shared.matches("dense block") == layers + 1);
  }
}

// Only norms read the block's input, so that sum is zero. What makes it so is less than each element's last bit.
TEST_ON_DEVICES("the gradient of a dense block's input adds up to zero over many pixels") {
  const Sizes shape{2, 256, 256, 8};
  ts::Graph g;
  const auto random = [&](const std::string& name, const Sizes& sizes) {
    return parameter(g, name, sizes, nn::uniform(-1, 1), DType::bf16);
  };
  const Value x = random("x", shape);
  const Value all = nn::batch_norm("second", ts::concat({x, nn::batch_norm("first", x) * random("a", shape)}, 3));
  const Value loss = sum(cast(all * random("b", all.type().sizes()), DType::f32), {});
  const Value grad = cast(gradient(loss, x), DType::f32);
  const std::string relative = output(sum(grad, {0, 1, 2}) * rsqrt(sum(grad * grad, {0, 1, 2})));
  ts::Program program = ts::compile(g, {.device = device});
  REQUIRE(program.report().rules.contains("dense block"));
  program();
  for (const float each : read(program, relative)) CHECK(std::abs(each) < 0.02);
}

TEST_CASE("a dense block moves less than two thirds of the bytes") {
  ts::Graph g;
  const Value x = nn::conv2d("stem", input(g, "x", {16, 32, 32, 8}, DType::bf16), 16, 1);
  ts::minimize(mean(dense_block(Growth::list, 7)(x), {}), ts::Sgd{.rate = 0.1});
  const auto bytes = [&](const ts::Options& options) {
    std::int64_t total = 0;
    for (const ts::Report::Step& step : ts::simulate(g, options, 1).steps) total += step.fused ? step.bytes : 0;
    return total;
  };
  ts::Options plain{.streams = 1};
  plain.rewrites.remove("dense block");
  CHECK(3 * bytes({.streams = 1}) < 2 * bytes(plain));
}

TEST_ON_DEVICES("an average pool goes before the 1x1 convolution that it follows") {
  for (const int side : {4, 5}) {
    const Model model = [](Value x) {
      return avg_pool2d(nn::conv2d("conv", tanh(x), 8, 1, {.bias = true}), 2, {.ceil = true});
    };
    CHECK(compare("pool first", {{2, side, side, 8}, model}, {.device = device}).matches("pool first") == 1);
  }
}

TEST_ON_DEVICES("a convolution's outputs are padded to whole words") {
  const Model model = [](Value x) { return tanh(nn::conv2d("conv", x, 5, 1, {.bias = true})); };
  CHECK(compare("pad outputs", {{1, 32, 32, 8}, model, DType::bf16}, {.device = device}).matches("pad outputs") == 1);
}

TEST_ON_DEVICES("a convolution's narrow groups are padded to a power of two") {
  const auto matches = [&](int width, int stride) {
    const Model model = [=](Value x) {
      return tanh(nn::conv2d("conv", x, 3 * width, 3, {.stride = stride, .groups = 3, .bias = true}));
    };
    return compare("pad groups", {{2, 6, 6, 3 * width}, model, DType::bf16}, {.device = device}).matches("pad groups");
  };
  CHECK(matches(24, 1) == 1);
  CHECK(matches(6, 2) == 1);
  CHECK(matches(8, 1) == 0);
}

TEST_ON_DEVICES("a transposed convolution whose windows do not overlap is a matrix product") {
  const Model model = [](Value x) {
    return tanh(nn::conv_transpose2d("up", x, 3, {2, 3}, {.stride = {2, 3}, .padding = 0, .bias = true}));
  };
  CHECK(compare("depth to space", {{2, 3, 2, 4}, model}, {.device = device}).steps("matmul") == 3);
}

}  // namespace graph_rules
