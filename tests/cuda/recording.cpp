// What users' ops may put into a capture, and what a program leaves of its caller's thread.

#include <future>

#include "support/device_buffer.hpp"

#if TSCHED_HAS_CUDA

namespace recording_tests {

using namespace testing;
namespace cuda = ts::detail::cuda;
using Four = Shape<4>;

/// Records `work` apart, and adds it to the stream's capture as one node.
void add_as_child(cudaStream_t stream, cudaStream_t spare, const std::function<void(cudaStream_t)>& work) {
  cuda::Capture inner(spare);
  work(spare);
  const cuda::CudaGraph child = inner.end();
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  cuda::check(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph), "query a capture");
  const cuda::Recording outer(stream);
  const cuda::Recording::Nodes before = outer.tail();
  cudaGraphNode_t node = nullptr;
  cuda::check(cudaGraphAddChildGraphNode(&node, graph, before.data(), before.size(), child.get()), "add a child");
  outer.follow({node});
}

TEST_ON_GPU("an op that copies from a local array gives its values, and `strict` names it") {
  using Fill = std::function<void(cudaStream_t, float*)>;
  const auto run = [](const Fill& fill, bool strict = true, bool capturable = true) {
    ts::Graph g;
    const auto x = ts::zeros<float, Four>(g);
    ts::task("fill", ts::writes(x), ts::Traits{.capturable = capturable}, fill);
    const auto y = g.output(x + 1);
    ts::Program step = ts::compile(g, {.strict = strict, .device = Device::cuda});
    step();
    CHECK(step.report().fallbacks.size() == (strict ? 0 : 1));
    return step().read(y);
  };
  const std::string op = "fill at " + here(-7);
  const auto copy = [](cudaStream_t stream, float* to, const float* from) {
    cudaMemcpyAsync(to, from, 4 * sizeof(float), cudaMemcpyDefault, stream);
  };
  const Fill from_stack = [&](cudaStream_t stream, float* out) {
    const std::array<float, 4> local{1, 2, 3, 4};
    copy(stream, out, local.data());
    cudaMemsetAsync(out, 0, 2, stream);  // The copy is not the last node, and these bytes of a 1 are zeros.
  };
  const cuda::Stream spare = cuda::make_stream();
  CHECK_REFUSED(run(from_stack), op, "copies from host memory", "capturable = false");
  CHECK_REFUSED(run([&](cudaStream_t stream, float* out) { copy(stream, out, Floats(4).data()); }), op, "copies from");
  CHECK_REFUSED(run([&](cudaStream_t stream, float* out) { copy(stream, Floats(4).data(), out); }), op, "copies to");
  CHECK_REFUSED(run([&](cudaStream_t stream, float* out) {
                  add_as_child(stream, spare.get(), [&](cudaStream_t inner) { from_stack(inner, out); });
                }),
                op, "copies from");

  const Floats right{2, 3, 4, 5};
  CHECK(run(from_stack, false) == right);
  CHECK(run(from_stack, false, false) == right);
  static constexpr std::array<float, 4> table{1, 2, 3, 4};
  CHECK(run([&](cudaStream_t stream, float* out) { copy(stream, out, table.data()); }) == right);
  const cuda::Pinned memory = cuda::pinned_memory(sizeof table);
  auto* pinned = reinterpret_cast<float*>(memory.get());
  std::ranges::copy(table, pinned);
  CHECK(run([&](cudaStream_t stream, float* out) { copy(stream, out, pinned); }) == right);
}

TEST_ON_GPU("kernels in child graphs keep their order, in an op's child and with the program as a child") {
  // It reads late, so that a successor that did not wait would find the old value.
  const std::string source = R"(extern "C" __global__ void append(float* to, const float* from, float digit) {
    for (const long long start = clock64(); clock64() - start < 200000;) {}
    to[threadIdx.x] = 10 * ((volatile const float*)from)[threadIdx.x] + digit;
  })";
  const cudaDeviceProp card = cuda::CudaQueue().properties();
  const cuda::Module module(cuda::compile_source(source, 10 * card.major + card.minor));
  const void* function = module.kernel("append");
  const auto append = [&](cudaStream_t stream, float* to, const float* from, float digit) {
    std::array<void*, 3> parameters{static_cast<void*>(&to), static_cast<void*>(&from), &digit};
    cuda::check(cudaLaunchKernel(function, dim3(1), dim3(4), parameters.data(), 0, stream), "launch");
  };
  const cuda::Stream spare = cuda::make_stream();

  ts::Graph g;
  const auto x = g.input<float, Four>("x");
  const auto appended = [&](const ts::Tensor<float, Four>& in, float digit) {
    const auto out = ts::full<float, Four>(g, digit);
    ts::task("child", ts::reads(in), ts::writes(out), ts::Traits{.microseconds = 200, .share = 0.1},
             [&, digit](cudaStream_t stream, const float* from, float* to) {
               add_as_child(stream, spare.get(), [&](cudaStream_t inner) {
                 append(inner, to, from, digit);
                 append(inner, to, to, digit + 1);
               });
             });
    return out;
  };
  const auto trunk = appended(x + 1, 1);
  const auto y = g.output(appended(trunk, 3) + appended(appended(trunk, 5) - 56, 7));
  const auto wanted = [](float first) {
    const float shared = 100 * (first + 1) + 12;
    return Floats(4, (100 * shared + 34) + (10000 * shared + 78));
  };
  ts::Program step = ts::compile(g, {.strict = true, .device = Device::cuda});
  CHECK(step.report().streams > 1);
  for (const float first : {0.0F, 1.0F, 2.0F}) CHECK(step(x = Floats(4, first)).read(y) == wanted(first));

  const DeviceBuffer given(Device::cuda, Floats(4));
  const DeviceBuffer in(Device::cuda, Floats(4));
  const DeviceBuffer out(Device::cuda, Floats(4));
  const DeviceBuffer last(Device::cuda, Floats(4));
  const cuda::Stream stream = cuda::make_stream();
  const cuda::Stream recorder = cuda::make_stream();
  cuda::Capture capture(stream.get());
  append(stream.get(), in.data(), given.data(), 1);
  add_as_child(stream.get(), recorder.get(),
               [&](cudaStream_t inner) { step(ts::on(inner), x = in.borrowed(), y = out.borrowed()); });
  copy_on(stream.get(), last.data(), out.data(), 4 * sizeof(float));
  const cuda::CudaGraph whole = capture.end();
  cudaGraphExec_t replay = nullptr;
  cuda::check(cudaGraphInstantiateWithFlags(&replay, whole.get(), 0), "instantiate");
  const cuda::GraphExec owner(replay);
  for (const float first : {0.0F, 0.5F}) {
    given.set(Floats(4, first));
    cuda::check(cudaGraphLaunch(replay, stream.get()), "launch");
    cuda::check(cudaStreamSynchronize(stream.get()), "wait");
    CHECK(last.get() == wanted(10 * first + 1));
  }
}

TEST_ON_GPU("a thread that has no context can use and destroy a program, and is given none") {
  ts::Graph g;
  static constexpr ts::Symbol<"n"> n;
  const auto x = g.input<float, Shape<n>>("x");
  const auto y = g.output(x + 1);
  std::optional<ts::Program> step = ts::compile(g, {.sizes = {n = 2}, .device = Device::cuda});
  const DeviceBuffer in(Device::cuda, {5, 6});
  const auto current = cuda::driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  const auto use = [&] {
    const auto has_context = [&] {
      CUcontext context = nullptr;
      return current(&context) != CUDA_SUCCESS || context != nullptr;
    };
    CHECK((*step)(x = Floats{1, 2}).keep(y).read() == Floats{2, 3});
    CHECK(!has_context());
    CHECK((*step)(ts::on(nullptr), x = in.borrowed()).read(y) == Floats{6, 7});
    CHECK(!has_context());
    CHECK((*step)(x = Floats{1, 2, 3}).read(y) == Floats{2, 3, 4});
    CHECK(step->report().plans == 2);
    CHECK(!has_context());
    step.reset();
    CHECK(!has_context());
  };
  std::async(std::launch::async, use).get();
}

}  // namespace recording_tests

#endif
