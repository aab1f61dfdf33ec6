// NaN, infinities, huge scores and numbers at the edge of a type. The values are PyTorch's, or exact.

#include "support/sheet.hpp"

namespace special_values_tests {

using namespace testing;

constexpr double inf = HUGE_VAL;
constexpr double nan = NAN;

void expect(Sheet& s, const std::string& label, Value y, const Numbers& values) {
  s.expect(label, {y, plain::make({y.type().sizes(), values}), 0});
}

/// The gradient of the sum of y.
void expect_slopes(Sheet& s, const std::string& label, Value y, Value x, const Numbers& values) {
  expect(s, label + ": gradient", gradient(sum(y, {}), x), values);
}

TEST_CASE("a finite number does not become infinite in fp16") {
  ts::Graph g;
  const auto x = g.input<ts::fp16, Shape<2>>("x");
  const auto y = g.output(ts::cast<float>(softmax(where(x > 5, x, -1e9))));
  CHECK(ts::compile(g, {.device = Device::host})(x = std::vector<ts::fp16>(2)).read(y) == Floats{0.5, 0.5});
  CHECK_REFUSED((ts::full<ts::fp16, Shape<>>(g, 1e5)), "cannot hold");
}

TEST_CASE("the reference check accepts only an infinity for an infinity, and skips no gradient") {
  Sheet s;
  s.expect("infinite", s.given({1}, DType::f32, {inf}));
  CHECK(s.compare({{inf}}) == "");
  for (const double wrong : {1.0, -inf, nan}) CHECK(s.compare({{wrong}}) != "");
  CHECK(s.compare_slopes({}, s, s) != "");

  Sheet now;
  Sheet below({.nudge = -1e-7});
  Sheet above({.nudge = 1e-7});
  for (Sheet* each : {&now, &below, &above}) {
    const Twin a = each->input({3});
    each->differentiate("by one factor", a * each->input({3}), {a});
  }
  ts::Program program = ts::compile(now.graph, {.device = Device::host});
  Sheet::Results results = now.run(program, now);
  CHECK(now.compare_slopes(results, below, above) == "");
  results[1][0] += 1;
  CHECK(now.compare_slopes(results, below, above) != "");
}

TEST_ON_DEVICES("gradients at NaN follow each op's rule") {
  check_script(device, Differences::no, [](Sheet& s) {
    for (const DType dtype : reals) {
      // Rows of eight, whose masks are saved as bits.
      const Value x = s.given({1, 8}, dtype, {nan, -inf, -1, 0, 1, 6, 7, inf}).value;
      const Value ones = s.given({1, 8}, dtype, Numbers(8, 1)).value;
      expect_slopes(s, "relu", relu(x * ones), x, {1, 0, 0, 0, 1, 1, 1, 1});
      expect_slopes(s, "relu6", relu6(x * ones), x, {1, 0, 0, 0, 1, 0, 0, 0});
      expect_slopes(s, "leaky_relu", leaky_relu(x, 0.5), x, {0.5, 0.5, 0.5, 0.5, 1, 1, 1, 1});
      expect_slopes(s, "abs", abs(x), x, {0, -1, -1, 0, 1, 1, 1, 1});
      expect_slopes(s, "square of abs", pow(abs(x), 2), x, {nan, -inf, -2, 0, 2, 12, 14, inf});
      expect_slopes(s, "maximum", maximum(x, ones), x, {1, 0, 0, 0, 0.5, 1, 1, 1});
      expect_slopes(s, "maximum, other side", maximum(x, ones), ones, {1, 1, 1, 1, 0.5, 0, 0, 0});
      expect_slopes(s, "minimum", minimum(1, x), x, {1, 1, 1, 1, 0.5, 0, 0, 0});
      const Value rows = s.given({3, 3}, dtype, {1, nan, 3, nan, inf, nan, -inf, -inf, 0}).value;
      expect_slopes(s, "max", max(rows, {1}), rows, {0, 1, 0, 0.5, 0, 0.5, 0, 0, 1});
      expect_slopes(s, "min", min(rows, {1}), rows, {0, 1, 0, 0.5, 0, 0.5, 0.5, 0.5, 0});
    }
  });
}

TEST_ON_DEVICES("max pooling's gradient goes to the last NaN, and never into the padding") {
  check_script(device, Differences::no, [](Sheet& s) {
    const auto check = [&](const Numbers& pixels, double largest, const Numbers& slopes) {
      // Each of these has one window. The last is too large to be written out tap by tap.
      for (const auto& [size, padding] : {std::pair{2, 0}, std::pair{4, 1}, std::pair{6, 2}}) {
        const Value x = s.given({1, 2, 2, 1}, size == 4 ? DType::bf16 : DType::f32, pixels).value;
        const Value y = max_pool2d(x, size, {.padding = padding});
        expect(s, "pooled", y, {largest});
        expect_slopes(s, "size " + std::to_string(size), y, x, slopes);
      }
    };
    check({1, nan, 3, 2}, nan, {0, 1, 0, 0});
    check({nan, 1, 3, 2}, nan, {1, 0, 0, 0});
    check({nan, 1, nan, inf}, nan, {0, 0, 1, 0});
    check({-inf, -inf, -inf, -inf}, -inf, {1, 0, 0, 0});
    check({1, 5, 5, 5}, 5, {0, 1, 0, 0});
  });
}

TEST_ON_DEVICES("equal scores weigh alike, however large they are") {
  check_script(device, Differences::no, [](Sheet& s) {
    for (const double score : {-1e9, 3e4, 1e30}) {
      const Value x = s.given({1, 4}, DType::f32, Numbers(4, score)).value;
      expect(s, "softmax", softmax(x, 1), Numbers(4, 0.25));
      expect(s, "log_softmax", log_softmax(x, 1), Numbers(4, -std::log(4)));
      const Value loss = cross_entropy(x, s.given({1}, DType::i32, {2}).value);
      expect(s, "cross_entropy", loss, {std::log(4)});
      expect_slopes(s, "cross_entropy", loss, x, {0.25, 0.25, -0.75, 0.25});

      for (const DType dtype : {DType::f32, DType::bf16}) {
        const Value q = s.given({1, 1, 1, 1}, dtype, {1}).value;
        const Value k = s.given({1, 4, 1, 1}, dtype, Numbers(4, score)).value;
        const Value v = s.given({1, 4, 1, 1}, dtype, {1, 2, 3, 4}).value;
        const Value y = attention(q, k, v);
        expect(s, "attention", y, {2.5});
        expect_slopes(s, "attention by k", y, k, {-0.375, -0.125, 0.125, 0.375});
        expect_slopes(s, "attention by v", y, v, Numbers(4, 0.25));
        expect(s, "causal attention", attention(broadcast(q, k.shape()), k, v, {.causal = true}), {1, 1.5, 2, 2.5});
      }
    }
  });
}

TEST_ON_DEVICES("scores of minus infinity get no weight") {
  check_script(device, Differences::no, [](Sheet& s) {
    const Value x = s.given({2, 3}, DType::f32, {5, -inf, 5, -inf, -inf, -inf}).value;
    expect(s, "softmax", softmax(x, 1), {0.5, 0, 0.5, nan, nan, nan});
    expect(s, "log_softmax", log_softmax(x, 1), {-std::log(2), -inf, -std::log(2), nan, nan, nan});
    const Value loss = cross_entropy(slice(x, 0, 0, 1), s.given({1}, DType::i32, {0}).value);
    expect_slopes(s, "cross_entropy", loss, x, {-0.5, 0, 0.5, 0, 0, 0});

    const Value k = reshape(x, {2, 3, 1, 1});
    const Value v = s.given({2, 3, 1, 1}, DType::f32, {1, 2, 3, 4, 5, 6}).value;
    const Value y = attention(s.given({2, 1, 1, 1}, DType::f32, {1, 1}).value, k, v);
    expect(s, "attention", y, {2, 0});
    expect_slopes(s, "attention by k", y, k, {-0.5, 0, 0.5, 0, 0, 0});
    expect_slopes(s, "attention by v", y, v, {0.5, 0, 0.5, 0, 0, 0});
  });
}

struct AboveATenth {
  static constexpr std::string_view name = "above a tenth";
  ts::Scalar operator()(ts::Scalar x) const { return x > 0.1; }
};

/// `order` has the sign of each element less the number, or NaN.
template <class Number>
void expect_order(Sheet& s, Value x, Number number, const Numbers& order) {
  const auto check = [&](const char* sign, Value tensor_first, Value number_first, auto holds) {
    Numbers wanted(2 * order.size());
    for (std::size_t i = 0; i < wanted.size(); ++i) wanted[i] = holds(order[i % order.size()], 0) ? 1 : 0;
    expect(s, ts::detail::cat(x.dtype(), sign, number), ts::concat({tensor_first, number_first}, 0), wanted);
  };
  check(" < ", x<number, number> x, std::less{});
  check(" <= ", x <= number, number >= x, std::less_equal{});
  check(" > ", x > number, number < x, std::greater{});
  check(" >= ", x >= number, number <= x, std::greater_equal{});
  check(" == ", equal(x, number), equal(number, x), std::equal_to{});
}

TEST_ON_DEVICES("a number is compared in a real tensor's type, and exactly with an integer") {
  check_script(device, Differences::no, [](Sheet& s) {
    for (const DType dtype : reals) {
      const Value x = s.given({4}, dtype, {0.09, 0.1, 0.11, nan}).value;
      expect_order(s, x, 0.1, {-1, 0, 1, nan});
      expect(s, "in a formula", ts::apply(AboveATenth{}, x), {0, 0, 1, 0});
      expect_slopes(s, "a tie with a number", maximum(x, 0.1), x, {0, 0.5, 1, 1});
    }
    const Value tenth = s.given({1}, DType::bf16, {0.1}).value;
    expect(s, "arithmetic keeps f32", (tenth - 0.1) * 1e4, {0.9765625});

    const Value small = s.given({3}, DType::i8, {-3, 2, 3}).value;
    expect_order(s, small, 2.5, {-1, -1, 1});
    expect_order(s, small, -2.5, {-1, 1, 1});
    expect_order(s, small, 2.000000001, {-1, -1, 1});
    expect_order(s, small, 258, {-1, -1, -1});
    expect_order(s, small, -1e30, {1, 1, 1});
    expect_order(s, small, inf, {-1, -1, -1});
    expect_order(s, small, nan, {nan, nan, nan});
    expect_order(s, s.given({2}, DType::u8, {0, 255}).value, -1, {1, 1});
    expect_order(s, s.given({2}, DType::boolean, {0, 1}).value, 2, {-1, -1});
    expect_order(s, s.given({2}, DType::i32, {INT32_MIN, INT32_MAX}).value, 0x1p31, {-1, -1});
    const Value large = s.given({3}, DType::i64, {0, 1, 2}).value + s.given({1}, DType::i64, {0x1p62}).value;
    expect_order(s, large, (std::int64_t{1} << 62) + 1, {-1, 0, 1});
  });
}

TEST_ON_DEVICES("a sum of narrow integers does not wrap") {
  ts::Graph g;
  const ts::Tensor<std::int64_t, Shape<>> bytes = sum(ts::full<std::uint8_t, Shape<3>>(g, 200));
  const auto all = g.output(bytes + sum(ts::full<std::int8_t, Shape<2>>(g, -100)));
  const auto rows = g.output(ts::sum<1>(ts::full<std::int16_t, Shape<2, 70000>>(g, 32000)));
  ts::Program program = ts::compile(g, {.device = device});
  program();
  CHECK(program.read(all) == 400);
  CHECK(program.read(rows) == Sizes{2'240'000'000, 2'240'000'000});
}

TEST_ON_DEVICES("a sum of i32 that does not fit is an error") {
  using Integers = std::vector<std::int32_t>;
  ts::Graph g;
  const auto x = g.input<std::int32_t, Shape<3>>("x");
  const auto total = g.output(sum(x));
  ts::Program program = ts::compile(g, {.device = device});
  program(x = Integers{INT32_MAX, 5, -5});
  CHECK(program.read(total) == INT32_MAX);
  for (const Integers& terms : {Integers{INT32_MAX, 1, 0}, Integers{INT32_MIN, 0, -1}}) {
    program(x = terms);
    CHECK_REFUSED(program.read(total), "i32 cannot hold the total");
  }
}

TEST_CASE("a number that an integer tensor cannot hold is refused") {
  ts::Graph g;
  const Value x = input(g, "x", {3}, DType::u8);
  CHECK_REFUSED(x + 300, here(), "u8[3] cannot hold 300");
  CHECK_REFUSED(x * -1, here(), "cannot hold -1");
  CHECK_REFUSED(maximum(256, x), here(), "cannot hold 256");
  CHECK_REFUSED(where(x > 1, x, -1), here(), "cannot hold -1");
  CHECK_REFUSED((x > 1) * 3, here(), "bool[3] cannot hold 3");
  CHECK_REFUSED(x * 0.5, here(), "is no integer");
  CHECK_REFUSED(mean(x, {}), here(), "is not real");
  g.output(ts::iota<std::uint8_t, Shape<257>>(g));
  CHECK_REFUSED(ts::compile(g, {.device = Device::host}), "too long for u8 indices");
}

}  // namespace special_values_tests
