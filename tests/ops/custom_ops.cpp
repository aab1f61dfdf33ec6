#include <atomic>
#include <numeric>

#include "support/compile_on.hpp"
#include "support/device_buffer.hpp"

namespace custom_op_tests {

using namespace testing;
using Four = Shape<4>;

TEST_ON_DEVICES("an op with a launch has a workspace and a gradient, and reads a copy of a view") {
  ts::Graph g;
  const auto x = g.input<float, Shape<2, 2>>("x");
  const auto y = ts::apply(Rotate{}, ts::reshape<Four>(transpose(x)));
  const auto out = g.output(y);
  const auto dx = g.output(gradient(sum(y * ts::iota<float, Four>(g)), x));
  ts::Program step = ts::compile(g, {.device = device});
  step(x = Floats{1, 2, 3, 4});
  CHECK(step.read(out) == Floats{3, 2, 4, 1});
  CHECK(step.read(dx) == Floats{3, 1, 0, 2});
  CHECK(step.report().captured_parts == 1);
  CHECK(step.report().fallbacks.empty());
}

TEST_ON_DEVICES("what a task writes starts with the tensor's contents, and is numbered in the order written") {
  ts::Graph g;
  const auto n = ts::zeros<std::int32_t, Shape<1>>(g);
  const auto fresh = ts::empty<float, Shape<1>>(g);
  const auto half = ts::full<float, Shape<2>>(g, 7);
  const auto total = g.variable<float, Shape<1>>("total");
  ts::task("count", ts::writes(n, fresh), ts::updates(total), ts::writes(half), ts::Traits{.host_results = {2}},
           [](const ts::HostLaunch& at, std::int32_t* count, float*, float*, float* first) {
             ++*count;
             at.result<float>(1)[0] = 5;
             at.updated<float>(0)[0] += 1;
             *first += 1;
           });
  const auto counted = g.output(n);
  const auto rest = g.output(ts::concat<0>(fresh, half, total));
  ts::Program step = ts::compile(g, {.device = device});
  for (const float run : {1.0F, 2.0F, 3.0F}) {
    CHECK(step().read(counted) == std::vector{1});
    CHECK(step.read(rest) == Floats{5, 8, 7, run});
  }
}

TEST_CASE("an empty tensor costs no kernel") {
  ts::Graph g;
  const auto y = ts::empty<float, Shape<1>>(g);
  ts::task("fill", ts::writes(y), [](float* out) { *out = 3; });
  const auto out = g.output(y);
  ts::Program step = ts::compile(g, {.device = Device::host});
  CHECK(step().read(out) == Floats{3});
  CHECK(step.report().steps.size() == 1);
}

TEST_ON_DEVICES("tasks behave as if they ran in the order written") {
  for (const bool capture : {true, false}) {
    ts::Graph g;
    const auto x = g.input<float, Four>("x");
    const auto a = ts::zeros<float, Four>(g);
    const auto b = ts::zeros<float, Four>(g);
    const auto copy = [](const auto& from, const auto& to) {
      ts::task(
          "copy", ts::reads(from), ts::writes(to), [](const float* in, float* out) { std::copy_n(in, 4, out); },
          [](ts::CudaStream stream, const float* in, float* out) { copy_on(stream, out, in, 16); });
    };
    const auto early_view = ts::slice<0, 2, 4>(a);
    copy(x, a);
    copy(a, b);
    ts::apply(Rotate{.traits = {.updates = {0}}}, a);
    const auto rotated = g.output(early_view);
    copy(b + b, a);
    const auto last = g.output(a + b);
    ts::Program step = ts::compile(g, {.capture = capture, .device = device});
    for (const float first : {1.0F, 7.0F}) {
      step(x = Floats{first, 2, 3, 4});
      CHECK(step.read(rotated) == Floats{4, first});
      CHECK(step.read(last) == Floats{3 * first, 6, 9, 12});
    }
    CHECK(step.report().captured_parts == (capture ? 1 : 0));
  }
}

TEST_ON_DEVICES("side effects survive, run once, and keep their order under any budget") {
  std::vector<int> seen;
  ts::Graph g;
  const auto x = g.input<float, Shape<4096>>("x");
  const auto note = [&](int number, const auto& tensor) {
    ts::task("note", ts::reads(tensor), [&seen, number](const float*) { seen.push_back(number); });
  };
  const auto y = ts::checkpoint(
      [&](const auto& h) {
        note(1, h);
        note(1, h);
        return sin(ts::apply(Rotate{}, sin(h)));
      },
      x);
  const auto dx = gradient(sum(y * y), x);
  note(2, dx);
  note(3, x);
  g.output(dx);
  for (const bool tight : {false, true}) {
    ts::Options options{.device = device};
    if (tight) options.memory_budget = least_budget(g, options);
    ts::Program step = ts::compile(g, options);
    CHECK(seen.empty());
    step(x = Floats(4096, 1));
    step.wait();
    CHECK(std::exchange(seen, {}) == std::vector{1, 1, 2, 3});
  }
}

TEST_CASE("bytes that an op keeps are never reused") {
  const float* kept_input = nullptr;
  const float* kept_result = nullptr;
  ts::Graph g;
  const auto x = g.input<float, Four>("x");
  const auto y = ts::zeros<float, Four>(g);
  ts::task("keeper", ts::reads(x + 1), ts::writes(y), ts::Traits{.keeps_inputs = {0}, .keeps_results = {0}},
           [&](const float* in, float* out) {
             std::fill_n(out, 4, 9);
             kept_input = in;
             kept_result = out;
           });
  auto h = y;
  for (int i = 0; i < 6; ++i) h = ts::apply(Rotate{}, h * 2);
  g.output(h);
  ts::Program step = ts::compile(g, {.device = Device::host});
  step(x = Floats{1, 2, 3, 4});
  CHECK(Floats(kept_input, kept_input + 4) == Floats{2, 3, 4, 5});
  CHECK(Floats(kept_result, kept_result + 4) == Floats(4, 9));
  CHECK(step.report().io_bytes == 4 * 256);
}

TEST_CASE("an op that frees an input is its last reader, or has a copy") {
  for (const int reader : {0, 1, 2}) {
    ts::Graph g;
    const auto x = g.input<float, Four>("x");
    const auto h = reader == 2 ? ts::Tensor<float, Four>(x) : ts::apply(Rotate{}, x);
    const auto total = ts::zeros<float, Shape<>>(g);
    ts::task("eat", ts::reads(h), ts::writes(total), ts::Traits{.frees = {0}}, [](const float* in, float* out) {
      *out = std::accumulate(in, in + 4, 0.0F);
      std::fill_n(const_cast<float*>(in), 4, -1);
    });
    const auto sum = g.output(total);
    const auto other = g.output(reader == 0 ? ts::apply(Rotate{}, h) : h * total);
    ts::Program step = compile_on(ts::detail::host::HostBackend(3), g);
    step(x = Floats{1, 2, 3, 4});
    step();
    CHECK(step.read(sum) == 10);
    CHECK(step.read(other) == std::array{Floats{3, 4, 1, 2}, Floats{20, 30, 40, 10}, Floats{10, 20, 30, 40}}[reader]);
    CHECK(steps_named(step, "copy") == (reader == 0 ? 0 : 1));
  }
}

TEST_ON_DEVICES("work around a host callback is captured in two parts, and the report says why") {
  float seen = 0;
  ts::Graph g;
  const auto x = g.input<float, Four>("x");
  const auto scale = ts::zeros<float, Shape<>>(g);
  const std::string first = here(1);
  ts::task("decide", ts::reads(sum(x)), ts::writes(scale),
           [&](const float* total, float* out) { *out = 1 / (seen = *total); });
  const std::string second = here(1);
  const auto other = g.output(ts::apply(Rotate{"legacy", {.capturable = false}}, x * 2));
  const auto y = g.output(x * scale);
  ts::Program step = ts::compile(g, {.device = device});
  step(x = Floats{1, 1, 1, 1});
  step(x = Floats{1, 1, 2, 4});
  CHECK(step.read(y) == Floats{0.125, 0.125, 0.25, 0.5});
  CHECK(step.read(other) == Floats{2, 4, 8, 2});
  CHECK(seen == 8);
  CHECK(step.report().captured_parts == 2);
  REQUIRE(step.report().fallbacks.size() == 2);
  CHECK(step.report().fallbacks[0].count == 2);
  check_says(to_string(step.report()),
             {"decide at " + first, "runs on the host", "legacy at " + second, "cannot be captured"});
  CHECK_REFUSED(ts::compile(g, {.strict = true, .device = device}), first, second);
}

TEST_ON_DEVICES("a host op that throws is named, and the program runs again") {
  ts::Graph g;
  const auto x = g.input<float, Four>("x");
  const auto y = g.output(x + 1);
  ts::task("picky", ts::reads(x), [](const float* in) {
    if (*in < 0) throw std::runtime_error("negative");
  });
  ts::Program step = ts::compile(g, {.device = device});
  CHECK_REFUSED(step(x = Floats(4, -1)), "picky", "negative");
  CHECK_REFUSED(step.read(y), "no value");
  step(x = Floats(4, 1));
  CHECK(step.read(y) == Floats(4, 2));
}

TEST_CASE("mistakes in an op are errors that name it") {
  ts::Graph g;
  const auto x = g.input<float, Four>("x");
  CHECK_REFUSED(ts::apply(Rotate{.traits = {.frees = {1}}}, x), "rotate at " + here(), "does not have");
  CHECK_REFUSED(ts::apply(Rotate{.traits = {.updates = {0}}}, ts::broadcast<Shape<2, 4>>(x)), "through a broadcast");
  CHECK_REFUSED(ts::overwrite(g.parameter<float, Four>("w"), x), "'w' is a parameter");
  ts::Graph gpu_only;
  ts::task("kernel", ts::reads(gpu_only.input<float, Four>("x")), [](ts::CudaStream, const float*) {});
  CHECK_REFUSED(ts::compile(gpu_only, {.device = Device::host}), "kernel at " + here(-1), "only on a GPU");
  ts::Graph mistyped;
  mistyped.output(ts::apply(Rotate{}, ts::zeros<std::int32_t, Four>(mistyped)));
  CHECK_REFUSED(ts::compile(mistyped, {.device = Device::host})(), "rotate", "i32[4], not f32");
}

TEST_ON_DEVICES("fail_if is an error at the next read, once") {
  ts::Graph g;
  const auto x = g.input<float, Four>("x");
  ts::fail_if(x < 0, "x is negative");
  const auto y = g.output(x);
  ts::Program step = ts::compile(g, {.device = device});
  step(x = Floats{1, -1, 1, 1});
  CHECK_REFUSED(step.read(y), here(-4), "x is negative");
  CHECK(step.read(y) == Floats{1, -1, 1, 1});
  CHECK(step.state().weights().empty());
  Floats bound(4);
  CHECK_REFUSED(step(x = Floats(4, -1), y = bound), "x is negative");
}

#if TSCHED_HAS_CUDA

TEST_ON_GPU("an op that throws or waits while it is captured is named, and the next compile works") {
  const auto compile_with = [](const std::function<void(cudaStream_t)>& action) {
    ts::Graph g;
    const auto x = g.input<float, Four>("x");
    ts::task("culprit", ts::reads(x + 1), [=](cudaStream_t stream, const float*) { action(stream); });
    const auto y = g.output(x * 2);
    ts::Program step = ts::compile(g);
    return step(x = Floats(4, 1)).read(y);
  };
  CHECK_REFUSED(compile_with([](cudaStream_t) { throw std::runtime_error("no luck"); }), "culprit", "no luck");
  CHECK_REFUSED(compile_with([](cudaStream_t stream) { cudaStreamSynchronize(stream); }), "culprit", "captur");
  CHECK_REFUSED(compile_with([](cudaStream_t) { cudaDeviceSynchronize(); }), "culprit", "captur");
  CHECK(compile_with([](cudaStream_t) {}) == Floats(4, 2));
}

TEST_ON_GPU("a warm-up starts an op's library and repeats none of its effects") {
  const DeviceBuffer outside(Device::cuda, Floats(4, 5));
  std::unique_ptr<DeviceBuffer> lazy;
  ts::Graph g;
  const auto x = g.input<float, Four>("x");
  const auto ring = g.variable<float, Four>("ring", {ts::nn::uniform(0, 1)});
  ts::apply(Rotate{.traits = {.updates = {0}, .warm_up = true}}, ring);
  ts::task("export", ts::reads(x), ts::Traits{.warm_up = true}, [&](const ts::CudaLaunch& at, const float* in) {
    CHECK(at.warming_up() == !lazy);
    if (!lazy) lazy = std::make_unique<DeviceBuffer>(Device::cuda, Floats{0});
    copy_on(at, outside.data(), in, 16);
  });
  ts::Program step = ts::compile(g);
  const Floats first = step.read(ring);
  CHECK(outside.get() == Floats(4, 5));
  step(x = Floats(4, 7));
  CHECK(step.read(ring) == Floats{first[1], first[2], first[3], first[0]});
  CHECK(outside.get() == Floats(4, 7));
}

#endif

}  // namespace custom_op_tests
