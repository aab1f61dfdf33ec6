#include <algorithm>
#include <cmath>

#include "support/depthwise_cases.hpp"

namespace depthwise_tests {

using namespace testing;
using Around = DepthwiseCase::Around;

TEST_ON_DEVICES("a depthwise convolution gives the same results fused with its neighbours as alone") {
  for (const DepthwiseCase& each : {DepthwiseCase{{2, 5, 7, 3}, 3, {.stride = 2}, DType::f32},
                                    {{2, 4, 3, 2}, 3, {}, DType::f32, Around::gate},
                                    {{1, 4, 4, 2}, {1, 5}, {}, DType::f32, Around::residual}}) {
    ts::Graph g;
    const std::vector<std::string> names = each.add_to(g);
    ts::Program fused = ts::compile(g, {.device = device});
    ts::Options options{.device = device};
    options.fuse = false;
    ts::Program apart = ts::compile(g, options);
    fused();
    apart();
    for (const std::string& name : names) {
      const Floats got = read(fused, name);
      const Floats want = read(apart, name);
      CHECK(
          std::ranges::equal(got, want, [](float a, float b) { return std::abs(a - b) <= 1e-4 * (1 + std::abs(b)); }));
    }
  }
}

TEST_ON_DEVICES("the moments of a depthwise convolution keep their digits under a large mean") {
  ts::Graph g;
  const Value x = parameter(g, "x", {4, 9, 9, 2}, ts::nn::normal(200, 4), DType::fp16);
  const Value filter = parameter(g, "filter", {2, 3, 3, 1}, ts::nn::uniform(0.5, 1), DType::fp16);
  const Value y = conv2d(x, filter, {}, {.padding = 0, .groups = 2});
  const Value ones = parameter(g, "ones", {2}, 1);
  const std::string values = output(y);
  const std::string variance = output(ts::normalize_batch(y, ones, ones).variance);
  ts::Program program = ts::compile(g, {.device = device});
  program();
  const std::vector<double> all = read<double>(program, values);
  const double count = static_cast<double>(all.size()) / 2;
  double mean = 0;
  double squares = 0;
  for (std::size_t i = 0; i < all.size(); i += 2) mean += all[i] / count;
  for (std::size_t i = 0; i < all.size(); i += 2) squares += (all[i] - mean) * (all[i] - mean);
  CHECK(read(program, variance)[0] == doctest::Approx(squares / (count - 1)).epsilon(1e-4));
}

TEST_CASE("several filters for each channel need no library") {
  ts::Graph g;
  DepthwiseCase{{2, 8, 8, 4}, 3, {}, DType::f32, Around::nothing, 3}.add_to(g);
  const ts::Report report = ts::simulate(g, {}, 1);
  CHECK(report.rules.at("repeat channels") == 1);
  CHECK(std::ranges::all_of(report.steps, &ts::Report::Step::fused));
}

TEST_CASE("the norm before a depthwise convolution is never stored, and both gradients take one pass") {
  const DepthwiseCase block{{8, 32, 32, 64}, 5};
  ts::Graph g;
  block.add_to(g);
  const std::int64_t tensor = 2 * ts::detail::product(block.image);
  std::int64_t forward = 0;
  std::int64_t backward = 0;
  for (const ts::Report::Step& step : ts::simulate(g, {}, 1).steps) (step.backward ? backward : forward) += step.bytes;
  // Statistics read one tensor. The convolution and the last norm each read one and write one.
  CHECK(forward / tensor == 5);
  // The last norm's sums read two. The gradients read three and write one, and the first norm reads two and writes one.
  CHECK(backward / tensor == 9);
}

}  // namespace depthwise_tests
