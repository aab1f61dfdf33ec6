// tsched-replay: graphs of small kernels, replayed by tsched and by whichever peers were found at build time.

#include <cuda_runtime.h>
#include <device_launch_parameters.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <random>
#include <tsched/tsched.hpp>
#include <vector>

#include "replay_shapes.hpp"

#ifdef WITH_TASKFLOW
#include <taskflow/cuda/cudaflow.hpp>
#endif
#ifdef WITH_CUDASTF
#include <cuda/experimental/stf.cuh>
#endif

namespace ts = tsched;
using tsched::bench::TaskShape;

constexpr int elements = 1 << 14;
constexpr int blocks = elements / 256;
using Vector = ts::Shape<elements>;

struct Sources {
  const float* data[tsched::bench::most_inputs];
  int count;
};

/// One more than the mean of its inputs.
__global__ void blend(Sources sources, float* out) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  float total = 0;
  for (int k = 0; k < sources.count; ++k) total += sources.data[k][i];
  out[i] = 1 + (sources.count > 0 ? total / static_cast<float>(sources.count) : 0);
}

struct Blend {
  static constexpr std::string_view name = "blend";
  /// Tells apart tasks with the same inputs.
  std::size_t number = 0;

  static ts::TensorType result(const std::vector<ts::TensorType>& /*inputs*/) {
    return ts::Tensor<float, Vector>::type();
  }

  static void launch(const ts::CudaLaunch& at) {
    Sources sources{{}, static_cast<int>(at.types().inputs.size())};
    for (int k = 0; k < sources.count; ++k) sources.data[k] = at.input<float>(k).data();
    blend<<<blocks, 256, 0, at.stream()>>>(sources, at.result<float>().data());
  }
};

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// One buffer for each task, as the peers have.
class Buffers {
 public:
  explicit Buffers(std::size_t count) : count_(count) { check(cudaMalloc(&memory_, count * elements * sizeof(float))); }
  Buffers(const Buffers&) = delete;
  Buffers& operator=(const Buffers&) = delete;
  ~Buffers() { cudaFree(memory_); }

  [[nodiscard]] float* operator[](std::size_t task) const { return memory_ + task * elements; }

  [[nodiscard]] Sources sources(const std::vector<std::size_t>& inputs) const {
    Sources result{{}, 0};
    for (const std::size_t input : inputs) result.data[result.count++] = (*this)[input];
    return result;
  }

  /// Checks the last task's result, and clears it.
  void expect(float wanted) const {
    float given = 0;
    check(cudaDeviceSynchronize());
    check(cudaMemcpy(&given, (*this)[count_ - 1], sizeof given, cudaMemcpyDeviceToHost));
    check(cudaMemset(memory_, 0, count_ * elements * sizeof(float)));
    check(cudaDeviceSynchronize());
    if (!(std::abs(given - wanted) < 1e-4F * wanted)) throw std::runtime_error("a replay gave a wrong result");
  }

 private:
  std::size_t count_;
  float* memory_ = nullptr;
};

using Replay = std::function<void()>;

/// Median microseconds a call, with the contenders taking turns. Without `waits`, only the host's time counts.
std::vector<double> race(const std::vector<Replay>& contenders, int calls, bool waits) {
  constexpr int rounds = 21;
  std::vector<std::vector<double>> times(contenders.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t who = 0; who < contenders.size(); ++who) {
      check(cudaDeviceSynchronize());
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < calls; ++i) contenders[who]();
      if (waits) check(cudaDeviceSynchronize());
      times[who].push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() /
                           calls);
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& own : times) {
    std::sort(own.begin(), own.end());
    medians.push_back(own[rounds / 2]);
  }
  return medians;
}

std::vector<std::pair<const char*, Replay>> peers_for([[maybe_unused]] const TaskShape& shape,
                                                      [[maybe_unused]] const Buffers& buffers,
                                                      [[maybe_unused]] cudaStream_t stream) {
  std::vector<std::pair<const char*, Replay>> peers;
#ifdef WITH_TASKFLOW
  tf::cudaGraph flow;
  std::vector<tf::cudaTask> tasks;
  for (const std::vector<std::size_t>& inputs : shape.inputs) {
    tf::cudaTask task = flow.kernel(blocks, 256, 0, blend, buffers.sources(inputs), buffers[tasks.size()]);
    for (const std::size_t input : inputs) task.succeed(tasks[input]);
    tasks.push_back(task);
  }
  peers.emplace_back("Taskflow", [=, ready = std::make_shared<tf::cudaGraphExec>(flow)] {
    check(cudaGraphLaunch(ready->get(), stream));
  });
#endif
#ifdef WITH_CUDASTF
  namespace stf = cuda::experimental::stf;
  const auto context = std::make_shared<stf::graph_ctx>();
  std::vector<decltype(context->token())> tokens;
  for (const std::vector<std::size_t>& inputs : shape.inputs) {
    float* out = buffers[tokens.size()];
    tokens.push_back(context->token());
    auto task = context->task();
    for (const std::size_t input : inputs) task.add_deps(tokens[input].read());
    task.add_deps(tokens.back().write());
    task->*[&](cudaStream_t own) { blend<<<blocks, 256, 0, own>>>(buffers.sources(inputs), out); };
  }
  peers.emplace_back("CUDASTF",
                     [=, ready = context->instantiate(), alive = context] { check(cudaGraphLaunch(*ready, stream)); });
#endif
  return peers;
}

void compare(const TaskShape& shape, cudaStream_t stream) {
  ts::Graph g;
  ts::Values results;
  for (const std::vector<std::size_t>& inputs : shape.inputs) {
    ts::Values operands;
    for (const std::size_t input : inputs) operands.push_back(results[input]);
    results.push_back(ts::apply(g, Blend{results.size()}, operands)[0]);
  }
  const auto last = g.output(ts::Tensor<float, Vector>(results.back()));
  ts::Program program = ts::compile(g, {.streams = shape.width, .strict = true});

  const Buffers buffers(shape.inputs.size());
  const auto out = ts::borrowed(buffers[shape.inputs.size() - 1], elements);
  const auto peers = peers_for(shape, buffers, stream);
  std::vector<Replay> contenders{[&] { program(ts::on(stream), last = out); }};
  for (const auto& [name, replay] : peers) contenders.push_back(replay);
  for (const Replay& replay : contenders) {
    replay();
    buffers.expect(shape.last_value());
  }

  const std::vector<double> times = race(contenders, 20, true);
  const double memory = static_cast<double>(program.report().peak_bytes()) /
                        static_cast<double>(shape.inputs.size() * elements * sizeof(float));
  std::printf("%-18s %4zu tasks %3d streams  memory %.2f  tsched %7.1f us", shape.name.c_str(), shape.inputs.size(),
              program.report().streams, memory, times[0]);
  for (std::size_t i = 0; i < peers.size(); ++i) std::printf("  %s %7.1f us", peers[i].first, times[i + 1]);
  if (!peers.empty()) std::printf("  ratio %.3f", times[0] / *std::min_element(times.begin() + 1, times.end()));
  std::printf("\n");
}

/// A call that binds an input and an output, beside a bare launch of the same one-kernel graph.
void time_a_call(cudaStream_t stream) {
  ts::Graph g;
  const auto x = g.input<float, Vector>("x");
  const auto y = g.output(ts::apply(Blend{}, x));
  ts::Program program = ts::compile(g, {.strict = true});
  const Buffers buffers(2);
  const auto in = ts::borrowed(buffers[0], elements);
  const auto out = ts::borrowed(buffers[1], elements);

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t bare = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  blend<<<blocks, 256, 0, stream>>>(buffers.sources({0}), buffers[1]);
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiateWithFlags(&bare, graph, 0));
  const std::vector<double> times = race({[&] { cudaGraphLaunch(bare, stream); }, [&] { program(x = in, y = out); },
                                          [&] { program(ts::on(stream), x = in, y = out); }},
                                         100, false);
  std::printf("host time: a bare launch %.2f us; a call adds %.2f us, or %.2f us on the caller's stream\n", times[0],
              times[1] - times[0], times[2] - times[0]);
  cudaGraphExecDestroy(bare);
  cudaGraphDestroy(graph);
}

int main() try {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  for (const TaskShape& shape : tsched::bench::replay_shapes()) compare(shape, stream);
  time_a_call(stream);
} catch (const std::exception& error) {
  std::fprintf(stderr, "tsched-replay: %s\n", error.what());
  return 1;
}
