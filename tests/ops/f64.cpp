// Every comparison here is far finer than f32 could meet.

#include "io/scratch.hpp"
#include "support/sheet.hpp"

namespace f64_tests {

using namespace testing;
using Doubles = std::vector<double>;

/// Expects y and its gradients, with a loss in f64. The slopes of the reference are good to nine digits.
void differentiate(Sheet& s, const std::string& label, const Twin& y, const Twins& by) {
  s.expect(label, y);
  for (const Twin& grad : Sheet::gradients(sum(y * s.input(y.shape(), DType::f64), {}), by))
    s.expect(label + ": gradient", grad, 2e3);
}

TEST_ON_DEVICES("f64 formulas, reductions and products keep their digits, and so do their gradients") {
  check_script(device, Differences::no, [](Sheet& s) {
    const Twin a = s.input({5, 12}, DType::f64, -1.1, 0.9);
    const Twin b = s.input({12}, DType::f64, 0.3, 2.1);
    differentiate(s, "with plain numbers", a * 0.1 / b + 1e-9, {a, b});
    differentiate(s, "sum", sum(a, {0}), {a});
    differentiate(s, "mean", mean(a, {1}), {a});
    differentiate(s, "max", max(a, {1}), {a});
    differentiate(s, "softmax", softmax(a, 1), {a});
    differentiate(s, "views", pad(slice(transpose(a, {1, 0}), 0, 1, 4), 1, 1, 2), {a});
    s.expect("argmax", argmax(a * 1e-10 + 1, 1));
    s.expect("beyond the range of f32", min(a * 1e300, {0}));
    s.expect("a long sum", sum(s.input({70'000}, DType::f64, 0.1, 1), {}));
    s.expect("long columns", max(s.input({3000, 24}, DType::f64, -1.1, -0.1), {0}));

    const Twin w = s.input({7, 12}, DType::f64, -0.3, 0.4);
    differentiate(s, "product", matmul(a, transpose(w, {1, 0})), {a, w});
    s.expect("batch", matmul(s.input({3, 9, 70}, DType::f64, 0.1, 1), s.input({3, 70, 5}, DType::f64, 0.1, 1)));
    s.expect("of a slice", matmul(slice(a, 1, 1, 8), w));
    const Twin kept = s.state({12}, DType::f64, 0.1, 1);
    s.assign(kept, kept * b);
  });
}

TEST_ON_DEVICES("loops and their gradients stay in f64") {
  ts::Graph g;
  const auto a = g.input<double, Shape<>>("a");
  const auto root = ts::while_loop(
      a + 1, [&](auto r) { return abs(r * r - a) > 1e-15; }, [&](auto r) { return (r + a / r) / 2; },
      {.max_iterations = 9});
  const auto power = ts::scan(a + 0, ts::Steps<3>{}, [&](auto p) { return p * a; });
  const auto results = std::array{g.output(root), g.output(gradient(root, a)), g.output(gradient(power, a))};
  ts::Program program = ts::compile(g, {.device = device});
  program(a = Doubles{0.7});
  const Doubles wanted{std::sqrt(0.7), 0.5 / std::sqrt(0.7), 4 * 0.7 * 0.7 * 0.7};
  for (std::size_t i = 0; i < wanted.size(); ++i) CHECK(std::abs(program.read(results[i]) - wanted[i]) < 1e-14);
}

TEST_CASE("f64 state keeps its bits in a file, and loads as f32 if it fits") {
  const io_test::Scratch scratch;
  const auto program_of = [](DType dtype, double initial) {
    ts::Graph g;
    output(parameter(g, "w", {1}, initial, dtype));
    return ts::compile(g, {.device = Device::host});
  };
  for (const double value : {0.1, -1e300}) {
    program_of(DType::f64, value).state().save(scratch.path("w"));
    ts::Program wide = program_of(DType::f64, 0);
    wide.state().load(scratch.path("w"));
    CHECK(wide.state().get("w").values<double>() == Doubles{value});
  }
  CHECK_REFUSED(program_of(DType::f32, 0).state().load(scratch.path("w")), "-1e+300 does not fit in f32");
}

TEST_CASE("ops with no f64 form say so, and a norm written out in f64 stays as written") {
  ts::Graph g;
  const Value image = input(g, "image", {1, 4, 4, 8}, DType::f64);
  const Value row = input(g, "row", {8}, DType::f64);
  CHECK_REFUSED(conv2d(image, image, {}, {}), "conv2d", "no f64 form", here());
  CHECK_REFUSED(max_pool2d(image, 2, {}), "no f64 form");
  CHECK_REFUSED(upsample_bilinear2d(image, 2), "no f64 form");
  CHECK_REFUSED(rms_norm(image, row), "no f64 form");
  CHECK_REFUSED(rms_norm(cast(image, DType::f32), row), "no f64 form");
  CHECK_REFUSED(attention(image, image, image), "no f64 form");
  CHECK_REFUSED(mean_over_ranks(row), "no f64 form");

  output(image * rsqrt(reshape(mean(image * image, {3}), {1, 4, 4, 1}) + 1e-5));
  CHECK_NOTHROW(static_cast<void>(ts::compile(g, {.device = Device::host})));
}

}  // namespace f64_tests
