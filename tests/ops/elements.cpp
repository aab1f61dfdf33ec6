// Logic, rounding, whole division, clamps and powers. The values at the edges are PyTorch's.

#include "support/sheet.hpp"

namespace elements_tests {

using namespace testing;

constexpr double inf = HUGE_VAL;
constexpr double nan = NAN;
constexpr std::array wide_and_narrow{DType::f64, DType::f32, DType::bf16};

Value given(Sheet& s, DType dtype, const Numbers& values) { return s.given({std::ssize(values)}, dtype, values).value; }

void expect(Sheet& s, const std::string& label, Value y, const Numbers& values) {
  s.expect(label, {y, plain::make({y.type().sizes(), values}), 0});
}

/// The gradient of the sum of y.
void expect_slopes(Sheet& s, const std::string& label, Value y, Value x, const Numbers& values) {
  expect(s, label + ": gradient", gradient(sum(y, {}), x), values);
}

TEST_ON_DEVICES("logic follows its truth tables, and NaN differs from itself") {
  check_script(device, Differences::no, [](Sheet& s) {
    const Value a = given(s, DType::boolean, {0, 0, 1, 1});
    const Value b = given(s, DType::boolean, {0, 1, 0, 1});
    expect(s, "and", a & b, {0, 0, 0, 1});
    expect(s, "or", a | b, {0, 1, 1, 1});
    expect(s, "xor", a ^ b, {0, 1, 1, 0});
    expect(s, "not", ~a, {1, 1, 0, 0});
    expect(s, "with plain booleans", (true ^ a) | false, {1, 1, 0, 0});
    expect(s, "any", any(reshape(a, {2, 2}), {1}), {0, 1});
    expect(s, "all", all(reshape(b, {2, 2}), {0}), {0, 1});
    const Value x = given(s, DType::f32, {nan, 0, 2, inf});
    expect(s, "itself", x != x, {1, 0, 0, 0});  // NOLINT(misc-redundant-expression)
    expect(s, "a number", 2 != x, {1, 1, 0, 1});
    expect(s, "all of reals", all(reshape(x, {2, 2}), {1}), {0, 1});
    expect(s, "a fraction beside integers", given(s, DType::i32, {1, 2}) != 1.5, {1, 1});
  });
}

TEST_ON_DEVICES("rounding takes halves to even, and passes no gradient") {
  check_script(device, Differences::no, [](Sheet& s) {
    for (const DType dtype : wide_and_narrow) {
      const Value x = given(s, dtype, {-2.5, -1.5, -0.25, 0.5, 1.5, 0x1p70, -inf, nan});
      expect(s, "floor", floor(x), {-3, -2, -1, 0, 1, 0x1p70, -inf, nan});
      expect(s, "ceil", ceil(x), {-2, -1, 0, 1, 2, 0x1p70, -inf, nan});
      expect(s, "trunc", trunc(x), {-2, -1, 0, 0, 1, 0x1p70, -inf, nan});
      expect(s, "round", round(x), {-2, -2, 0, 0, 2, 0x1p70, -inf, nan});
      expect_slopes(s, "floor", floor(x), x, Numbers(8, 0));
    }
    expect(s, "an integer", round(given(s, DType::i32, {16'777'217})), {16'777'217});
  });
}

TEST_ON_DEVICES("whole quotients and remainders have Python's signs or those of C") {
  check_script(device, Differences::no, [](Sheet& s) {
    for (const DType dtype : {DType::f64, DType::f32, DType::fp16, DType::i64, DType::i32, DType::i8}) {
      const Value a = given(s, dtype, {7, -7, 7, -7, 6, -6, 0, 1});
      const Value b = given(s, dtype, {2, 2, -2, -2, -3, 3, -5, -4});
      expect(s, "floor_divide", floor_divide(a, b), {3, -4, -4, 3, -2, -2, 0, -1});
      expect(s, "remainder", remainder(a, b), {1, 1, -1, -1, 0, 0, 0, -3});
      expect(s, "trunc_divide", trunc_divide(a, b), {3, -3, -3, 3, -2, -2, 0, 0});
      expect(s, "fmod", fmod(a, b), {1, -1, 1, -1, 0, 0, 0, 1});
      expect(s, "by a number", remainder(a, 4), {3, 1, 3, 1, 2, 2, 0, 1});
      if (!ts::detail::is_real(dtype)) continue;
      expect_slopes(s, "remainder", remainder(a, b), a, Numbers(8, 1));
      expect_slopes(s, "remainder by the divisor", remainder(a, b), b, {-3, 4, 4, -3, 2, 2, 0, 1});
      expect_slopes(s, "fmod by the divisor", fmod(a, b), b, {-3, 3, 3, -3, 2, 2, 0, 0});
    }
    const Value a = given(s, DType::f64, {1, 1, -1, 0, -1, inf});
    const Value b = given(s, DType::f64, {0.1, 0, 0, 0, inf, 2});
    expect(s, "floor_divide at the edges", floor_divide(a, b), {9, inf, -inf, nan, -1, nan});
    expect(s, "remainder at the edges", remainder(a, b), {std::fmod(1, 0.1), nan, nan, nan, inf, nan});
    for (const auto& [dtype, least] : {std::pair{DType::i32, -0x1p31}, std::pair{DType::i64, -0x1p63}}) {
      const Value lowest = given(s, dtype, {least, least});
      const Value divisor = given(s, dtype, {-1, 2});
      expect(s, "the least integer wraps", floor_divide(lowest, divisor), {least, least / 2});
      expect(s, "and leaves nothing", remainder(lowest, divisor), {0, 0});
    }
  });
}

TEST_ON_DEVICES("dividing an integer by zero is a fault, which changes no state") {
  ts::Graph g;
  const auto divisor = g.input<std::int32_t, Shape<2>>("divisor");
  const auto left = g.variable<std::int32_t, Shape<2>>("left", {100});
  assign(left, floor_divide(left, divisor) + remainder(7, divisor));
  CHECK_REFUSED(fmod(left, 0), "fmod", "divided by zero", here());
  ts::Program program = ts::compile(g, {.device = device});
  program(divisor = std::vector{3, 0});
  CHECK_REFUSED(program.wait(), "divided by zero");
  CHECK(program.state().get("left").values<int>() == std::vector{100, 100});
}

TEST_ON_DEVICES("a clamp gives its gradient to x at a bound, and to the bound beyond it") {
  check_script(device, Differences::no, [](Sheet& s) {
    for (const DType dtype : wide_and_narrow) {
      const Value x = given(s, dtype, {-1, 0, 1, 2, 3, nan, 1, 0});
      const Value low = given(s, dtype, {0, 0, 0, 0, 0, 0, 3, nan});
      const Value high = given(s, dtype, {2, 2, 2, 2, 2, 2, 2, 2});
      const Value y = clamp(x, low, high);
      expect(s, "clamp", y, {0, 0, 1, 2, 2, nan, 2, nan});
      expect_slopes(s, "x", y, x, {0, 1, 1, 1, 0, 0, 0, 0});
      expect_slopes(s, "low", y, low, {1, 0, 0, 0, 0, 0, 0, 0});
      expect_slopes(s, "high", y, high, {0, 0, 0, 0, 1, 0, 1, 0});
      expect_slopes(s, "clamp_min", clamp_min(x, 1), x, {0, 0, 1, 1, 1, 0, 1, 0});
      const Value endless = given(s, x.dtype(), {HUGE_VAL});
      expect_slopes(s, "an infinite bound", clamp_min(given(s, x.dtype(), {1}), endless), endless, {1});
      expect(s, "clamp_max", clamp_max(x, 1), {-1, 0, 1, 1, 1, nan, 1, 0});
    }
    expect(s, "integers", clamp_max(clamp(given(s, DType::i8, {-9, 3, 9}), -1, 7), 5), {-1, 3, 5});
  });
}

TEST_ON_DEVICES("powers and logarithms keep their values and slopes at the edges") {
  check_script(device, Differences::no, [](Sheet& s) {
    for (const DType dtype : wide_and_narrow) {
      const Value x = given(s, dtype, {0, 0, 0, 0, -2, -2, 1, 2});
      const Value y = given(s, dtype, {0, 2, 0.5, -1, 3, 0.5, nan, 0});
      expect(s, "pow", pow(x, y), {1, 0, 0, inf, -8, nan, 1, 1});
      expect_slopes(s, "base", pow(x, y), x, {0, 0, inf, -inf, 12, nan, nan, 0});
      expect_slopes(s, "exponent", pow(x, y), y, {0, 0, 0, -inf, nan, nan, 0, std::numbers::ln2});

      const Value far = given(s, dtype, {-inf, -1024, 0, 1024, inf, nan});
      expect(s, "softplus", softplus(far), {0, 0, std::numbers::ln2, 1024, inf, nan});
      expect_slopes(s, "softplus", softplus(far), far, {0, 0, 0.5, 1, 1, nan});
      expect(s, "erf", erf(far), {-1, -1, 0, 1, 1, nan});
      expect_slopes(s, "erf", erf(far), far, {0, 0, 2 * std::numbers::inv_sqrtpi, 0, 0, nan});

      const Value tiny = given(s, dtype, {0x1p-60, -0x1p-60});
      expect(s, "log1p", log1p(tiny) / tiny, {1, 1});
      expect(s, "expm1", expm1(tiny) / tiny, {1, 1});
    }
  });
}

struct Wheel {
  static constexpr std::string_view name = "wheel";
  ts::Scalar operator()(ts::Scalar a, ts::Scalar b) const {
    return where(b != 0, clamp(floor_divide(a, b), -3, 3) * 10 + remainder(a, b), a / b + fmod(a, b) + a / -2);
  }
};

TEST_ON_DEVICES("a formula divides negative integers, and gives 0 for a divisor of 0") {
  check_script(device, Differences::no, [](Sheet& s) {
    const Value y = ts::apply(Wheel{}, given(s, DType::i32, {-7, 100, 9}), given(s, DType::i32, {4, 7, 0}));
    expect(s, "wheel", y, {-19, 32, -4});
  });
}

TEST_CASE("logic refuses numbers, and division refuses booleans") {
  ts::Graph g;
  const auto x = g.input<float, Shape<2, 3>>("x");
  const ts::Tensor<bool, Shape<2>> rows = ts::any<1>(~(x > 0) & (x != -1));
  const ts::Tensor<float, Shape<2, 3>> typed = clamp(pow(2, floor(x)), ts::min(x), 4);
  CHECK_REFUSED(Value(typed) & Value(typed), "is not bool", here());
  CHECK_REFUSED(~Value(x), "logical_not", "is not bool", here());
  CHECK_REFUSED(remainder(Value(rows), Value(rows)), "remainder", "to a number");
  CHECK_REFUSED(softplus(x, {.beta = 0}), "beta cannot be 0");
}

}  // namespace elements_tests
