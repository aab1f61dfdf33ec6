// Norms on data whose mean dwarfs its deviation.

#include "support/sheet.hpp"

namespace norms_tests {

using namespace testing;

/// x is [samples, pixels, channels].
void expect_norms(Sheet& s, const Twin& x, int groups) {
  const Sizes& n = x.shape();
  const Twin weight = s.input({n[2]}, DType::f32, 0.5, 2);
  const Twin bias = s.input({n[2]});
  const auto normalized = [&](const Sizes& shape, const Axes& axes) {
    const Ref grouped = reshape(x.ref, shape);
    const Ref lowered = grouped - detached(max(grouped, axes));
    const Ref moved = lowered - mean(lowered, axes);
    return reshape(moved / sqrt(mean(moved * moved, axes) + plain::number(1e-5)), n) * weight.ref + bias.ref;
  };
  s.expect("layer norm", x.then(layer_norm(x.value, weight.value, bias.value), normalized(n, {2})));
  s.expect("group norm", x.then(group_norm(x.value, groups, weight.value, bias.value),
                                normalized({n[0], n[1], groups, n[2] / groups}, {1, 3})));
  s.expect("batch norm", s.batch_norm(x, weight, bias));
}

TEST_ON_DEVICES("a norm of equal elements gives its bias") {
  check_script(device, Differences::no, [](Sheet& s) {
    for (const DType dtype : reals) {
      for (const double value : {30000.0F, -1234.567F}) {
        const Twin x = s.given({1, 3, 896}, dtype, Numbers(std::size_t{3} * 896, value));
        expect_norms(s, x, 128);
      }
    }
    const Twin x = s.given({3, 896}, DType::f32, Numbers(std::size_t{3} * 896, 30000));
    s.expect("mean", x.then(mean(x.value, {1}), plain::make({{3}, Numbers(3, 30000)})), 0);

    const Twin bias = s.input({896});
    const Value ones = s.given({896}, DType::f32, Numbers(896, 1)).value;
    const Value fixed = batch_norm(x.value, ones, bias.value, ones * 30000, ones * 0, {.mode = ts::Mode::evaluation});
    s.expect("fixed statistics", x.then(fixed, broadcast(bias.ref, x.shape())));
  });
}

TEST_ON_DEVICES("norms keep the digits of small steps on a large mean") {
  check_script(device, Differences::no, [](Sheet& s) {
    Numbers values;
    for (int i = 0; i < 2 * 16 * 8; ++i) values.push_back(1e6 + (i * 5 + i / 8) % 4);
    const Twin x = s.given({2, 16, 8}, DType::f32, values);
    expect_norms(s, x, 2);
    const Twin weight = s.input({8});
    s.differentiate("batch norm", s.batch_norm(x, weight, s.input({8})), {x, weight});
  });
}

TEST_ON_DEVICES("an outlying pixel costs a variance no digits") {
  constexpr int pixels = 256 * 256;
  ts::Graph g;
  const auto x = g.input<float, Shape<1, 256, 256, 1>>("x");
  g.output(ts::nn::batch_norm("bn", x, {.momentum = 1}));
  const auto grouped = g.output(ts::nn::group_norm<1>("gn", x, {.epsilon = 0}));
  ts::Program step = ts::compile(g, {.device = device});
  for (const int outlier : {0, pixels / 2, pixels - 1}) {
    Floats image(pixels);
    for (int i = 0; i < pixels; ++i) image[i] = i == outlier ? 0 : static_cast<float>(100 + 0.1 * (7 * i % 16 - 7.5));
    const double mean = std::accumulate(image.begin(), image.end(), 0.0) / pixels;
    double squares = 0;
    for (const float each : image) squares += (each - mean) * (each - mean);
    step(x = image);
    CHECK(step.state().get("bn.running_var").values<float>()[0] == doctest::Approx(squares / (pixels - 1)));
    CHECK(step.read(grouped)[outlier] == doctest::Approx(-mean / std::sqrt(squares / pixels)));
  }
}

TEST_ON_DEVICES("the uses of one batch norm update its statistics in turn") {
  using Rows = ts::Tensor<float, Shape<4, 1>>;
  ts::Graph g;
  const auto x = g.input<float, Shape<4, 1>>("x");
  const auto flag = g.input<float, Shape<>>("flag");
  const auto use = [&](const char* name, float factor) -> Rows { return sin(ts::nn::batch_norm(name, x * factor)); };
  // The operands of + have no order.
  Rows y = use("twice", 1);
  y = y + use("twice", 10);

  y = y + use("mixed", 1);
  y = ts::scan(y, ts::Steps<2>{}, [&](const Rows& carry) {
    const Rows first = use("mixed", 2);
    return carry + first + ts::cond(flag > 0, [&] { return use("mixed", 3); }, [&] { return carry; });
  });
  y = y + ts::cond(flag > 0, [&] { return use("mixed", 4); }, [&] { return use("mixed", 5); });
  y = ts::scan(y, ts::Steps<0>{}, [&](const Rows& carry) { return carry + use("mixed", 6); });
  ts::minimize(sum(y + use("mixed", 7)), ts::Sgd{});

  for (const auto& [given, factors] : {std::pair{1.0F, Numbers{1, 2, 3, 2, 3, 4, 7}}, {0.0F, {1, 2, 2, 5, 7}}}) {
    ts::Program step = ts::compile(g, {.device = device});
    step(x = Floats{1, 2, 3, 4}, flag = Floats{given});
    const auto check = [&](const std::string& name, double mean, double variance, std::int64_t batches) {
      CHECK(step.state().get(name + ".running_mean").values<float>()[0] == doctest::Approx(mean));
      CHECK(step.state().get(name + ".running_var").values<float>()[0] == doctest::Approx(variance));
      CHECK(step.state().get(name + ".num_batches_tracked").values<std::int64_t>()[0] == batches);
    };
    check("twice", 2.725, 17.62667, 2);
    double mean = 0;
    double variance = 1;
    for (const double factor : factors) {
      mean += 0.1 * (2.5 * factor - mean);
      variance += 0.1 * (factor * factor * 5 / 3 - variance);
    }
    check("mixed", mean, variance, std::ssize(factors));
  }
}

}  // namespace norms_tests
