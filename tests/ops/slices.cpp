#include "support/sheet.hpp"

namespace slice_tests {

using namespace testing;
using Ints = std::vector<std::int32_t>;

constexpr ts::Symbol<"n"> n;
constexpr ts::Symbol<"m"> m;

/// For each row of a matrix, the columns that `column_of(row, i)` gives.
Ref columns_of(const Twin& x, std::int64_t count,
               const std::function<std::int64_t(std::int64_t, std::int64_t)>& column_of) {
  Sizes picks;
  for (std::int64_t i = 0; i < x.shape()[0] * count; ++i) {
    const std::int64_t column = column_of(i / count, i % count);
    picks.push_back(column < 0 ? -1 : i / count * x.shape()[1] + column);
  }
  return take(x.ref, {x.shape()[0], count}, picks);
}

TEST_ON_DEVICES("slices take steps and bounds from the end, and flip reverses an axis") {
  check_script(device, Differences::yes, [](Sheet& s) {
    const Twin x = s.input({8, 16});
    const auto part = [&](Value y, std::int64_t first, std::int64_t step, std::int64_t count) {
      return x.then(y, columns_of(x, count, [=](std::int64_t, std::int64_t i) { return first + i * step; }));
    };
    s.differentiate("odd", part(slice(x.value, 1, 1, ts::to_end, 2), 1, 2, 8), {x}, 0);
    s.differentiate("thirds", part(slice(x.value, -1, -12, -2, 3), 4, 3, 4), {x}, 0);
    s.differentiate("one", part(slice(x.value, 1, 5, 9, INT64_MAX), 5, 0, 1), {x}, 0);
    s.differentiate("flipped", part(flip(x.value, 1), 15, -1, 16), {x}, 0);
    s.differentiate("product", matmul(part(slice(x.value, 1, 0, 16, 2), 0, 2, 8), x), {x});
  });
}

TEST_ON_DEVICES("roll moves elements around an axis, by any shift") {
  check_script(device, Differences::yes, [](Sheet& s) {
    const Twin x = s.input({4, 24});
    for (const std::int64_t shift : Sizes{0, 3, 8, -5, 50, INT64_MIN}) {
      const auto from = [=](std::int64_t, std::int64_t i) { return (i + 24 - shift % 24) % 24; };
      s.differentiate("by " + std::to_string(shift), x.then(roll(x.value, -1, shift), columns_of(x, 24, from)), {x}, 0);
    }
  });
}

TEST_ON_DEVICES("slices end and begin at named extents, and can be written through") {
  ts::Graph g;
  const auto x = g.input<float, Shape<n>>("x");
  const auto head = g.input<float, Shape<m>>("head");
  const ts::Tensor<float, Shape<2>> last = ts::slice<0, -2, ts::to_end>(x);
  const auto changes = g.output(ts::slice<0, 1, ts::to_end>(x) - ts::slice<0, 0, -1>(x));
  const auto sums = g.output(ts::slice<0, 0, m>(x) + head);
  const auto stepped = ts::slice<0, m, n, 2>(x);
  const auto slopes = g.output(gradient(sum(stepped * stepped) + sum(last), x));
  const auto copy = x * 1;
  overwrite(ts::slice<0, -3, ts::to_end, 2>(copy), last * 10);
  const auto written = g.output(ts::flip<0>(copy));
  const auto through = g.output(gradient(sum(copy * 2), x));
  ts::Program program = ts::compile(g, {.sizes = {n = 5, m = 2}, .device = device});
  program(x = Floats{1, 2, 4, 8, 16}, head = Floats{10, 20});
  CHECK(program.read(changes) == Floats{1, 2, 4, 8});
  CHECK(program.read(sums) == Floats{11, 22});
  CHECK(program.read(slopes) == Floats{0, 0, 8, 1, 33});
  CHECK(program.read(written) == Floats{160, 8, 80, 2, 1});
  CHECK(program.read(through) == Floats{2, 2, 0, 22, 20});
}

TEST_ON_DEVICES("a slice is read and written at an offset that is data, also one for each row") {
  check_script(device, Differences::yes, [](Sheet& s) {
    for (const bool per_row : {false, true}) {
      const DType dtype = per_row ? DType::bf16 : DType::f32;
      const Twin x = s.input({3, 9}, dtype);
      const Twin part = s.input({3, 4}, dtype);
      const Twin offset = per_row ? s.given({3}, DType::u8, {5, 0, 2}) : s.given({}, DType::i64, {3});
      const auto first = [&](std::int64_t row) {
        return static_cast<std::int64_t>(offset.ref->data[per_row ? row : 0]);
      };
      const auto covers = [&](std::int64_t row, std::int64_t i) { return i >= first(row) && i < first(row) + 4; };
      const Ref read = columns_of(x, 4, [&](std::int64_t row, std::int64_t i) { return first(row) + i; });
      const Ref written =
          columns_of(x, 9, [&](std::int64_t row, std::int64_t i) { return covers(row, i) ? -1 : i; }) +
          columns_of(part, 9, [&](std::int64_t row, std::int64_t i) { return covers(row, i) ? i - first(row) : -1; });
      s.differentiate("read", x.then(dynamic_slice(x.value, 1, offset.value, 4), read), {x}, 0);
      s.differentiate("written", x.then(dynamic_update_slice(x.value, -1, offset.value, part.value), written),
                      {x, part}, 0);
    }
  });
}

/// A cache that gets two rows a run, which overlap if the offsets are equal. A product reads the new contents.
struct Cache {
  static constexpr std::int64_t rows = 512;
  static constexpr std::int64_t width = 8;

  Cache(Device device, bool checks_product) {
    const auto once = ts::dynamic_update_slice<0>(cache, first, ts::broadcast<Shape<1, width>>(value));
    const auto twice = ts::dynamic_update_slice<1>(ts::reshape<Shape<1, rows, width>>(once), second,
                                                   ts::broadcast<Shape<1, 1, width>>(value * 2));
    const auto next = ts::reshape<Shape<rows, width>>(twice);
    assign(cache, next);
    const auto sums = matmul(ts::full<float, Shape<1, rows>>(g, 1), next);
    fail_if(value < 0, "negative");
    if (checks_product) fail_if(sums > 100, "too large");
    total = output(max(sums));
    program = ts::compile(g, {.device = device});
  }

  float run(std::int32_t a, std::int32_t b, float x) {
    (*program)(first = Ints{a}, second = Ints{b}, value = Floats{x});
    return read(*program, total)[0];
  }

  ts::Graph g;
  ts::Variable<float, Shape<rows, width>> cache = g.variable<float, Shape<rows, width>>("cache");
  ts::Input<std::int32_t, Shape<>> first = g.input<std::int32_t, Shape<>>("first");
  ts::Input<std::int32_t, Shape<>> second = g.input<std::int32_t, Shape<>>("second");
  ts::Input<float, Shape<>> value = g.input<float, Shape<>>("value");
  std::string total;
  std::optional<ts::Program> program;
};

TEST_ON_DEVICES("a cache is updated in place, and a fault leaves it as it was") {
  for (const bool checks_product : {false, true}) {
    CAPTURE(checks_product);
    Cache c(device, checks_product);
    CHECK(steps_named(*c.program, "dynamic_update_slice") >= (checks_product ? 4 : 2));
    int whole_passes = 0;
    for (const ts::Report::Step& step : c.program->report().steps)
      whole_passes += step.bytes >= Cache::rows * Cache::width * 4 ? 1 : 0;
    CHECK(whole_passes == 1);
    if (device == Device::host) CHECK(c.program->report().arena_bytes < Cache::rows * Cache::width * 4);

    CHECK(c.run(0, 511, 1) == 3);
    const Floats before = c.program->read(c.cache);
    CHECK_REFUSED(c.run(0, 512, 5), "dynamic_update_slice", "outside axis 1");
    CHECK_REFUSED(c.run(-1, 0, 5), "outside axis 0");
    CHECK_REFUSED(c.run(0, 0, -5), "negative");
    if (checks_product) CHECK_REFUSED(c.run(511, 511, 60), "too large");
    CHECK((c.program->read(c.cache) == before));
    CHECK(c.run(0, 0, 4) == 10);
  }
}

TEST_ON_DEVICES("the old value can still be read after a slice of it has been written") {
  ts::Graph g;
  const auto at = g.input<std::int32_t, Shape<>>("at");
  const auto ring = g.variable<float, Shape<n>>("ring", {1.0});
  const auto next = ts::dynamic_update_slice<0>(ring, at, ts::dynamic_slice<0, 2>(ring, at - 1) * 2);
  assign(ring, next);
  const auto change = g.output(next - ring);
  ts::Program program = ts::compile(g, {.sizes = {n = 4}, .device = device});
  program(at = Ints{1});
  program(at = Ints{2});
  CHECK(program.read(change) == Floats{0, 0, 2, 3});
  program(at = Ints{3});
  CHECK_REFUSED(program.wait(), "the slice of 2 is outside axis 0 of f32[n]");
  CHECK(program.read(ring) == Floats{1, 2, 4, 4});
}

TEST_ON_DEVICES("a fault in backward takes back a slice that forward has written") {
  for (const bool offloads : {false, true}) {
    ts::Graph g;
    const auto x = g.input<float, Shape<1, 2>>("x");
    const auto ring = g.variable<float, Shape<2, 2>>("ring");
    const auto w = g.parameter<float, Shape<2, 2>>("w", {0.5});
    const auto next = ts::dynamic_update_slice<0>(ring, ts::full<std::int32_t, Shape<>>(g, 1), matmul(x, w));
    assign(ring, next);
    const auto loss = sum(matmul(next, w));
    fail_if(gradient(loss, w) > 50, "steep");
    minimize(loss, ts::Sgd{.rate = 1e-3});
    ts::Program step = ts::compile(g, {.device = device, .offload = {.optimizer = offloads}});
    step(x = Floats{1, 3});
    step(x = Floats{100, 3});
    CHECK_REFUSED(step.wait(), "steep");
    CHECK(step.read(ring) == Floats{0, 0, 2, 2});
  }
}

TEST_ON_DEVICES("a loop writes slices of its carry, and is differentiated through them") {
  ts::Graph g;
  const auto x = g.input<float, Shape<3>>("x");
  const auto places = g.input<std::int32_t, Shape<2>>("places");
  const auto last = ts::scan(x * 1, places, [](auto h, auto at) {
    return ts::dynamic_update_slice<0>(h, at, ts::slice<0, -1, ts::to_end>(ts::cumsum(h)));
  });
  const auto y = g.output(last);
  const auto slopes = g.output(gradient(sum(last), x));
  ts::Program program = ts::compile(g, {.device = device});
  program(x = Floats{1, 2, 4}, places = Ints{0, 2});
  CHECK(program.read(y) == Floats{7, 2, 13});
  CHECK(program.read(slopes) == Floats{2, 4, 3});
  program(x = Floats{1, 2, 4}, places = Ints{3, 0});
  CHECK_REFUSED(program.wait(), "outside axis 0");
}

TEST_CASE("wrong slices are refused") {
  ts::Graph g;
  const Value x = input(g, "x", {2, 3});
  const Value at = input(g, "at", {}, DType::i32);
  CHECK_REFUSED(slice(x, 1, -4, ts::to_end), here(), "-4 to 3 is no part of axis 1");
  CHECK_REFUSED(slice(x, 1, -1, -2), here(), "-1 to -2");
  CHECK_REFUSED(slice(x, 1, 0, 3, 0), here(), "the step is 0");
  CHECK_REFUSED(dynamic_slice(x, 1, at, 4), here(), "a slice of 4 does not fit");
  CHECK_REFUSED(dynamic_slice(x, 0, broadcast(at, {2}), 1), here(), "the offset is i32[2]");
  CHECK_REFUSED(dynamic_update_slice(x, 0, at, slice(x, 1, 0, 2)), here(), "differ beyond axis 0");

  const auto bound = [](const std::function<Value(Value)>& cut) {
    ts::Graph named;
    named.output(cut(named.input("x", {DType::i32, {n}})));
    return ts::compile(named, {.sizes = {n = 2}, .device = Device::host});
  };
  CHECK_REFUSED(bound([](Value y) { return slice(y, 0, -3, ts::to_end); }), "begins at -1");
  CHECK_REFUSED(bound([](Value y) { return dynamic_update_slice(y, 0, max(y, {}), pad(y, 0, 1, 0)); }), "does not fit");
}

}  // namespace slice_tests
