#include <numeric>
#include "support/device_buffer.hpp"

namespace binding_tests {

using namespace testing;
using Four = Shape<4>;

inline constexpr ts::Symbol<"batch"> batch;
inline constexpr ts::Symbol<"length"> length;

std::int64_t fallbacks(const ts::Program& program, const std::string& reason) {
  std::int64_t count = 0;
  for (const auto& fallback : program.report().fallbacks)
    count += fallback.reason.find(reason) != std::string::npos ? fallback.count : 0;
  return count;
}

TEST_CASE("an array must have the input's shape, and gives its named extents") {
  static constexpr ts::Symbol<"rows"> rows;
  static constexpr ts::Symbol<"columns"> columns;
  ts::Graph g;
  const auto image = g.input<float, Shape<1, 2, 2, 3>>("image");
  const auto table = g.input<float, Shape<rows, columns>>("table");
  const auto sums = g.output(ts::sum<1>(table));
  ts::Program step = ts::compile(g, {.sizes = {rows = 2, columns = 3}, .device = Device::host});
  const Floats six{1, 2, 3, 4, 5, 6};
  CHECK_REFUSED(step(image = ts::Array(DType::f32, {1, 3, 2, 2}), table = six), "f32[1, 2, 2, 3]", "f32[1, 3, 2, 2]");
  CHECK(step(image = ts::Array(DType::f32, {1, 2, 2, 3}), table = ts::Array(six, {3, 2})).read(sums) ==
        Floats{3, 7, 11});
  CHECK(step(table = ts::Array(six, {1, 6})).read(sums) == Floats{21});
  CHECK_REFUSED(step(table = ts::Array(six, {6})), "an array of f32[6]");
  CHECK_REFUSED(step(rows = 2, table = ts::Array(six, {3, 2})), "f32[2, 2]", "f32[3, 2]");
}

TEST_CASE("a binding owns a temporary, and outlives the handle that made it") {
  ts::Graph g;
  const std::string long_name(100, 'x');
  const auto a = g.input<float, Shape<64>>(long_name);
  const auto b = g.input<float, Shape<64>>("b");
  const auto c = g.input<float, Shape<2>>("c");
  const auto total = g.output(sum(a + b) + sum(c));
  ts::Program step = ts::compile(g, {.device = Device::host});
  std::vector<ts::Binding> list;
  list.push_back(g.input<float, Shape<64>>(long_name) = Floats(64, 1));
  list.push_back(b = ts::Array(Floats(64, 2), {64}));
  list.push_back(c = std::array{3.0F, 4.0F});
  const std::vector<Floats> litter(8, Floats(64, 100));
  CHECK(step(list).read(total) == 199);
}

TEST_ON_DEVICES("borrowed memory is used where it lies, and copied memory is not") {
  ts::Graph g;
  const auto x = g.input<float, Four>("x");
  const auto y = g.output(x * 2);
  ts::Program step = ts::compile(g, {.strict = true, .device = device});
  const DeviceBuffer in(device, {1, 2, 3, 4});
  const DeviceBuffer out(device, Floats(4));

  CHECK(step(x = in.borrowed(), y = out.borrowed()).data(y).data() == out.data());
  step.wait();
  CHECK(out.get() == Floats{2, 4, 6, 8});
  in.set(Floats(4, 5));
  CHECK(step().read(y) == Floats(4, 10));
  CHECK(out.get() == Floats{2, 4, 6, 8});

  step(x = in.copied(), y = out.copied());
  step.wait();
  CHECK(out.get() == Floats(4, 10));
  in.set(Floats(4, 6));
  Floats on_host(4);
  step(y = on_host);
  CHECK(on_host == Floats(4, 10));
  CHECK_REFUSED(step(y = Floats(4)), "temporary");
  CHECK_REFUSED(step(x = ts::borrowed(static_cast<float*>(nullptr), 4)), "'x'", "null");
  CHECK_REFUSED(step(x = on_host, x = on_host), "twice");
}

TEST_ON_DEVICES("a pointer that moves, is misaligned or overlaps still gives the right result") {
  ts::Graph g;
  const auto x = g.input<float, Shape<2, 2>>("x");
  const auto y = g.output(matmul(x, x));
  ts::Program step = ts::compile(g, {.device = device});
  std::vector<DeviceBuffer> moving;
  for (int i = 0; i < 9; ++i) {
    const auto n = static_cast<float>(i);
    CHECK(step(x = moving.emplace_back(device, Floats{n, 0, 1, 0}).borrowed()).read(y) == Floats{n * n, 0, n, 0});
  }
  CHECK(fallbacks(step, "keeps changing") == 4);
  const std::int64_t captures = step.report().captures;
  for (int i = 0; i < 5; ++i) CHECK(step().read(y) == Floats{64, 0, 8, 0});
  CHECK(step.report().captures == captures + 1);
  CHECK(fallbacks(step, "keeps changing") == 4);

  const DeviceBuffer crooked(device, {1, 2, 3, 4}, 1);
  CHECK(step(x = crooked.borrowed()).read(y) == Floats{7, 10, 15, 22});
  CHECK(fallbacks(step, "aligned") == 1);
  CHECK_REFUSED(ts::compile(g, {.strict = true, .device = device})(x = crooked.borrowed()), "'x'", "aligned");

  const DeviceBuffer both(device, {1, 2, 3, 4});
  step(x = both.borrowed(), y = both.borrowed());
  step.wait();
  CHECK(both.get() == Floats{7, 10, 15, 22});
}

TEST_ON_DEVICES("a write to an input, also through a view, happens once a call and reaches the caller") {
  ts::Graph g;
  const auto x = g.input<float, Shape<2, 2>>("x");
  const auto before = g.output(x * 1);
  ts::overwrite(x, x + 3);
  const auto column = ts::slice<0, 1, 2>(transpose(x));
  ts::overwrite(column, column * 10);
  const auto after = g.output(sum(x));
  ts::Program step = ts::compile(g, {.device = device});

  for (const int shift : {0, 1}) {
    const DeviceBuffer mine(device, {0, 1, 2, 3}, shift);
    step(x = mine.borrowed());
    CHECK(step.read(before) == Floats{0, 1, 2, 3});
    CHECK(step.read(after) == 108);
    CHECK(mine.get() == Floats{3, 40, 5, 60});
    step();
    step.wait();
    CHECK(mine.get() == Floats{6, 430, 8, 630});
  }
  Floats on_host(4);
  step(x = on_host);
  CHECK(on_host == Floats{3, 30, 3, 30});
  CHECK(step.read(x) == on_host);
  CHECK_REFUSED(step(x = std::as_const(on_host)), "writes input 'x'");
}

TEST_ON_DEVICES("ops that update an input one after another all work on the caller's memory") {
  ts::Graph g;
  const auto x = g.input<float, Four>("x");
  const Rotate in_place{.traits = {.updates = {0}}};
  ts::apply(in_place, x);
  const auto between = g.output(x * 1);
  ts::apply(in_place, ts::reshape<Shape<2, 2>>(x));
  ts::apply(in_place, x);
  ts::Program step = ts::compile(g, {.device = device});
  const DeviceBuffer mine(device, {1, 2, 3, 4});
  CHECK(step(x = mine.borrowed()).read(between) == Floats{2, 3, 4, 1});
  CHECK(mine.get() == Floats{4, 1, 2, 3});
  CHECK(step.report().steps.size() == 4);
  CHECK(std::ranges::count(step.tasks().buffers, false, &ts::algo::Buffer::external) == 0);
}

TEST_ON_DEVICES("a run's output cannot be read after the next run, and a kept copy can") {
  ts::Graph g;
  const auto x = g.input<float, Four>("x");
  const auto y = g.output(x + 1);
  std::optional<ts::Program> step = ts::compile(g, {.device = device});
  const ts::Run first = (*step)(x = Floats(4, 1));
  const auto kept = first.keep(y);
  CHECK_REFUSED((*step)(x = Floats(3)), "3 elements");
  CHECK(first.read(y) == Floats(4, 2));
  const ts::Run second = (*step)(x = Floats(4, 5));
  CHECK_REFUSED(first.read(y), here(-7), "overwritten by a later run");
  CHECK(second.read(y) == Floats(4, 6));
  step.reset();
  CHECK_REFUSED(second.read(y), "destroyed");
  CHECK(kept.read() == Floats(4, 2));
}

TEST_ON_DEVICES("large uploads keep their order while they overlap earlier runs") {
  constexpr int size = 1 << 15;
  ts::Graph g;
  const auto x = g.input<float, Shape<size>>("x");
  const auto w = g.input<float, Shape<size>>("w");
  const auto total = g.variable<float, Shape<>>("total");
  assign(total, total * 0.5 + max(x - w));
  ts::Program step = ts::compile(g, {.device = device});
  float expected = 0;
  for (int i = 0; i < 50; ++i) {
    step(x = Floats(size, static_cast<float>(3 * i)), w = Floats(size, static_cast<float>(i)));
    expected = expected * 0.5F + static_cast<float>(2 * i);
  }
  CHECK(step.read(total) == expected);
}

TEST_ON_DEVICES("each size gets a plan from a bounded cache, in one arena") {
  ts::Graph g;
  const auto x = g.input<float, Shape<batch, 64>>("x");
  const auto scale = g.input<float, Shape<>>("scale");
  const auto y = g.output(sum(ts::apply(Rotate{}, x * scale)));
  ts::Program step = ts::compile(g, {.sizes = {batch = 8}, .device = device, .cached_plans = 2});
  const auto run = [&](int rows) { return step(x = Floats(rows * 64, 1)).read(y); };
  step(x = Floats(8 * 64), scale = Floats{2});
  const std::int64_t peak = step.report().peak_bytes();
  CHECK(run(3) == 384);
  CHECK(step.report().sizes[0].value == 3);
  CHECK(run(8) == 1024);
  CHECK(step.report().captures == 2);
  CHECK(run(5) == 640);
  CHECK(step.report().plans == 2);
  CHECK(step.report().peak_bytes() == peak);
  CHECK(run(20) == 2560);
  CHECK(step.report().peak_bytes() > peak);
  CHECK(run(5) == 640);
  CHECK_REFUSED(step(x = Floats(100)), "100 elements");
  CHECK_REFUSED(step(batch = 4), "'x' has no value of the new size");

  step.reset();
  CHECK(step.report().arena_bytes == 0);
  CHECK(step.report().plans == 1);
  CHECK(step().read(y) == 640);

  ts::Program bounded = ts::compile(g, {.sizes = {batch = 8}, .memory_budget = peak, .device = device});
  CHECK_THROWS_AS(bounded(x = Floats(20 * 64), scale = Floats{1}), ts::BudgetError);
  CHECK(bounded(x = Floats(64, 1), scale = Floats{1}).read(y) == 64);
}

TEST_CASE("a size that the data does not settle must be named, and a budget holds across sizes") {
  ts::Graph g;
  const auto x = g.input<float, Shape<batch, length>>("x");
  const auto rows = g.output(ts::sum<1>(x));
  const auto columns = g.output(ts::sum<0>(x));
  ts::Options options{.sizes = {batch = 1024, length = 1}, .device = Device::host};
  options.memory_budget = least_budget(g, options);
  ts::Program step = ts::compile(g, options);
  CHECK_REFUSED(step(x = Floats(6)), "6 elements");
  CHECK(step(length = 3, x = Floats(6, 1)).read(rows) == Floats{3, 3});
  CHECK(step(batch = 1, x = Floats(1024, 1)).read(columns) == Floats(1024, 1));
  CHECK(step.report().peak_bytes() <= *options.memory_budget);
  CHECK_REFUSED(step(ts::Size{"width", 1}), "no extent 'width'");
  CHECK_REFUSED(step(ts::on(nullptr)), "on the host");
}

TEST_ON_DEVICES("an output may be handed back as an input") {
  ts::Graph g;
  const auto x = g.input<float, Shape<batch>>("x");
  const auto y = g.output(ts::concat<0>(ts::apply(Rotate{}, x), x) * 1);
  ts::Program step = ts::compile(g, {.sizes = {batch = 64}, .device = device});
  Floats ramp(64);
  std::iota(ramp.begin(), ramp.end(), 0.0F);
  const std::span<const float> last = step(x = ramp).data(y);
  CHECK_REFUSED(step(x = ts::copied(last.data(), 128)), "points into the output");
  const Floats twice = step(x = ts::borrowed(last.data(), 64)).read(y);
  CHECK(Floats{twice[0], twice[63], twice[64], twice[127]} == Floats{2, 1, 1, 0});
  CHECK(fallbacks(step, "overlaps") == 1);
}

TEST_ON_DEVICES("a smaller batch's upload leaves the running step's input alone") {
  ts::Graph g;
  const auto x = g.input<float, Shape<batch, 4096>>("x");
  const auto total = g.variable<float, Shape<>>("total");
  auto slow = ts::full<float, Shape<256, 256>>(g, 0) * min(x);
  for (int i = 0; i < (device == Device::cuda ? 200 : 1); ++i) slow = matmul(slow, slow);
  assign(total, total + min(x + max(slow)));
  ts::Program step = ts::compile(g, {.sizes = {batch = 16}, .device = device});
  for (int i = 0; i < 3; ++i) {
    step(x = Floats(16 * 4096, 10));
    step(x = Floats(5 * 4096, 1));
  }
  CHECK(step.read(total) == 33);
}

TEST_CASE("an input that is left out survives when a budget shrinks its place") {
  ts::Graph g;
  const auto a = g.input<float, Shape<batch>>("a");
  const auto b = g.input<float, Shape<length>>("b");
  const auto y = g.output(sum(a) + sum(b));
  ts::Program step =
      ts::compile(g, {.sizes = {batch = 4096, length = 4}, .memory_budget = 24000, .device = Device::host});
  step(a = Floats(4096, 1), b = Floats(4, 1));
  step(a = Floats(4, 2));
  CHECK(step(b = Floats(4096, 1)).read(y) == 4104);
}

#if TSCHED_HAS_CUDA

TEST_CASE("a pointer on another GPU is an error naming it") {
  cudaPointerAttributes pointer{};
  pointer.type = cudaMemoryTypeDevice;
  pointer.device = 3;
  CHECK_REFUSED(ts::detail::cuda::CudaQueue::is_on_device(pointer, 0), "GPU 3", "GPU 0");
  CHECK(ts::detail::cuda::CudaQueue::is_on_device(pointer, 3));
}

TEST_ON_GPU("a program forks from and joins the caller's stream, and can be recorded into its capture") {
  namespace cuda = ts::detail::cuda;
  using Image = Shape<2, 16, 16, 8>;
  constexpr std::size_t size = 2 * 16 * 16 * 8;
  ts::Graph g;
  const auto x = g.input<float, Image>("x");
  const auto calls = g.variable<float, Shape<>>("calls");
  assign(calls, calls + 1);
  const auto filter = g.variable<float, Shape<8, 3, 3, 8>>("filter", {1.0});
  const auto y = g.output(ts::broadcast<Image>(max(conv2d(x, filter)) + min(conv2d(x + calls, filter))));
  for (const bool captures : {true, false}) {
    ts::Program step = ts::compile(g, {.capture = captures});
    const cuda::Stream stream = cuda::make_stream();
    const DeviceBuffer source(Device::cuda, Floats(size, 1));
    const DeviceBuffer in(Device::cuda, Floats(size));
    const DeviceBuffer out(Device::cuda, Floats(size));
    const DeviceBuffer result(Device::cuda, Floats(size));
    const auto enqueue = [&] {
      copy_on(stream.get(), in.data(), source.data(), 4 * size);
      step(ts::on(stream.get()), x = in.borrowed(), y = out.borrowed());
      copy_on(stream.get(), result.data(), out.data(), 4 * size);
    };
    const auto finished = [&] {
      cudaStreamSynchronize(stream.get());
      return result.get()[0];
    };
    cudaLaunchHostFunc(
        stream.get(), [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(50)); }, nullptr);
    enqueue();
    CHECK(step.read(calls) == 1);
    CHECK(finished() == doctest::Approx(72 + 32));

    cuda::Capture capture(stream.get(), cudaStreamCaptureModeGlobal);
    enqueue();
    CHECK_REFUSED(step(ts::on(stream.get()), x = Floats(size)), "host memory");
    const cuda::CudaGraph graph = capture.end();
    cudaGraphExec_t replay = nullptr;
    REQUIRE(cudaGraphInstantiateWithFlags(&replay, graph.get(), 0) == cudaSuccess);
    const cuda::GraphExec owner(replay);
    CHECK(step.read(calls) == 1);
    source.set(Floats(size, 2));
    for (int i = 0; i < 2; ++i) cudaGraphLaunch(replay, stream.get());
    CHECK(finished() == doctest::Approx(144 + 32 * 4));
    CHECK(step.read(calls) == 3);

    // The graph outlives the program, whose memory would otherwise go to the next.
    step = ts::compile(g, {.capture = captures});
    step(x = Floats(size, 9));
    cudaGraphLaunch(replay, stream.get());
    CHECK(finished() == doctest::Approx(144 + 32 * 5));
  }
}

TEST_ON_GPU("borrowed memory follows the default stream when the call names none") {
  ts::Graph g;
  const auto x = g.input<float, Four>("x");
  const auto y = g.output(x + 1);
  ts::Program step = ts::compile(g);
  const DeviceBuffer source(Device::cuda, Floats(4, 5));
  const DeviceBuffer in(Device::cuda, Floats(4));
  const DeviceBuffer out(Device::cuda, Floats(4));
  step(x = in.borrowed(), y = out.borrowed());
  cudaLaunchHostFunc(nullptr, [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(50)); }, nullptr);
  copy_on(nullptr, in.data(), source.data(), 16);
  step(x = in.borrowed(), y = out.borrowed());
  Floats result(4);
  cudaMemcpy(result.data(), out.data(), 16, cudaMemcpyDeviceToHost);
  CHECK(result == Floats(4, 6));
}

TEST_ON_GPU("host memory that is borrowed is copied, and reported") {
  ts::Graph g;
  const auto x = g.input<float, Four>("x");
  const auto y = g.output(x + 1);
  ts::Program step = ts::compile(g);
  Floats in(4, 1);
  Floats out(4);
  step(x = ts::borrowed(in.data(), 4), y = ts::borrowed(out.data(), 4));
  CHECK(out == Floats(4, 2));
  CHECK(fallbacks(step, "host memory") == 2);
}

#endif

}  // namespace binding_tests
