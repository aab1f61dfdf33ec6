#include "support/sheet.hpp"
#include "tsched/ops/conv/statistics.hpp"
#include "tsched/rewrites/patterns.hpp"

namespace conv_norm_tests {

using namespace testing;

/// The standard rule takes only large 16-bit tensors.
ts::Options at_any_size(Device device) {
  ts::Options options{.device = device};
  options.rewrites.add<ts::op::BatchNorm>("at any size", [](const ts::op::BatchNorm& norm, const ts::Call& call) {
    const ts::Values operands = ts::detail::data_of(call.graph).values(ts::detail::producer_of(call.inputs[0]).inputs);
    return ts::detail::conv_norm(norm, operands[0], operands[1], call);
  });
  return options;
}

TEST_ON_DEVICES("statistics from a convolution's input give batch norm's results and gradients") {
  // In f32, a mistake in the algebra cannot hide in the rounding.
  Sheet s;
  for (const auto& [dtype, inputs, outputs] : {std::tuple{DType::f32, 5, 13}, std::tuple{DType::bf16, 8, 24}}) {
    const Twin x = s.input({3, 5, 7, inputs}, dtype, 0, 2);
    const Twin filter = s.input({outputs, 1, 1, inputs}, dtype);
    const Twin weight = s.input({outputs}, DType::f32, 0.5, 2);
    const Twin bias = s.input({outputs});
    const Twin y = s.batch_norm(conv2d(x, filter, {}, {}), weight, bias);
    s.differentiate("normalized", y, {x, filter, weight, bias}, 3);
  }
  ts::Program program = ts::compile(s.graph, at_any_size(device));
  CHECK(program.report().rules.at("at any size") == 2);
  CHECK(s.compare(s.run(program, s)) == "");
}

TEST_CASE("a strided 1x1 convolution picks its pixels first") {
  Sheet s;
  const Twin x = s.input({2, 5, 6, 3}, DType::f32);
  const Twin filter = s.input({4, 1, 1, 3}, DType::f32);
  s.differentiate("strided", conv2d(x, filter, {}, {.stride = 2}), {x, filter});
  ts::Program program = ts::compile(s.graph, {.device = Device::host});
  CHECK(program.report().rules.at("subsample") == 1);
  CHECK(s.compare(s.run(program, s)) == "");
}

// The sum is the gradient of a bias before the convolution. What makes it zero is less than each element's last bit.
TEST_ON_DEVICES("with statistics from the input, its gradient still adds up to zero over many pixels") {
  const Sizes shape{2, 256, 256, 8};
  const ts::Initializer around_zero = ts::nn::uniform(-1, 1);
  ts::Graph g;
  const Value x = parameter(g, "x", shape, ts::nn::uniform(0, 2), DType::bf16);
  const Value y =
      ts::nn::batch_norm("bn", conv2d(x, parameter(g, "filter", {8, 1, 1, 8}, around_zero, DType::bf16), {}, {}));
  const Value grad =
      cast(gradient(sum(cast(y, DType::f32) * parameter(g, "dy", shape, around_zero), {}), x), DType::f32);
  const std::string relative = output(sum(grad, {0, 1, 2}) * rsqrt(sum(grad * grad, {0, 1, 2})));
  ts::Program program = ts::compile(g, at_any_size(device));
  REQUIRE(program.report().rules.contains("at any size"));
  program();
  for (const float each : read(program, relative)) CHECK(std::abs(each) < 0.01);
}

TEST_ON_DEVICES("the standard rule for statistics from input is as accurate as batch norm alone") {
  // The least tensors that the rule takes.
  constexpr std::int64_t pixels = 12800;
  constexpr std::int64_t inputs = 8;
  constexpr std::int64_t outputs = 512;
  ts::Graph g;
  const auto x = g.input<ts::bf16, Shape<1, 100, pixels / 100, inputs>>("x");
  const auto filter = g.input<ts::bf16, Shape<outputs, 1, 1, inputs>>("filter");
  const auto y = g.output(ts::slice<1, 0, 1>(ts::nn::batch_norm("bn", conv2d(x, filter), {.momentum = 1})));
  ts::Program step = ts::compile(g, {.device = device});
  REQUIRE(step.report().rules.contains("statistics from input"));

  // Each output is a difference of two inputs. The pairs are ordinary, of a large mean, alike, and constant.
  std::vector<ts::bf16> image;
  for (std::int64_t i = 0; i < pixels; ++i) {
    const auto draw = [&](int which) { return 2 * ts::detail::unit_interval(ts::detail::mix(which, i)) - 1; };
    for (const float each :
         {draw(0), draw(1), 100 + draw(2), 100 + draw(3), 50 * draw(4), 50 * draw(4) + draw(5) / 4, 300.0F, 0.7F}) {
      image.emplace_back(each);
    }
  }
  std::vector<ts::bf16> weights(outputs * inputs);
  for (std::int64_t i = 0; i < outputs; ++i) {
    weights[i * inputs + 2 * i % inputs] = ts::bf16(1);
    weights[i * inputs + 2 * i % inputs + 1] = ts::bf16(-1);
  }
  step(x = image, filter = weights);

  const Floats variances = step.state().get("bn.running_var").values<float>();
  const std::vector<ts::bf16> first_row = step.read(y);
  for (std::int64_t pair = 0; pair < inputs / 2; ++pair) {
    Numbers differences;
    for (std::int64_t i = 2 * pair; i < pixels * inputs; i += inputs)
      differences.push_back(ts::bf16(image[i] - image[i + 1]));
    const double mean = std::accumulate(differences.begin(), differences.end(), 0.0) / pixels;
    double squares = 0;
    for (const double each : differences) squares += (each - mean) * (each - mean);
    CAPTURE(pair);
    CHECK(std::abs(variances[pair] - squares / (pixels - 1)) <= 1e-4 * squares / pixels + 1e-6);
    const double normalized = (differences[0] - mean) / std::sqrt(squares / pixels + 1e-5);
    CHECK(static_cast<float>(first_row[pair]) == doctest::Approx(normalized).epsilon(0.005));
  }
}

}  // namespace conv_norm_tests
