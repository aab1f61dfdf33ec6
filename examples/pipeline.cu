// Hand-written kernels and cuFFT as one CUDA graph, on the program's own memory and stream. Each channel of a signal
// is scaled, transformed and turned into a power spectrum, and the spectra are added up in the caller's buffer.

#include <cuda_runtime.h>
#include <cufft.h>
#include <device_launch_parameters.h>

#include <array>
#include <cmath>
#include <iostream>
#include <numbers>
#include <tsched/tsched.hpp>
#include <vector>

namespace ts = tsched;

constexpr int channels = 2;
constexpr int size = 4096;
constexpr int blocks = size / 256;

__global__ void to_complex(const float* samples, float gain, float2* out) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = {gain * samples[i], 0};
}

__global__ void add_power(const float2* spectrum, float* power) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  power[i] += spectrum[i].x * spectrum[i].x + spectrum[i].y * spectrum[i].y;
}

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

int main() try {
  if (!ts::has_gpu()) {
    std::cout << "This example needs a GPU.\n";
    return 77;
  }
  ts::Graph g;
  const auto signal = g.input<float, ts::Shape<channels, size>>("signal");
  const auto power = g.input<float, ts::Shape<size>>("power");
  std::array<cufftHandle, channels> plans{};
  for (int channel = 0; channel < channels; ++channel) {
    cufftHandle& plan = plans[channel];
    require(cufftPlan1d(&plan, size, CUFFT_C2C, 1) == CUFFT_SUCCESS, "cuFFT cannot plan");
    const auto spectrum = ts::empty<float, ts::Shape<size, 2>>(g);

    ts::task("to complex", ts::reads(signal), ts::writes(spectrum),
             [=](cudaStream_t stream, const float* in, float* out) {
               to_complex<<<blocks, 256, 0, stream>>>(in + channel * size, 2.0F / size, reinterpret_cast<float2*>(out));
             });
    ts::task("fft", ts::updates(spectrum), ts::Traits{.warm_up = true}, [=](cudaStream_t stream, float* data) {
      auto* values = reinterpret_cast<cufftComplex*>(data);
      require(cufftSetStream(plan, stream) == CUFFT_SUCCESS &&
                  cufftExecC2C(plan, values, values, CUFFT_FORWARD) == CUFFT_SUCCESS,
              "cuFFT failed");
    });
    ts::task("add power", ts::reads(spectrum), ts::updates(power),
             [](cudaStream_t stream, const float* in, float* total) {
               add_power<<<blocks, 256, 0, stream>>>(reinterpret_cast<const float2*>(in), total);
             });
  }
  const auto loudest = g.output(argmax(ts::slice<0, 0, size / 2>(power)));
  auto pipeline = ts::compile(g, {.strict = true});

  // A tone of amplitude 1 in bin 50 on one channel, and of amplitude 2 in bin 300 on the other.
  std::vector<float> samples(channels * size);
  for (int i = 0; i < size; ++i) {
    samples[i] = static_cast<float>(std::sin(2 * std::numbers::pi * 50 * i / size));
    samples[size + i] = static_cast<float>(2 * std::sin(2 * std::numbers::pi * 300 * i / size));
  }
  cudaStream_t stream = nullptr;
  float* total = nullptr;
  require(cudaStreamCreate(&stream) == cudaSuccess && cudaMalloc(&total, size * sizeof(float)) == cudaSuccess,
          "CUDA failed");
  cudaMemsetAsync(total, 0, size * sizeof(float), stream);
  for (int frame = 0; frame < 10; ++frame)
    pipeline(ts::on(stream), signal = samples, power = ts::borrowed(total, size));
  std::vector<float> result(size);
  cudaMemcpyAsync(result.data(), total, size * sizeof(float), cudaMemcpyDeviceToHost, stream);
  cudaStreamSynchronize(stream);

  std::cout << pipeline.report() << "bin 50 has " << result[50] << ", and bin 300 has " << result[300] << '\n';
  require(std::abs(result[50] - 10) < 0.01 && std::abs(result[300] - 40) < 0.01 && pipeline.read(loudest) == 300,
          "the spectrum is wrong");
  pipeline.reset();
  for (const cufftHandle plan : plans) cufftDestroy(plan);
  cudaFree(total);
  cudaStreamDestroy(stream);
} catch (const std::exception& error) {
  std::cerr << "pipeline: " << error.what() << '\n';
  return 1;
}
