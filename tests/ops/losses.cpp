#include <cmath>
#include <limits>

#include "support/testing.hpp"

namespace loss_tests {

using namespace testing;
using ts::Reduce;

inline constexpr ts::Symbol<"batch"> batch;
constexpr float inf = std::numeric_limits<float>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();

Value labels(Value x, int first, int second) { return constant(x.graph(), {std::vector{first, second}, {2}}); }
Value weights(Value x) { return constant(x.graph(), {Floats{0.5, 0, 3}, {3}}); }

/// On [2, 3] tensors. The gradients are of the result's sum.
struct Case {
  std::string name;
  Floats x;
  Floats target;
  Value (*loss)(Value x, Value target);
  Floats result;
  Floats by_x;
  Floats by_target;
};

/// The numbers are PyTorch 2.13's.
std::vector<Case> cases() {
  const Floats logits{1, -2, 0.5, 30, 31, -40};
  const Floats masked{1, -inf, 0.5, -inf, 0, 2};
  const Floats extreme{inf, -inf, inf, -inf, nan, -20};
  const Floats probabilities{0.2, 0, 0.8, 1, 0, 0.5};
  const Floats bits{1, 1, 0, 0, 1, 0};
  const Floats guesses{0, -1, 1, 31.5, 29, -40};
  return {
      {"rows",
       logits,
       {},
       [](Value x, Value) { return cross_entropy(x, labels(x, 2, -1), {.ignore_index = -1}, Reduce::none); },
       {1.004597, 0},
       {0.6037489, 0.03005889, -0.6338078, 0, 0, 0},
       {}},
      {"weights",
       logits,
       {},
       [](Value x, Value) { return cross_entropy(x, labels(x, 2, 0), {.weight = weights(x)}); },
       {1.048692},
       {0.5174991, 0.02576476, -0.5432639, -0.1044369, 0.1044369, 1.527374e-32},
       {}},
      {"smoothing",
       logits,
       {},
       [](Value x, Value) { return cross_entropy(x, labels(x, 2, 0), {.label_smoothing = 0.1}); },
       {2.342263},
       {0.2852078, -0.001637224, -0.2835706, -0.3321959, 0.3488626, -0.01666667},
       {}},
      {"smoothing of a label without weight",
       logits,
       {},
       [](Value x, Value) { return cross_entropy(x, labels(x, 1, 0), {{}, weights(x), 0.3}); },
       {44.49179},
       {0.3226243, 0.02104122, -0.3436655, -0.423482, 1.023482, -0.6},
       {}},
      {"an ignored class",
       logits,
       {},
       [](Value x, Value) { return cross_entropy(x, labels(x, 2, 0), {2, weights(x), 1}); },
       {143.0643},
       {0, 0, 0, 0.2941966, 1.705803, -2},
       {}},
      {"all rows ignored",
       logits,
       {},
       [](Value x, Value) { return cross_entropy(x, labels(x, 0, 0), {0, weights(x), 0.1}); },
       {nan},
       {0, 0, 0, 0, 0, 0},
       {}},
      {"no weight at all",
       logits,
       {},
       [](Value x, Value) { return cross_entropy(x, labels(x, 1, 1), {.weight = weights(x)}); },
       {nan},
       {nan, nan, nan, nan, nan, nan},
       {}},
      {"masked classes",
       masked,
       {},
       [](Value x, Value) { return cross_entropy(x, labels(x, 0, 0), {.weight = weights(x)}, Reduce::none); },
       {0.2370385, inf},
       {-0.1887703, 0, 0.1887703, -0.5, 0.05960146, 0.4403985},
       {}},
      {"smoothing over masked classes",
       masked,
       {},
       [](Value x, Value) { return cross_entropy(x, labels(x, 0, 1), {.label_smoothing = 0.1}, Reduce::sum); },
       {inf},
       {-0.310874, -0.03333334, 0.3442073, -0.03333334, -0.8141304, 0.8474637},
       {}},
      {"probabilities",
       logits,
       probabilities,
       [](Value x, Value t) { return cross_entropy(x, t, {{}, weights(x), 0.2}); },
       {51.29729},
       {0.6175197, 0.03356576, -0.6510854, 0.02986297, 0.670137, -0.7},
       {0.1009194, 0, 1.205516, 0.2626523, 0, 85.57592}},
      {"binary",
       logits,
       probabilities,
       [](Value x, Value t) { return binary_cross_entropy_with_logits(x, t, {}, Reduce::none); },
       {1.113262, 0.1269281, 0.574077, 9.357623e-14, 31, 20},
       {0.5310586, 0.1192029, -0.1775407, 0, 1, -0.5},
       {-1, 2, -0.5, -30, -31, 40}},
      {"binary with weights",
       logits,
       probabilities,
       [](Value x, Value t) { return binary_cross_entropy_with_logits(x, t, {weights(x), 4 - weights(x)}); },
       {10.39286},
       {0.03304899, 0, -0.08877036, 0, 0, -0.25},
       {-0.01807049, 0, -0.25, -2.5, 0, 20}},
      {"binary at infinity",
       extreme,
       bits,
       [](Value x, Value t) { return binary_cross_entropy_with_logits(x, stop_gradient(t), {}, Reduce::none); },
       {nan, nan, inf, nan, nan, 0},
       {0, -1, 1, 0, nan, 2.061154e-09},
       {0, 0, 0, 0, 0, 0}},
      {"squared error",
       logits,
       guesses,
       [](Value x, Value t) { return mse_loss(x, t); },
       {1.416667},
       {0.3333333, -0.3333333, -0.1666667, -0.5, 0.6666667, 0},
       {-0.3333333, 0.3333333, 0.1666667, 0.5, -0.6666667, 0}},
      {"squared error at infinity",
       extreme,
       guesses,
       [](Value x, Value t) { return mse_loss(x, t, Reduce::none); },
       {inf, inf, inf, inf, nan, 400},
       {inf, -inf, inf, -inf, nan, 40},
       {-inf, inf, -inf, inf, nan, -40}},
      {"huber",
       logits,
       guesses,
       [](Value x, Value t) { return huber_loss(x, t, {.delta = 1.5}, Reduce::sum); },
       {4.125},
       {1, -1, -0.5, -1.5, 1.5, 0},
       {-1, 1, 0.5, 1.5, -1.5, 0}},
      {"huber at infinity",
       extreme,
       guesses,
       [](Value x, Value t) { return huber_loss(x, t, {}, Reduce::none); },
       {inf, inf, inf, inf, nan, 19.5},
       {1, -1, 1, -1, nan, 1},
       {-1, 1, -1, 1, nan, -1}},
      {"kl",
       logits,
       probabilities,
       [](Value x, Value t) { return kl_div(x, t, {}, Reduce::batch_mean); },
       {-5.723487},
       {-0.1, 0, -0.4, -0.5, 0, -0.25},
       {-0.804719, nan, 0.1384282, -14.5, nan, 20.15343}},
      {"kl of masked classes",
       masked,
       probabilities,
       [](Value x, Value t) { return kl_div(x, t, {}, Reduce::none); },
       {-0.5218876, nan, -0.5785148, inf, 0, -1.346574},
       {-0.2, 0, -0.8, -1, 0, -0.5},
       {-1.609438, nan, 0.2768565, inf, nan, -1.693147}},
      {"kl of logarithms",
       logits,
       masked,
       [](Value x, Value t) { return kl_div(x, t, {.log_target = true}, Reduce::none); },
       {0, nan, 0, nan, -31, 310.3404},
       {-2.718282, 0, -1.648721, 0, -1, -7.389056},
       {2.718282, nan, 1.648721, nan, -30, 317.7294}},
  };
}

void check_close(const std::string& what, const Floats& got, const Floats& wanted) {
  REQUIRE(got.size() == wanted.size());
  for (std::size_t i = 0; i < got.size(); ++i) {
    const bool agrees = std::isfinite(wanted[i]) ? std::abs(got[i] - wanted[i]) <= 1e-6F + 1e-5F * std::abs(wanted[i])
                                                 : got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]));
    CHECK_MESSAGE(agrees, what, ", element ", i, ": ", got[i], " is not ", wanted[i]);
  }
}

TEST_ON_DEVICES("losses and their gradients are PyTorch's, also at their edges") {
  for (const DType type : {DType::f32, DType::f64}) {
    ts::Graph g;
    std::vector<std::pair<std::string, Floats>> expected;
    std::vector<std::string> outputs;
    for (const Case& each : cases()) {
      const auto given = [&](const Floats& data) { return constant(g, ts::Array(data, {2, 3}).cast(type)); };
      const auto expect = [&](const char* part, Value value, const Floats& wanted) {
        CHECK(value.dtype() == type);
        expected.emplace_back(each.name + part + " in " + to_string(type), wanted);
        outputs.push_back(output(value));
      };
      const Value x = given(each.x);
      const Value target = each.target.empty() ? Value{} : given(each.target);
      const Value loss = each.loss(x, target);
      expect("", loss, each.result);
      expect(" by x", gradient(sum(loss, {}), x), each.by_x);
      if (target) expect(" by the target", gradient(sum(loss, {}), target), each.by_target);
    }
    ts::Program program = compile(g, {.device = device});
    program();
    for (std::size_t i = 0; i < outputs.size(); ++i)
      check_close(expected[i].first, read(program, outputs[i]), expected[i].second);
  }
}

TEST_CASE("a loss of 16-bit tensors is f32, and has the shape that its reduction says") {
  ts::Graph g;
  const auto x = g.input<ts::fp16, Shape<batch, 2>>("x");
  const auto ids = g.input<std::uint8_t, Shape<batch>>("ids");
  const auto target = ts::constant<float, Shape<2>>(g, {0, 100});
  const ts::Tensor<float, Shape<batch>> rows = ts::cross_entropy<Reduce::none>(x, ids, {.label_smoothing = 0.5});
  const ts::Tensor<float, Shape<batch, 2>> errors = ts::huber_loss<Reduce::none>(x, target);
  const ts::Tensor<float, Shape<>> squares = ts::mse_loss<Reduce::batch_mean>(x, target);
  const std::vector outputs{output(rows), output(errors), output(squares)};
  ts::Program program = compile(g, {.sizes = {batch = 1}, .device = Device::host});
  program(x = ts::Array(Floats{1000, 0}, {1, 2}).cast(DType::fp16), ids = std::vector<std::uint8_t>{1});
  CHECK(read(program, outputs[0]) == Floats{750});
  CHECK(read(program, outputs[1]) == Floats{999.5, 99.5});
  CHECK(read(program, outputs[2]) == Floats{1'010'000});

  program(ids = std::vector<std::uint8_t>{2});
  CHECK_REFUSED(program.wait(), "a label is outside the 2 classes");
}

TEST_CASE("losses refuse operands and options that make no sense") {
  ts::Graph g;
  const Value x = input(g, "x", {2, 3});
  const Value ids = labels(x, 0, 1);
  const Value column = input(g, "column", {3, 1});
  CHECK_REFUSED(mse_loss(column, weights(x)), "mse_loss", here(), "f32[3] does not broadcast to the input f32[3, 1]");
  CHECK_REFUSED(huber_loss(x, x, {.delta = 0}), "huber_loss", "delta must be positive");
  CHECK_REFUSED(kl_div(ids, ids), "kl_div", "not real");
  CHECK_REFUSED(binary_cross_entropy_with_logits(x, x > 0), "the target bool[2, 3] is not real");
  CHECK_REFUSED(binary_cross_entropy_with_logits(x, x, {.pos_weight = column}), "the pos_weight f32[3, 1]");
  CHECK_REFUSED(cross_entropy(x, ids, {.weight = column}), "each of the 3 classes");
  CHECK_REFUSED(cross_entropy(x, ids, {.label_smoothing = nan}), "from 0 to 1");
  CHECK_REFUSED(cross_entropy(x, cast(ids, DType::f32)), "do not suit the logits");
  CHECK_REFUSED(cross_entropy(x, x, {.ignore_index = 0}), "no label to ignore");
}

}  // namespace loss_tests
