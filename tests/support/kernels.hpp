#pragma once

// A graph's kernels, and checks on the code that is generated for them.

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "support/compile_on.hpp"
#include "support/testing.hpp"

namespace testing::kernels {

using ts::detail::Kernel;

struct Recorder : ts::detail::host::HostBackend {
  std::vector<Kernel>* seen;

  explicit Recorder(std::vector<Kernel>* kernels) : seen(kernels) {}

  [[nodiscard]] std::vector<ts::detail::KernelChoice> choose(const std::vector<Kernel>& kernels) override {
    *seen = kernels;
    return HostBackend::choose(kernels);
  }
};

inline std::vector<Kernel> kernels_of(const ts::Graph& graph) {
  std::vector<Kernel> kernels;
  static_cast<void>(compile_on(Recorder(&kernels), graph));
  return kernels;
}

/// A kernel's arguments: random where it reads, and all ones where it writes. Masks are held as bytes.
inline std::vector<ts::Array> arguments_for(const Kernel& kernel) {
  std::vector<ts::Array> arrays(kernel.argument_bytes.size());
  for (const ts::detail::Region& region : kernel.regions) {
    for (const ts::detail::Region::Slot& slot : region.slots) {
      const DType dtype = slot.dtype == DType::bit ? DType::u8 : slot.dtype;
      Floats values(kernel.argument_bytes[slot.argument] / ts::detail::bytes_of(dtype));
      for (std::size_t i = 0; i < values.size(); ++i) {
        const float x = ts::detail::unit_interval(ts::detail::mix(slot.argument, i));
        values[i] = ts::detail::is_real(dtype) ? 2 * x - 0.75F : std::floor(x * (slot.dtype == DType::bit ? 256 : 9));
      }
      arrays[slot.argument] = ts::Array(values, {std::ssize(values)}).cast(dtype);
      if (slot.written) std::ranges::fill(arrays[slot.argument].bytes(), std::byte{0xff});
    }
  }
  return arrays;
}

/// The order of a sum may tip an element of a mask, so a large tensor may have a few strays.
inline bool agree(const ts::Array& got, const ts::Array& want, double f32_tolerance = 2e-4) {
  if (got == want) return true;
  const std::vector<double> a = got.values<double>();
  const std::vector<double> b = want.values<double>();
  const DType dtype = want.dtype();
  const double tolerance = dtype == DType::f64    ? 1e-11
                           : dtype == DType::f32  ? f32_tolerance
                           : dtype == DType::fp16 ? 2e-3
                           : dtype == DType::bf16 ? 1e-2
                                                  : 0;
  double squares = 0;
  for (const double x : b) squares += std::isfinite(x) ? x * x : 0;
  const double typical = std::sqrt(squares / static_cast<double>(b.size()));
  std::size_t strays = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const bool close = a[i] == b[i] || std::abs(a[i] - b[i]) <= tolerance * (std::abs(b[i]) + typical);
    strays += close || (std::isnan(a[i]) && std::isnan(b[i])) ? 0 : 1;
  }
  return strays <= (tolerance == 0 ? a.size() / 10000 : 0);
}

#if TSCHED_HAS_CUDA

namespace cuda = ts::detail::cuda;

inline void check_compiles(const std::string& source, int architecture, const std::string& what) {
  const cuda::Cubin cubin = cuda::compile_source(source, architecture);
  CHECK_MESSAGE(!cubin.code.empty(), what, " for sm_", architecture, ": ", cubin.error);
}

/// Runs every tiling of each kernel on the GPU, and compares its results with the host's.
inline void check_every_tiling(const std::vector<Kernel>& kernels, double f32_tolerance = 2e-4) {
  cuda::CudaQueue queue;
  const cuda::Stream stream = cuda::make_stream();
  const cuda::Target target{queue.properties().major * 10 + queue.properties().minor,
                            queue.properties().multiProcessorCount};
  for (const Kernel& kernel : kernels) {
    const std::vector<cuda::Generated> ways = cuda::generate(kernel, target, ts::Effort::high, SIZE_MAX);
    std::vector<std::string> sources;
    for (const cuda::Generated& way : ways) sources.push_back(way.source);
    const cuda::CompilerPool compiler(sources, target.architecture);

    const std::vector<ts::Array> before = arguments_for(kernel);
    std::vector<ts::Array> expected = before;
    ts::detail::Arguments on_host;
    for (ts::Array& array : expected) on_host.buffers.push_back(array.bytes().data());
    for (const ts::detail::Region& region : kernel.regions) ts::detail::host::Interpreter(region).run(on_host);

    for (std::size_t way = 0; way < ways.size(); ++way) {
      const cuda::Candidate candidate = cuda::load_generated(ways[way], compiler.wait_for(way));
      std::vector<ts::detail::Memory> memory{queue.allocate(candidate.workspace + 1)};
      ts::detail::Arguments on_device{.workspace = memory[0].get()};
      for (const ts::Array& array : before) {
        on_device.buffers.push_back(memory.emplace_back(queue.allocate(std::ssize(array.bytes()))).get());
        queue.upload(on_device.buffers.back(), array.bytes());
      }
      queue.wait();
      candidate.launch(on_device, {stream.get()});
      cuda::check(cudaStreamSynchronize(stream.get()), kernel.describe() + ", " + candidate.method);
      for (std::size_t i = 0; i < before.size(); ++i) {
        ts::Array got = before[i];
        queue.download(got.bytes(), on_device.buffers[i]);
        CHECK_MESSAGE(agree(got, expected[i], f32_tolerance), kernel.describe(), ", ", candidate.method, ": argument ",
                      i);
      }
    }
  }
}

#endif

}  // namespace testing::kernels
