#include "support/sheet.hpp"

namespace pointwise_tests {

using namespace testing;

struct Function {
  const char* name;
  Value (*node)(Value);
  double (*plain)(double);
  double low = -3;
  double high = 3;
};

// clang-format off
const auto functions = std::to_array<Function>({
    {"exp", [](Value x) { return exp(x); }, [](double x) { return std::exp(x); }},
    {"log", [](Value x) { return log(x); }, [](double x) { return std::log(x); }, 0.1},
    {"log1p", [](Value x) { return log1p(x); }, [](double x) { return std::log1p(x); }, -0.7},
    {"expm1", [](Value x) { return expm1(x); }, [](double x) { return std::expm1(x); }},
    {"erf", [](Value x) { return erf(x); }, [](double x) { return std::erf(x); }},
    {"softplus", [](Value x) { return softplus(x, {.beta = 2}); }, [](double x) { return std::log1p(std::exp(2 * x)) / 2; }},
    {"exponent", [](Value x) { return pow(1.7, x); }, [](double x) { return std::pow(1.7, x); }},
    {"own power", [](Value x) { return pow(x, x); }, [](double x) { return std::pow(x, x); }, 0.5},
    {"sqrt", [](Value x) { return sqrt(x); }, [](double x) { return std::sqrt(x); }, 0.1},
    {"rsqrt", [](Value x) { return rsqrt(x); }, [](double x) { return 1 / std::sqrt(x); }, 0.1},
    {"square", [](Value x) { return pow(x, 2); }, [](double x) { return x * x; }},
    {"cube", [](Value x) { return pow(x, 3); }, [](double x) { return x * x * x; }},
    {"pow", [](Value x) { return pow(x, -1.3); }, [](double x) { return std::pow(x, -1.3); }, 0.3},
    {"abs", [](Value x) { return abs(x); }, [](double x) { return std::abs(x); }},
    {"sin", [](Value x) { return sin(x); }, [](double x) { return std::sin(x); }},
    {"cos", [](Value x) { return cos(x); }, [](double x) { return std::cos(x); }},
    {"negate", [](Value x) { return -x; }, [](double x) { return -x; }},
    {"relu", [](Value x) { return relu(x); }, [](double x) { return std::max(x, 0.0); }},
    {"relu6", [](Value x) { return relu6(x * 64); }, [](double x) { return std::clamp(x * 64, 0.0, 6.0); }, -0.05, 0.09},
    {"leaky_relu", [](Value x) { return leaky_relu(x, 0.2); }, [](double x) { return x > 0 ? x : 0.2 * x; }},
    {"sigmoid", [](Value x) { return sigmoid(x); }, [](double x) { return 1 / (1 + std::exp(-x)); }},
    {"tanh", [](Value x) { return tanh(x); }, [](double x) { return std::tanh(x); }},
    {"silu", [](Value x) { return silu(x); }, [](double x) { return x / (1 + std::exp(-x)); }},
    {"gelu", [](Value x) { return gelu(x); }, [](double x) { return x * std::erfc(-x / std::sqrt(2.0)) / 2; }},
    {"number minus", [](Value x) { return 0.3 - x; }, [](double x) { return 0.3 - x; }},
    {"number over", [](Value x) { return 2 / x; }, [](double x) { return 2 / x; }, 0.5},
});
// clang-format on

TEST_ON_DEVICES("unary functions and their gradients match the reference") {
  check_script(device, Differences::yes, [](Sheet& s) {
    for (const DType dtype : {DType::f64, DType::f32, DType::bf16, DType::fp16}) {
      for (const Function& f : functions) {
        const Twin x = s.input(dtype == DType::bf16 ? Sizes{5, 24} : Sizes{3, 37}, dtype, f.low, f.high);
        const Twin y = x.then(f.node(x.value), map(x.ref, f.plain));
        s.differentiate(f.name, y, {x});
        if (dtype == DType::f64) s.expect(f.name, y, 1e-2);
      }
    }
  });
}

TEST_ON_DEVICES("arithmetic broadcasts, and its gradients sum") {
  check_script(device, Differences::yes, [](Sheet& s) {
    const std::vector<std::pair<Sizes, Sizes>> shapes{
        {{7, 5}, {7, 5}}, {{3, 1, 5}, {4, 1}}, {{}, {9}}, {{70, 8}, {8}}, {{1}, {1, 1}}};
    for (const DType dtype : reals) {
      for (std::size_t i = dtype == DType::f32 ? 0 : 3; i < (dtype == DType::f32 ? 5 : 4); ++i) {
        const Twin a = s.input(shapes[i].first, dtype, -2, 2);
        const Twin b = s.input(shapes[i].second, dtype, 0.5, 2);
        s.differentiate("add", a + b, {a, b});
        s.differentiate("subtract", a - b, {a, b});
        s.differentiate("multiply", a * b, {a, b});
        s.differentiate("divide", a / b, {a, b});
        s.differentiate("maximum", maximum(a, b), {a, b});
        s.differentiate("minimum", minimum(a, b), {a, b});
        s.differentiate("where", where(a > 0, a, b), {a, b});
      }
    }
  });
}

constexpr std::array integers{DType::i64, DType::i32, DType::i16, DType::i8, DType::u8};

TEST_ON_DEVICES("integers wrap, and comparisons are exact") {
  check_script(device, Differences::no, [](Sheet& s) {
    for (const DType dtype : integers) {
      const Twin a = s.input({5, 16}, dtype, -3e6, 3e6);
      const Twin b = s.input({16}, dtype, -3e6, 3e6);
      s.expect("add", a + b);
      s.expect("subtract", a - b);
      s.expect("multiply", a * b);
      s.expect("negate", -a);
      s.expect("with numbers", a * 3 + 100);
      s.expect("maximum", maximum(a, b));
      s.expect("minimum", minimum(a, b));
      s.expect("where", where(a < b, a, b + 1));
      s.expect("wrapped before it is compared", a + b < a);
      s.expect("a number beyond the type", a > 300);
    }
    for (const DType dtype : {DType::f32, DType::bf16, DType::fp16, DType::i32, DType::u8, DType::boolean}) {
      const Twin a = cast(s.input({7, 3}, DType::i32, 0, 4), dtype);
      const Twin b = cast(s.input({3}, DType::i32, 0, 4), dtype);
      s.expect("less", a < b);
      s.expect("greater", a.then(a.value > b.value, less(b.ref, a.ref)));
      s.expect("at most", a.then(a.value <= b.value, plain::number(1) - less(b.ref, a.ref)));
      s.expect("at least", a.then(a.value >= b.value, plain::number(1) - less(a.ref, b.ref)));
      s.expect("equal", a.then(ts::equal(a.value, b.value), same(a.ref, b.ref)));
      s.expect("maximum", maximum(a, b), 0);
    }
  });
}

TEST_ON_DEVICES("casts round, truncate, saturate and wrap") {
  check_script(device, Differences::no, [](Sheet& s) {
    for (int from = 0; from <= static_cast<int>(DType::f64); ++from) {
      const Twin x =
          s.input({24}, static_cast<DType>(from), 0, ts::detail::is_real(static_cast<DType>(from)) ? 127 : 60000);
      for (int to = 0; to <= static_cast<int>(DType::f64); ++to) {
        s.expect("cast from " + to_string(x.dtype()), cast(x, static_cast<DType>(to)),
                 x.dtype() == DType::f64 && to == 0 ? 1e-2 : 0);
      }
    }
    const Twin wild = s.given({7}, DType::f32, {-1e30, -200.5, -1.75, 0.5, 300, HUGE_VAL, NAN});
    const auto becomes = [&](DType dtype, const Numbers& values) {
      s.expect("saturated", wild.then(ts::cast(wild.value, dtype), plain::make({{7}, values})));
    };
    becomes(DType::i8, {-128, -128, -1, 0, 127, 127, 0});
    becomes(DType::u8, {0, 0, 0, 0, 255, 255, 0});
    becomes(DType::i32, {INT32_MIN, -200, -1, 0, 300, INT32_MAX, 0});
    becomes(DType::boolean, {1, 1, 1, 1, 1, 1, 1});
    const Twin x = s.input({33});
    s.expect("a fused round trip still rounds", cast(cast(x, DType::bf16), DType::f32), 0);
    s.differentiate("through fp16", cast(x, DType::fp16), {x});
  });
}

TEST_ON_DEVICES("ties share a gradient, kinks pass none, and NaN spreads") {
  check_script(device, Differences::no, [](Sheet& s) {
    const Twin a = s.given({2, 4}, DType::f32, {0, 1, 1, -2, 3, 3, 3, 0});
    const Twin b = s.given({4}, DType::f32, {0, 1, 3, -5});
    s.differentiate("maximum", maximum(a, b), {a, b});
    s.differentiate("minimum", minimum(a, b), {a, b});
    s.differentiate("max", max(a, {1}), {a});
    s.differentiate("relu", relu(a), {a});
    s.differentiate("stop_gradient", a * stop_gradient(a * b), {a, b});
    s.expect("argmax takes the first", argmax(a, 1));

    const Twin holed = s.given({2, 3}, DType::f32, {1, NAN, 2, -HUGE_VAL, -HUGE_VAL, -HUGE_VAL});
    const auto gives = [&](const char* label, Value y, const Numbers& values) {
      s.expect(label, holed.then(y, plain::make({y.type().sizes(), values})));
    };
    gives("relu", ts::relu(holed.value), {1, NAN, 2, 0, 0, 0});
    gives("max", ts::max(holed.value, {1}), {NAN, -HUGE_VAL});
    gives("min", ts::min(holed.value, {1}), {NAN, -HUGE_VAL});
    gives("argmax", ts::argmax(holed.value, 1), {1, 0});
    gives("sigmoid", ts::sigmoid(holed.value * 200), {1, NAN, 1, 0, 0, 0});
  });
}

TEST_ON_DEVICES("dropout masks by index, in both directions") {
  check_script(device, Differences::yes, [](Sheet& s) {
    for (const DType dtype : reals) {
      const Twin x = s.input({9, 16}, dtype);
      const Twin odd = s.input({3, 37}, dtype);
      s.differentiate("half", s.dropout(x, 0.5), {x});
      s.differentiate("of a view", transpose(s.dropout(transpose(odd, {1, 0}), 0.1), {1, 0}), {odd});
      s.differentiate("all", s.dropout(x, 1), {x});
    }
  });
}

}  // namespace pointwise_tests
