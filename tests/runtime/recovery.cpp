// When memory, a compiler or a library fails, the error names the op and its shapes, and the process goes on.

#include <pthread.h>
#include <sys/resource.h>

#include "io/scratch.hpp"
#include "support/device_buffer.hpp"
#include "support/setting.hpp"
#include "support/usage.hpp"

namespace recovery_tests {

using namespace testing;
using namespace ts::literals;

inline constexpr ts::Symbol<"n"> n;

void check_goes_on(Device device) {
  ts::Graph g;
  const auto x = g.input<float, Shape<1, 1, 3, 1>>("x");
  const auto y = g.output(conv2d(x + 1, ts::full<float, Shape<2, 1, 3, 1>>(g, 1)));
  CHECK(ts::compile(g, {.device = device})(x = Floats{0, 1, 2}).read(y) == Floats{3, 3, 6, 6, 5, 5});
}

/// While it lives, the device has 128 MiB left.
class Scarcity {
 public:
  explicit Scarcity(Device device) {
    ::getrlimit(RLIMIT_AS, &before_);
    if (device == Device::host) {
      const rlimit limit{static_cast<rlim_t>(Usage::now(device).mapped_bytes + 128_MiB), before_.rlim_max};
      REQUIRE(::setrlimit(RLIMIT_AS, &limit) == 0);
      return;
    }
    const std::shared_ptr<ts::detail::Queue> queue = ts::detail::open_queue(device);
    const ts::detail::Memory left = queue->allocate(128_MiB);
    for (std::int64_t bytes = 64_GiB; bytes >= 2_MiB;) {
      try {
        taken_.push_back(queue->allocate(bytes));
      } catch (const ts::Error&) {
        bytes /= 2;
      }
    }
  }
  Scarcity(const Scarcity&) = delete;
  Scarcity& operator=(const Scarcity&) = delete;
  ~Scarcity() { ::setrlimit(RLIMIT_AS, &before_); }

 private:
  rlimit before_{};
  std::vector<ts::detail::Memory> taken_;
};

/// Once armed, it takes the memory away during the next planning, when the planner has seen that there is enough.
struct Thief {
  Device device;
  bool armed = false;
  std::optional<Scarcity> scarcity{};

  [[nodiscard]] ts::Options options(std::int64_t size) {
    const auto steal = [this](const ts::Graph& graph) {
      if (std::exchange(armed, false)) scarcity.emplace(device);
      return ts::detail::functionalize(graph);
    };
    return {.sizes = {n = size}, .streams = 1, .device = device, .passes = {{.name = "steal", .run = steal}}};
  }

  /// A GPU tunes the kernels first, since that takes memory too.
  void arm_for(const ts::Graph& graph, std::int64_t size) {
    scarcity.reset();
    if (device == Device::cuda) static_cast<void>(ts::compile(graph, options(size)));
    armed = true;
  }
};

void run_out_of_memory(Device device) {
  constexpr std::int64_t many = 1 << 17;
  Thief thief{device};

  ts::Graph with_state;
  with_state.output(sum(with_state.variable<float, Shape<n, 1024>>("table")));
  thief.arm_for(with_state, many);
  CHECK_REFUSED(ts::compile(with_state, thief.options(many)), "the state", "'table', f32[131072, 1024] at " + here(-2));

  ts::Graph with_output;
  with_output.output(ts::broadcast<Shape<1024, n>>(with_output.input<float, Shape<n>>("x")) + 1);
  thief.arm_for(with_output, many);
  CHECK_REFUSED(ts::compile(with_output, thief.options(many)), "the output at " + here(-2), "f32[1024, 131072]");

  ts::Graph g;
  const auto x = g.input<float, Shape<n>>("x");
  const std::string y = output(sum(stored(ts::broadcast<Shape<1024, n>>(x) + 1), {}));
  thief.arm_for(g, many);
  CHECK_REFUSED(ts::compile(g, thief.options(many)), "the arena", "touch", "f32[1024, 131072]");

  thief.scarcity.reset();
  ts::Program step = ts::compile(g, thief.options(2));
  step(x = Floats{1, 2});
  thief.armed = true;
  CHECK_REFUSED(step(x = Floats(many)), "the arena", "f32[1024, 131072]");
  CHECK(step.read(x) == Floats{1, 2});
  CHECK(read(step, y) == Floats{5120});
  step();
  CHECK(read(step, y) == Floats{5120});
  CHECK(step.report().peak_bytes() < 64_KiB);
  thief.scarcity.reset();
  check_goes_on(device);
}

// A sanitizer cannot live within a limit on addresses.
TEST_CASE("a program recovers from a lack of memory for state, an output, the arena or a new size" *
          doctest::skip(is_sanitized)) {
  run_out_of_memory(Device::host);
}

TEST_CASE("a program recovers from a lack of memory for state, an output, the arena or a new size (CUDA)" *
          doctest::test_suite("gpu") * doctest::skip(!ts::has_gpu() || !is_full_run())) {
  run_out_of_memory(Device::cuda);
}

// On a GPU it is tuning that fails, and on the host planning.
TEST_ON_DEVICES("a tensor that no device could hold is named, at compile time and at a new size") {
  ts::Graph g;
  const auto y = g.output(sin(ts::iota<float, Shape<n, 64>>(g)));
  const std::vector<std::string> parts{"sin at " + here(-1), "f32[68719476736, 64]",
                                       device == Device::host ? "all that the device has free" : "out of memory"};
  check_says(error_of([&] { static_cast<void>(ts::compile(g, {.sizes = {n = 64_GiB}, .device = device})); }), parts);
  ts::Program step = ts::compile(g, {.sizes = {n = 1}, .device = device});
  check_says(error_of([&] { step(n = 64_GiB); }), parts);
  CHECK(step().read(y) == Floats(64, 0));
  check_goes_on(device);
}

TEST_CASE("a stream's thread that cannot start is an error, and the next call works" * doctest::skip(is_sanitized)) {
  ts::Graph g;
  const auto x = g.input<float, Shape<4>>("x");
  const auto y = g.output(ts::apply(Rotate{}, x) + ts::apply(Rotate{.back = true}, x));
  ts::Program step = ts::compile(g, {.device = Device::host});
  REQUIRE(step.report().streams > 1);

  pthread_attr_t attributes;
  std::size_t usual = 0;
  ::pthread_getattr_default_np(&attributes);
  ::pthread_attr_getstacksize(&attributes, &usual);
  const auto give_stacks = [&](std::size_t bytes) {
    ::pthread_attr_setstacksize(&attributes, bytes);
    REQUIRE(::pthread_setattr_default_np(&attributes) == 0);
  };
  give_stacks(std::size_t{1} << 60);
  CHECK_REFUSED(step(x = Floats{1, 2, 3, 4}), "cannot start a thread");
  give_stacks(usual);
  ::pthread_attr_destroy(&attributes);
  CHECK(step().read(y) == Floats{6, 4, 6, 4});
}

#if TSCHED_HAS_CUDA
namespace cuda = ts::detail::cuda;

TEST_CASE("a failed NVRTC build gives the compiler's reasons") {
  const cuda::CompilerPool compiler({"#error on purpose", "__global__ void fine() {}"}, 90);
  CHECK_REFUSED(cuda::Module(compiler.wait_for(0)), "NVRTC", "on purpose");
  CHECK(!compiler.wait_for(1).code.empty());
}

TEST_ON_GPU("a kernel that NVRTC cannot build is named") {
  const io_test::Scratch cache;
  const Setting folder("TSCHED_CACHE_DIR", cache.folder());
  check_goes_on(Device::cuda);

  ts::Graph g;
  const auto x = g.input<float, Shape<2, 3>>("x");
  const auto y = g.output(sin(x));
  const ts::State state(Device::cuda);
  // The card claims to be of a generation that NVRTC has dropped.
  const auto& queue = static_cast<const cuda::CudaQueue&>(*ts::detail::store_of(state).queue);
  int& generation = const_cast<cudaDeviceProp&>(queue.properties()).major;
  const int real = std::exchange(generation, 3);
  CHECK_REFUSED(ts::compile(g, {.state = state}), "sin at " + here(-6), "f32[2, 3]", "NVRTC cannot build");
  generation = real;
  CHECK(ts::compile(g, {.state = state})(x = Floats(6)).read(y) == Floats(6));
}

// One that it took would fail for lack of memory instead.
TEST_ON_GPU("a convolution that cuDNN refuses is named") {
  std::string errors;
  for (const Sizes& shape : {Sizes{1024_GiB, 1, 1, 1}, Sizes{1, 1_MiB, 1_MiB, 1}}) {
    ts::Graph g;
    const Value y = conv2d(input(g, "x", shape), input(g, "w", {2, 3, 3, 1}), {}, {});
    output(y);
    const std::string error = error_of([&] { static_cast<void>(ts::compile(g, {.device = Device::cuda})); });
    check_says(error, {"conv2d at " + here(-3), "f32[" + ts::detail::join(shape) + "]", "f32[2, 3, 3, 1]"});
    errors += error + "\n";
    check_goes_on(Device::cuda);
  }
  check_says(errors, {"cuDNN"});
}
#endif

}  // namespace recovery_tests
