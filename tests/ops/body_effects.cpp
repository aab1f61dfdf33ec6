#include "support/device_buffer.hpp"

namespace body_effect_tests {

using namespace testing;
using One = Shape<>;

void note(Floats& seen, Value x, std::string_view channel = {}) {
  ts::task("note", ts::reads<float>(x), ts::Traits{.channel = channel}, [&](const float* in) { seen.push_back(*in); });
}

TEST_ON_DEVICES("a loop's body reports each iteration, in order with the side effects around it") {
  Floats seen;
  ts::Graph g;
  const auto x = g.input<float, One>("x");
  note(seen, -x);
  static_cast<void>(ts::while_loop(
      x, [](auto h) { return h < 20; },
      [&](auto h) {
        note(seen, h);
        ts::cond(h > 5, [&] { note(seen, x * 100); });
        return h * 2;
      }));
  static_cast<void>(ts::scan(x, ts::Steps<2>{}, [&](auto h) { return note(seen, x), h; }));
  static_cast<void>(ts::scan(x, ts::Steps<0>{}, [&](auto h) { return note(seen, h), h; }));
  note(seen, x - 1);
  ts::Program step = ts::compile(g, {.device = device});
  CHECK(seen.empty());
  step(x = Floats{3});
  step.wait();
  CHECK(seen == Floats{-3, 3, 6, 300, 12, 300, 3, 3, 2});
}

TEST_ON_DEVICES("a task with a launch reports from inside the loop's one graph") {
  const DeviceBuffer latest(device, Floats{0});
  ts::Graph g;
  const auto x = g.input<float, One>("x");
  const auto report = [to = latest.data()](auto h) {
    ts::task(
        "report", ts::reads(h), [=](const float* in) { *to = *in; },
        [=](ts::CudaStream stream, const float* in) { copy_on(stream, to, in, 4); });
  };
  const auto y = g.output(ts::scan(x, ts::Steps<4>{}, [&](auto h) {
    ts::cond(h < 3, [&] { report(h); });
    return h + 1;
  }));
  ts::Program step = ts::compile(g, {.strict = true, .device = device});
  CHECK(step(x = Floats{0}).read(y) == 4);
  CHECK(latest.get() == Floats{2});
}

TEST_CASE("backward repeats no side effect of a body") {
  for (const std::int64_t keep_every : {0, 2}) {
    Floats seen;
    ts::Graph g;
    const auto x = g.input<float, One>("x");
    const auto step_once = [&](auto h) {
      return ts::cond(h > 0, [&] { return note(seen, h), h * x; }, [&] { return h; });
    };
    const auto y = ts::scan(x, ts::Steps<5>{}, step_once, {.keep_every = keep_every});
    const auto dx = g.output(gradient(y, x));
    CHECK(ts::compile(g, {.device = Device::host})(x = Floats{2}).read(dx) == 6 * 32);
    CHECK(seen == Floats{2, 4, 8, 16, 32});
  }
}

TEST_CASE("a body's side effects need one channel, and no result if backward would repeat them") {
  Floats seen;
  ts::Graph g;
  const auto x = g.input<float, One>("x");
  CHECK_REFUSED(ts::cond(x > 0, [&] { note(seen, x, "a"), note(seen, x, "b"); }), "one channel");
  g.output(gradient(ts::scan(x, ts::Steps<2>{},
                             [&](auto h) {
                               const auto drawn = ts::empty<float, One>(g);
                               ts::task("draw", ts::writes(drawn), ts::Traits{.side_effect = true},
                                        [](float* out) { *out = 1; });
                               return h * drawn;
                             }),
                    x));
  CHECK_REFUSED(ts::compile(g, {.device = Device::host}), "draw at", "both a result and a side effect");
}

}  // namespace body_effect_tests
