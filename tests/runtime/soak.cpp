// Long lives and several threads: nothing leaks, and programs keep out of each other's way.

#include <dlfcn.h>

#include <atomic>
#include <future>
#include <latch>
#include <thread>

#include "io/scratch.hpp"
#include "support/random_program.hpp"
#include "support/setting.hpp"
#include "support/usage.hpp"

namespace soak_tests {

enum Held : std::uint8_t { streams, events, modules, graphs, executables, device_blocks, pinned_blocks, kinds };

constexpr std::array<const char*, kinds> held_names{"streams",     "events",        "modules",      "graphs",
                                                    "executables", "device blocks", "pinned blocks"};

/// Of each kind, how many the test program has made and not destroyed.
std::array<std::atomic<std::int64_t>, kinds> alive;

}  // namespace soak_tests

#if TSCHED_HAS_CUDA
// These stand in front of the CUDA runtime's functions, and count.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define COUNTED(kind, change, function, parameters, arguments)                                     \
  extern "C" cudaError_t function parameters {                                                     \
    static const auto real = reinterpret_cast<decltype(&function)>(::dlsym(RTLD_NEXT, #function)); \
    const cudaError_t status = real arguments;                                                     \
    if (status == cudaSuccess) soak_tests::alive[soak_tests::kind] += change;                      \
    return status;                                                                                 \
  }
// NOLINTEND(bugprone-macro-parentheses)
COUNTED(streams, 1, cudaStreamCreateWithFlags, (cudaStream_t * a, unsigned b), (a, b))
COUNTED(streams, -1, cudaStreamDestroy, (cudaStream_t a), (a))
COUNTED(events, 1, cudaEventCreateWithFlags, (cudaEvent_t * a, unsigned b), (a, b))
COUNTED(events, -1, cudaEventDestroy, (cudaEvent_t a), (a))
COUNTED(modules, 1, cudaLibraryLoadData,
        (cudaLibrary_t * a, const void* b, cudaJitOption* c, void** d, unsigned e, cudaLibraryOption* f, void** g,
         unsigned h),
        (a, b, c, d, e, f, g, h))
COUNTED(modules, -1, cudaLibraryUnload, (cudaLibrary_t a), (a))
COUNTED(graphs, 1, cudaStreamBeginCapture, (cudaStream_t a, cudaStreamCaptureMode b), (a, b))
COUNTED(graphs, -1, cudaGraphDestroy, (cudaGraph_t a), (a))
COUNTED(executables, 1, cudaGraphInstantiateWithFlags, (cudaGraphExec_t * a, cudaGraph_t b, unsigned long long c),
        (a, b, c))
COUNTED(executables, -1, cudaGraphExecDestroy, (cudaGraphExec_t a), (a))
COUNTED(device_blocks, 1, cudaMalloc, (void** a, std::size_t b), (a, b))
COUNTED(device_blocks, -1, cudaFree, (void* a), (a))
COUNTED(pinned_blocks, 1, cudaMallocHost, (void** a, std::size_t b), (a, b))
COUNTED(pinned_blocks, -1, cudaFreeHost, (void* a), (a))
#undef COUNTED
#endif

namespace soak_tests {

using namespace testing;
using namespace ts::literals;

inline constexpr ts::Symbol<"batch"> batch;

/// A training step with a kernel of each library, a loop, a branch and random state.
class Trainer {
 public:
  Trainer(Device device, std::int64_t images, bool capture = true) : pixels_(images * 4 * 4 * 2) {
    for (std::size_t i = 0; i < pixels_.size(); ++i) pixels_[i] = std::sin(static_cast<float>(i));
    ts::Graph g;
    const Value x = input(g, "x", {images, 4, 4, 2});
    const Value mixer = parameter(g, "mixer", {32, 32});
    Value h = reshape(dropout(relu(conv2d(x, parameter(g, "filter", {2, 3, 3, 2}), {}, {})), 0.25), {images, 32});
    h = ts::scan(h, ts::Steps<2>{}, [&](Value carry) { return tanh(matmul(carry, mixer)); });
    const Value loss = mean(ts::cond(sum(h, {}) > 0, [&] { return h * h; }, [&] { return sin(h); }), {});
    loss_ = output(loss);
    minimize(loss, ts::Sgd{});
    program_.emplace(ts::compile(g, {.capture = capture, .deterministic = true, .device = device}));
  }

  void step() { (*program_)(ts::Binding{"x", DType::f32, std::as_bytes(std::span(pixels_))}); }

  /// Returns the last loss.
  float train(int steps) {
    for (int i = 0; i < steps; ++i) step();
    return read(*program_, loss_)[0];
  }

 private:
  Floats pixels_;
  std::string loss_;
  std::optional<ts::Program> program_;
};

Sizes handles() { return {alive.begin(), alive.end()}; }

/// Runs `action` for 0, 1, 2 and so on. Once it has settled, the next `rounds` must leave the process as they found it,
/// but for `most_heap` bytes. Returns what they did not.
std::string leaks(Device device, int settling, int rounds, std::int64_t most_heap,
                  const std::function<void(int)>& action) {
  for (int i = 0; i < settling; ++i) action(i);
  const Usage before = Usage::now(device);
  const Sizes handles_before = handles();
  for (int i = 0; i < rounds; ++i) action(settling + i);
  // A thread that has been joined may still be listed for a moment.
  for (int i = 0; i < 50 && Usage::now(device).threads > before.threads; ++i)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  const Usage growth = Usage::now(device) - before;
  if (is_full_run()) MESSAGE(rounds, " rounds added ", to_string(growth));

  std::string found;
  const auto note = [&](const char* what, std::int64_t added, std::int64_t most) {
    if (added > most) found += ts::detail::cat(added, " ", what, "; ");
  };
  for (std::size_t kind = 0; kind < kinds; ++kind)
    note(held_names.at(kind), std::abs(alive.at(kind) - handles_before[kind]), 0);
  note("files", growth.files, 0);
  note("threads", growth.threads, 0);
  // A sanitizer has a heap of its own, and ASan looks for leaks itself.
  if (is_sanitized) return found;
  note("bytes of heap", growth.heap_bytes, most_heap);
  note("resident bytes", growth.resident_bytes, 16_MiB);
  if (is_full_run()) note("bytes on the device", growth.device_bytes, 0);
  return found;
}

void check_steady(Device device, int settling, int rounds, const std::function<void(int)>& action) {
  CHECK(leaks(device, settling, rounds, device == Device::host ? 64_KiB : 1_MiB, action) == "");
}

TEST_ON_DEVICES("replays leak nothing") {
  for (const bool capture : {true, false}) {
    if (device == Device::host && !capture) continue;
    Trainer trainer(device, 3, capture);
    // A long run of launches with no wait makes the driver's queues grow to their limit.
    const int steps = is_full_run() ? 1000 : 20;
    check_steady(device, 3,
                 !is_full_run() ? 10
                 : capture      ? 100
                                : 10,
                 [&](int) { REQUIRE(std::isfinite(trainer.train(steps))); });
    if (device == Device::cuda) CHECK(alive[modules] > 0);
  }
}

TEST_ON_DEVICES("cycles of compile and destroy leak nothing") {
  // On a GPU, each new shape would cost a second of NVRTC.
  const int shapes = device == Device::host ? 50 : 2;
  check_steady(device, 4, is_full_run() ? 200 : 4,
               [&](int round) { CHECK(std::isfinite(Trainer(device, 2 + round % shapes, round % 4 < 2).train(2))); });
}

/// What calls at sizes that no cache has seen leak, if each is followed by `also`.
std::string leaks_at_new_sizes(Device device, int cached_plans, const std::function<void()>& also = [] {}) {
  const io_test::Scratch cache;
  const Setting folder("TSCHED_CACHE_DIR", cache.folder());
  ts::Graph g;
  const auto x = g.input<float, Shape<batch>>("x");
  const auto y = g.output(x + 1);
  ts::Program step = ts::compile(g, {.sizes = {batch = 1024}, .device = device, .cached_plans = cached_plans});
  const int rounds = is_full_run() ? 100 : 16;
  // NVRTC keeps some heap for each kernel that it builds.
  return leaks(device, 6, rounds, 16_KiB + (device == Device::cuda ? rounds * 8_KiB : 0), [&](int round) {
    const std::size_t count = 1024 - round;
    CHECK(step(x = Floats(count, 2)).keep(y).read() == Floats(count, 3));
    also();
  });
}

TEST_ON_DEVICES("calls at ever new sizes leak nothing") { CHECK(leaks_at_new_sizes(device, 4) == ""); }

TEST_ON_DEVICES("a plan or a thread that is kept for each new size counts as a leak") {
  std::vector<std::jthread> threads;
  std::latch ended(1);
  const std::string found = leaks_at_new_sizes(device, 1000, [&] { threads.emplace_back([&] { ended.wait(); }); });
  ended.count_down();
  threads.clear();
  check_says(found, {"threads"});
  if (!is_sanitized) check_says(found, {device == Device::host ? "heap" : "modules"});
}

TEST_ON_DEVICES("two threads compile and run their own programs at once") {
  const std::uint64_t rounds = is_full_run() ? 20 : 1;
  const auto work = [&](std::int64_t images) {
    std::pair<Floats, std::string> losses_and_faults;
    for (std::uint64_t round = 0; round < rounds; ++round) {
      losses_and_faults.first.push_back(Trainer(device, images).train(3));
      Sheet sheet({.seed = 4 * round + images});
      RandomProgram(sheet, 4 * round + images, true).write();
      ts::Program program = ts::compile(sheet.graph, {.device = device, .seed = 4 * round + images});
      losses_and_faults.second += sheet.compare(sheet.run(program, sheet), 1, 4);
    }
    return losses_and_faults;
  };
  std::array threads{std::async(std::launch::async, work, 1), std::async(std::launch::async, work, 2)};
  for (std::int64_t images = 1; auto& thread : threads) {
    const auto [losses, faults] = thread.get();
    CHECK(losses == Floats(rounds, Trainer(device, images++).train(3)));
    CHECK(faults == "");
  }
}

TEST_ON_GPU("a program's whole life fits inside another thread's capture") {
  const auto live = [] { return Trainer(Device::cuda, 5).train(2); };
  Floats losses;
  ts::Graph g;
  const auto x = g.input<float, Shape<2>>("x");
  const auto h = x + 1;
  ts::task("wait for the other thread", ts::reads(h),
           [&](ts::CudaStream, const float*) { losses.push_back(std::async(std::launch::async, live).get()); });
  const auto y = g.output(h * 2);
  ts::Program step = ts::compile(g, {.strict = true, .device = Device::cuda});
  CHECK(step(x = Floats{1, 2}).read(y) == Floats{4, 6});
  CHECK(losses == Floats{live()});
}

#if TSCHED_HAS_CUDA
TEST_CASE("a library's handle has one user at a time, and stays with its context") {
  static std::array<int, 3> handles{};
  static std::size_t made = 0;
  ts::detail::cuda::HandlePool<int*> pool;
  const auto take = [&](int device) { return pool.take({device, 0}, [] { return &handles.at(made++); }); };
  const auto first = take(0);
  CHECK(take(0).get() == &handles[1]);
  CHECK(take(1).get() == &handles[2]);
  CHECK(take(0).get() == &handles[1]);
}

TEST_CASE("with no disk to write to, the process keeps only its latest choices") {
  ts::detail::cuda::RecentChoices recent(250);
  for (const char* key : {"a", "b", "b", "c"}) recent.store(key, {key, 1, std::string(100, '.')});
  CHECK(!recent.find("a"));
  CHECK(recent.find("b").value().method == "b");
  CHECK(recent.find("c").value().method == "c");
}
#endif

}  // namespace soak_tests
