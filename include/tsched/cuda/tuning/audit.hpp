#pragma once

// Checks a convolution's result against its definition on the device, where millions of elements are cheap.

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "tsched/backend/conv_problem.hpp"
#include "tsched/cuda/codegen/nvrtc.hpp"

namespace tsched::detail::cuda {

/// It follows the probes. A block adds up one element at a time.
inline constexpr std::string_view audit_source = R"cuda(
struct Slide { int size, stride, padding, dilation; };
struct Audit {
  const char *image, *filter, *output, *result;
  i64 in[5], out[5], elements, samples, terms;
  Slide slides[3];
  int groups, unknown, type;
  float typical;
  u64* first_wrong;
};
enum { OUTPUT, IMAGE, FILTER };

// The image's pixel under a tap of an output pixel's window, or `back` the output pixel with that tap over the image's.
FN i64 linked_pixel(const Audit& a, i64 pixel, int tap, bool back) {
  i64 linked = 0, stride = 1;
  for (int axis = 3; axis > 0; --axis) {
    const Slide s = a.slides[axis - 1];
    const i64 from = back ? a.in[axis] : a.out[axis], to = back ? a.out[axis] : a.in[axis];
    const i64 shift = (i64)(tap % s.size) * s.dilation - s.padding;
    i64 at = pixel % from;
    if (back && (at - shift) % s.stride != 0) return -1;
    at = back ? (at - shift) / s.stride : at * s.stride + shift;
    if (at < 0 || at >= to) return -1;
    linked += at * stride, stride *= to, pixel /= from, tap /= s.size;
  }
  return linked + pixel * stride;
}

FN float term(const Audit& a, i64 index, i64 t) {
  const i64 inputs = a.in[4] / a.groups, outputs = a.out[4] / a.groups;
  const int taps = a.slides[0].size * a.slides[1].size * a.slides[2].size;
  i64 pixel, k, c, tap;
  if (a.unknown == OUTPUT) pixel = index / a.out[4], k = index % a.out[4], c = t % inputs, tap = t / inputs;
  else if (a.unknown == FILTER) pixel = t, k = index / inputs / taps, c = index % inputs, tap = index / inputs % taps;
  else pixel = index / a.in[4], k = index % a.in[4] / inputs * outputs + t % outputs, c = index % inputs, tap = t / outputs;
  const i64 linked = linked_pixel(a, pixel, tap, a.unknown == IMAGE);
  if (linked < 0) return 0;
  const float x = a.unknown == IMAGE ? 1 : element(a.image, a.type, linked * a.in[4] + k / outputs * inputs + c);
  const float w = a.unknown == FILTER ? 1 : element(a.filter, a.type, (k * taps + tap) * inputs + c);
  const float y = a.unknown == OUTPUT ? 1 : element(a.output, a.type, (a.unknown == IMAGE ? linked : pixel) * a.out[4] + k);
  return x * w * y;
}

extern "C" __global__ void __launch_bounds__(512) audit(const __grid_constant__ Audit a) {
  __shared__ float sums[16];
  for (i64 sample = blockIdx.x; sample < a.samples; sample += gridDim.x) {
    const i64 index = a.samples == a.elements ? sample : mix(2, sample) % a.elements;
    float sum = 0;
    for (i64 t = threadIdx.x; t < a.terms; t += blockDim.x) sum += term(a, index, t);
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
      for (int warp = 1; warp < blockDim.x / 32; ++warp) sum += sums[warp];
      if (!(fabsf(element(a.result, a.type, index) - sum) <= 0.05f * (a.typical + fabsf(sum))))
        atomicMin(a.first_wrong, (u64)index);
    }
    __syncthreads();
  }
}
)cuda";

/// As the kernel declares it.
struct Audit {
  const std::byte* image = nullptr;
  const std::byte* filter = nullptr;
  const std::byte* output = nullptr;
  const std::byte* result = nullptr;
  std::array<std::int64_t, 5> in{};
  std::array<std::int64_t, 5> out{};
  std::int64_t elements = 0;
  std::int64_t samples = 0;
  std::int64_t terms = 0;
  std::array<Slide, 3> slides{};
  int groups = 1;
  int unknown = 0;
  int type = 0;
  /// The size of an element, for the tolerance.
  float typical = 0;
  /// It is lowered to the index of a wrong element.
  std::byte* first_wrong = nullptr;

  /// Of every element if `budget` products suffice, and otherwise of random ones.
  Audit(const ConvProblem& problem, const Kernel& kernel, const Arguments& arguments, std::int64_t budget)
      : slides(problem.conv.slides()),
        groups(problem.conv.groups),
        unknown(static_cast<int>(problem.unknown)),
        type(static_cast<int>(kernel.operands[0].dtype)) {
    const auto at = [&](std::size_t operand) { return arguments.buffers[kernel.operands[operand].argument]; };
    image = at(problem.image);
    filter = at(problem.filter);
    output = at(problem.output);
    result = at(2);
    std::ranges::copy(ConvProblem::volume(kernel.operands[problem.image]), in.begin());
    std::ranges::copy(ConvProblem::volume(kernel.operands[problem.output]), out.begin());
    elements = product(kernel.operands[2].layout.sizes);
    terms = problem.unknown == ConvProblem::Unknown::filter
                ? out[0] * out[1] * out[2] * out[3]
                : (problem.unknown == ConvProblem::Unknown::output ? in[4] : out[4]) / groups * problem.conv.taps();
    samples = std::min(elements, ceil_div(budget, round_up(terms, 32)));
  }

  void launch(const Module& probes, cudaStream_t stream) {
    void* parameter = this;
    const dim3 blocks(static_cast<unsigned>(std::min<std::int64_t>(samples, 1 << 16)));
    check(cudaLaunchKernel(probes.kernel("audit"), blocks, dim3(terms > 4096 ? 512 : 32), &parameter, 0, stream),
          "launch a kernel");
  }
};

}  // namespace tsched::detail::cuda
