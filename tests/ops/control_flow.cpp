#include "support/device_buffer.hpp"

namespace control_flow_tests {

using namespace testing;

inline constexpr ts::Symbol<"length"> length;

Floats wave(std::size_t count, float phase) {
  Floats values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = std::sin(phase + 0.7F * static_cast<float>(i));
  return values;
}

void check_close(const Floats& a, const Floats& b) {
  REQUIRE(a.size() == b.size());
  int wrong = 0;
  for (std::size_t i = 0; i < a.size(); ++i) wrong += a[i] == doctest::Approx(b[i]).epsilon(2e-4) ? 0 : 1;
  CHECK(wrong == 0);
}

/// A gated cell with two carries, over [steps, 2, width], as a scan or written out. It returns the results, and the
/// gradients of the input and the parameters.
Floats gated(Device device, std::int64_t steps, std::int64_t width, bool as_scan, ts::ScanOptions how,
             ts::Options options = {}) {
  ts::Graph g;
  const Value xs = input(g, "xs", {steps, 2, width});
  const Value w = parameter(g, "w", {2 * width, width}, ts::nn::uniform(-0.3, 0.3));
  const Value bias = parameter(g, "bias", {2 * width});
  const Value first = parameter(g, "first", {2, width});
  const auto cell = [&](const std::tuple<Value, Value>& carries, Value x) {
    const auto [h, c] = carries;
    const Value gates = matmul(h + x, transpose(w, {1, 0})) + bias;
    const Value next = c * sigmoid(slice(gates, 1, 0, width)) + relu(slice(gates, 1, width, 2 * width));
    return std::pair{std::tuple{tanh(next), next}, next * x};
  };
  std::tuple carries{first, first * 0};
  Value ys;
  if (as_scan) {
    std::tie(carries, ys) = ts::scan(carries, xs, cell, how);
  } else {
    ts::Values parts(steps);
    for (std::int64_t done = 0; done < steps; ++done) {
      const std::int64_t i = how.reverse ? steps - 1 - done : done;
      std::tie(carries, ys) = cell(carries, reshape(slice(xs, 0, i, i + 1), {2, width}));
      parts[i] = reshape(ys, {1, 2, width});
    }
    ys = concat(parts, 0);
  }
  const Value loss = sum(sin(ys), {}) + sum(std::get<0>(carries), {});
  std::vector<std::string> names{output(ys), output(std::get<1>(carries))};
  for (const Value& x : {xs, w, bias, first}) names.push_back(output(gradient(loss, x)));
  options.device = device;
  ts::Program step = ts::compile(g, options);
  const ts::Array data(wave(steps * 2 * width, 0), {steps, 2, width});
  for (int i = 0; i < 2; ++i) step(ts::Binding{"xs", DType::f32, data.bytes()});
  Floats all;
  for (const std::string& name : names) std::ranges::copy(read(step, name), std::back_inserter(all));
  return all;
}

TEST_ON_DEVICES("a scan and its gradient equal the loop written out") {
  for (const bool reverse : {false, true}) {
    // Slices of 256 bytes are used where they lie, and others are copied.
    const std::int64_t width = reverse ? 3 : 32;
    const Floats expected = gated(Device::host, 7, width, false, {.reverse = reverse});
    check_close(gated(device, 7, width, true, {.reverse = reverse}), expected);
    check_close(gated(device, 7, width, true, {.reverse = reverse, .unroll = true}), expected);
    check_close(gated(device, 7, width, true, {.reverse = reverse, .keep_every = 3}), expected);
    check_close(gated(device, 7, width, true, {.reverse = reverse}, {.capture = false}), expected);
  }
  check_close(gated(device, 4, 32, true, {.reverse = true, .unroll = true}),
              gated(Device::host, 4, 32, false, {.reverse = true}));
}

TEST_CASE("a running sum saves nothing, and a tanh RNN keeps its weight once") {
  ts::Graph sums;
  const auto xs = sums.input<float, Shape<length, 8>>("xs");
  const auto running = ts::scan(ts::zeros<float, Shape<8>>(sums), xs,
                                [](auto total, auto x) { return std::pair{total + x, total + x}; });
  sums.output(gradient(sum(running.second), xs));
  CHECK(ts::compile(sums, {.sizes = {length = 50}, .device = Device::host}).report().saved.empty());

  ts::Graph g;
  const auto inputs = g.input<float, Shape<length, 2, 64>>("xs");
  const auto last = ts::scan(ts::zeros<float, Shape<2, 64>>(g), inputs,
                             [](auto h, auto x) { return tanh(ts::nn::linear<64>("cell", h) + x); });
  ts::minimize(sum(last), ts::Sgd{});
  const ts::Program brief = ts::compile(g, {.sizes = {length = 10}, .device = Device::host});
  const ts::Program lengthy = ts::compile(g, {.sizes = {length = 1000}, .device = Device::host});
  CHECK(brief.report().steps.size() == lengthy.report().steps.size());
  CHECK(lengthy.report().saved.size() == 2);
  for (const ts::Report::Saved& saved : lengthy.report().saved) CHECK(saved.type.sizes() == Sizes{1000, 2, 64});
}

TEST_ON_DEVICES("a scan of no steps gives its first carry, and mismatches are errors") {
  ts::Graph g;
  const auto x = g.input<float, Shape<3>>("x");
  const auto square = [](auto carry) { return carry * carry; };
  const auto none = g.output(gradient(sum(ts::scan(x, ts::Steps<0>{}, square)), x));
  const auto two = g.output(gradient(sum(ts::scan(x, ts::Steps<2>{}, square)), x));
  ts::Program step = ts::compile(g, {.device = device});
  step(x = Floats{1, 2, 3});
  CHECK(step.read(none) == Floats(3, 1));
  CHECK(step.read(two) == Floats{4, 32, 108});

  const Value a = input(g, "a", {4, 3});
  CHECK_REFUSED(ts::scan(Value(x), std::tuple{a, Value(x)}, [](Value c, auto) { return c; }), here(),
                "differ in length");
  CHECK_REFUSED(ts::scan(std::tuple{a, a}, a, [](auto, Value s) { return std::tuple{s, s}; }),
                "carry 0 is f32[4, 3], and then f32[3]", "carry 1");
  Value leaked;
  static_cast<void>(ts::scan(Value(x), a, [&](Value c, Value s) { return leaked = c + s; }));
  output(leaked);
  CHECK_REFUSED(ts::compile(g, {.device = device}), "scan at " + here(-2), "used outside");
}

TEST_ON_DEVICES("scans nest, hold branches, and carry the state that they assign to") {
  ts::Graph g;
  const auto xs = g.input<float, Shape<2, 3>>("xs");
  const auto w = g.parameter<float, Shape<>>("w", {2.0});
  const auto seen = g.variable<float, Shape<>>("seen");
  const auto product = ts::scan(ts::full<float, Shape<>>(g, 1), xs, [&](auto outer, auto row) {
    return ts::scan(outer, row, [&](auto inner, auto x) {
      return ts::cond(
          x > 0,
          [&] {
            assign(seen, seen + 1);
            return inner * x * w;
          },
          [&] { return inner; });
    });
  });
  const auto y = g.output(product);
  const auto dw = g.output(gradient(product, w));
  const auto dxs = g.output(gradient(product, xs));
  ts::Program step = ts::compile(g, {.strict = true, .device = device});
  step(xs = Floats{1, -1, 2, -5, 3, 0});
  CHECK(step.read(y) == 48);
  CHECK(step.read(dw) == 72);
  CHECK(step.read(dxs) == Floats{48, 0, 24, 0, 16, 0});
  step(xs = Floats{-1, 4, -1, -1, -1, -1});
  CHECK(step.read(y) == 8);
  CHECK(step.read(seen) == 4);
  CHECK(step.report().captured_parts == 1);
}

TEST_ON_DEVICES("a while_loop runs as long as its data says, and has a gradient up to its limit") {
  for (const bool capture : {true, false}) {
    ts::Graph g;
    const auto x = g.input<float, Shape<>>("x");
    const auto w = g.parameter<float, Shape<>>("w", {2.0});
    const auto is_small = [](auto value) { return value < 100; };
    const auto grown = ts::while_loop(x, is_small, [&](auto value) { return value * w; }, {.max_iterations = 8});
    const auto y = g.output(grown);
    const auto dx = g.output(gradient(grown, x));
    const auto dw = g.output(gradient(grown, w));
    const auto endless = g.output(ts::while_loop(x, is_small, [](auto value) { return value + 7; }));
    ts::Program step = ts::compile(g, {.capture = capture, .device = device});
    const auto run = [&](float first) {
      step(x = Floats{first});
      return Floats{step.read(y), step.read(dx), step.read(dw), step.read(endless)};
    };
    CHECK(run(20) == Floats{160, 8, 240, 104});
    CHECK(run(500) == Floats{500, 1, 0, 500});
    CHECK_REFUSED(run(0.1F), "more than its 8 iterations");
    CHECK(run(0.5) == Floats{128, 256, 512, 105.5});

    g.output(gradient(endless, x));
    CHECK_REFUSED(ts::compile(g, {.device = device}), "while_loop at", "max_iterations");
  }
}

TEST_ON_GPU("a large carry, which alternates between two places, is right after any number of steps") {
  constexpr int size = 1 << 20;
  ts::Graph g;
  const auto steps = g.input<float, Shape<>>("steps");
  const auto first = ts::cast<float>(ts::iota<std::int32_t, Shape<size>>(g)) / size;
  const auto [last, count] = ts::while_loop(
      std::tuple{first, steps * 0}, [&](auto state) { return std::get<1>(state) < steps; },
      [](auto state) { return std::tuple{std::get<0>(state) * std::get<0>(state), std::get<1>(state) + 1}; },
      {.max_iterations = 4});
  const auto value = g.output(last);
  const auto slope = g.output(gradient(sum(last), first));
  ts::Program program = ts::compile(g, {.device = Device::cuda});
  for (const int n : {3, 0, 2, 1, 4}) {
    CAPTURE(n);
    program(steps = Floats{static_cast<float>(n)});
    CHECK(program.read(value)[size / 2] == std::ldexp(1.0F, -(1 << n)));
    CHECK(program.read(slope)[size / 2] == std::ldexp(1.0F, n + 1 - (1 << n)));
  }
}

TEST_ON_DEVICES("dropout in a scan has a new mask at each step, and backward has the same") {
  ts::Graph g;
  const auto xs = g.input<float, Shape<4, 64>>("xs");
  const auto ys = ts::scan(std::tuple{}, xs, [](auto none, auto x) { return std::pair{none, dropout(x, 0.5)}; }).second;
  const auto y = g.output(ys);
  const auto dxs = g.output(gradient(sum(ys), xs));
  ts::Program step = ts::compile(g, {.device = device});
  const Floats masks = step(xs = Floats(256, 1)).read(y);
  CHECK(masks == step.read(dxs));
  CHECK(!std::equal(masks.begin(), masks.begin() + 64, masks.begin() + 64));
  CHECK(step().read(y) != masks);
}

TEST_ON_DEVICES("a scan obeys a budget by keeping few carries") {
  ts::Graph g;
  const auto x = g.input<float, Shape<4096>>("x");
  const auto last = ts::scan(x, ts::Steps<101>{}, [](auto h) { return h + 0.01 * sin(h); });
  const auto dx = g.output(gradient(sum(last), x));
  ts::Options options{.device = device};
  ts::Program roomy = ts::compile(g, options);
  options.memory_budget = least_budget(g, options);
  ts::Program tight = ts::compile(g, options);
  CHECK(tight.report().peak_bytes() <= *options.memory_budget);
  CHECK(3 * *options.memory_budget < roomy.report().peak_bytes());
  CHECK(tight(x = wave(4096, 0)).read(dx) == roomy(x = wave(4096, 0)).read(dx));
}

TEST_ON_DEVICES("a host op in a body takes its loop out of the capture") {
  ts::Graph g;
  const auto x = g.input<float, Shape<>>("x");
  const auto y = g.output(ts::scan(x, ts::Steps<3>{}, [&](auto h) {
    const auto next = ts::zeros<float, Shape<>>(g);
    ts::task("twice", ts::reads(h), ts::writes(next), [](const float* in, float* out) { *out = 2 * *in; });
    return next + 1;
  }));
  ts::Program step = ts::compile(g, {.device = device});
  CHECK(step(x = Floats{1}).read(y) == 15);
  check_says(to_string(step.report()), {"scan at", "it holds twice at", "runs on the host"});
}

TEST_CASE("a loop's gradient follows only what the loss reads, as it was written") {
  ts::Graph g;
  const auto w = g.parameter<float, Shape<>>("w", {3.0});
  const auto unused = g.parameter<float, Shape<>>("unused", {1.0});
  const auto [y, metric] = ts::scan(std::tuple{w, w * 0}, ts::Steps<1>{}, [&](auto carries) {
    const auto [h, m] = carries;
    return std::tuple{h * stop_gradient(h * unused), m + sqrt(h - 3)};
  });
  const auto first = g.output(gradient(y, w));
  const auto second = g.output(gradient(y * 2, w));
  const auto normalized =
      ts::scan(ts::iota<float, Shape<4, 1>>(g), ts::Steps<2>{}, [](auto h) { return ts::nn::batch_norm("bn", h); });
  ts::minimize(sum(normalized * normalized) + y, ts::Sgd{.rate = 1, .weight_decay = 0.5});
  ts::Program step = ts::compile(g, {.device = Device::host});
  step();
  CHECK(step.read(first) == 3);
  CHECK(step.read(second) == 6);
  CHECK(step.read(unused) == 1);
  CHECK(step.state().get("bn.num_batches_tracked").values<std::int64_t>()[0] == 2);
  g.output(gradient(first * w, w));
  CHECK_REFUSED(ts::compile(g, {.device = Device::host}), "scan at", "no second derivative");
}

TEST_CASE("the gradient by a view or a constant includes what bodies add to it") {
  ts::Graph g;
  const auto x = g.input<float, Shape<2, 2>>("x");
  const auto view = transpose(x);
  const auto three = ts::full<float, Shape<2, 2>>(g, 3);
  const auto looped = ts::scan(x * 0, ts::Steps<2>{}, [&](auto h) { return h + (h * 0 + view) * three; });
  const auto loss = sum(looped + ts::cond(sum(x) > 0, [&] { return view * three; }, [&] { return view; }));
  const auto by_view = g.output(gradient(loss, view));
  const auto by_three = g.output(gradient(loss, three));
  ts::Program step = ts::compile(g, {.device = Device::host});
  step(x = Floats{1, 2, 3, 4});
  CHECK(step.read(by_view) == Floats(4, 9));
  CHECK(step.read(by_three) == Floats{3, 9, 6, 12});
}

TEST_CASE("a body sees overwritten tensors as they stand, and is refused what it cannot do") {
  ts::Graph g;
  const auto a = ts::full<float, Shape<>>(g, 1);
  const auto b = ts::full<float, Shape<>>(g, 2) + 0;
  ts::overwrite(a, b);
  ts::overwrite(b, b * 10);
  const auto y = g.output(ts::scan(b, ts::Steps<1>{}, [&](auto h) {
    const auto local = a * 2;
    ts::overwrite(local, local + h + a);
    return local;
  }));
  CHECK(ts::compile(g, {.device = Device::host})().read(y) == 26);

  const auto v = g.variable<float, Shape<>>("v");
  const auto z = v + 5;
  CHECK_REFUSED(gradient(z, a), "overwritten");
  CHECK_REFUSED(ts::scan(z, ts::Steps<1>{}, [](auto h) { return gradient(h * h, h); }), "asks for a gradient");
  CHECK_REFUSED(
      ts::cond(z > 0, [&] { return ts::overwrite(v, z), z; }, [&] { return z; }), "overwrites a tensor from outside");
  const auto n = g.variable<float, Shape<>>("n");
  CHECK_REFUSED(ts::while_loop(
                    z, [&](auto) { return n < 5; }, [&](auto h) { return assign(n, n + 1), h; }),
                "its test reads 'n'");
}

#if TSCHED_HAS_CUDA
TEST_CASE("the kernel that copies a loop's slices and carries compiles") {
  CHECK(ts::detail::cuda::compile_source(std::string(ts::detail::cuda::loop_control_source), 90).error == "");
}
#endif

}  // namespace control_flow_tests
