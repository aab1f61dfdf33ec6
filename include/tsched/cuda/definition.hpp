#pragma once

// Single results of a convolution or a product, from their definitions. The inputs that candidates are tried on are a
// function of their index, so the host needs no copy of them.

#include <cstdint>
#include <optional>

#include "tsched/core/hash.hpp"
#include "tsched/passes/conv_problem.hpp"

namespace tsched::detail::cuda {

[[nodiscard]] constexpr std::uint64_t probe_key(std::size_t argument) { return mix(0, argument); }

/// What the `fill` kernel writes.
[[nodiscard]] inline double probe_value(const KernelOperand& operand, std::int64_t offset) {
  const float real = 2 * unit_interval(mix(probe_key(operand.argument), operand.layout.offset + offset)) - 1;
  return operand.dtype == DType::bf16 ? float{bf16(real)} : operand.dtype == DType::fp16 ? float{fp16(real)} : real;
}

[[nodiscard]] inline double defined_product(const Kernel& kernel, std::int64_t index) {
  const Layout& a = kernel.operands[0].layout;
  const Layout& b = kernel.operands[1].layout;
  const std::size_t row = a.sizes.size() - 2;
  const std::int64_t j = index % b.sizes.back();
  const std::int64_t i = index / b.sizes.back() % a.sizes[row];
  const std::int64_t batch = index / b.sizes.back() / a.sizes[row];
  double sum = 0;
  for (std::int64_t k = 0; k < a.sizes.back(); ++k) {
    sum += probe_value(kernel.operands[0], batch * a.strides[0] + i * a.strides[row] + k * a.strides[row + 1]) *
           probe_value(kernel.operands[1], batch * b.strides[0] + k * b.strides[row] + j * b.strides[row + 1]);
  }
  return sum;
}

[[nodiscard]] inline double defined_convolution(const ConvProblem& problem, const Kernel& kernel, std::int64_t index) {
  const KernelOperand& image = kernel.operands[problem.image];
  const KernelOperand& filter = kernel.operands[problem.filter];
  const KernelOperand& output = kernel.operands[problem.output];
  const Sizes& in = image.layout.sizes;
  const Sizes& out = output.layout.sizes;
  const Window& window = problem.conv.window;
  const std::int64_t inputs = in[3] / problem.conv.groups;
  const std::int64_t outputs = out[3] / problem.conv.groups;

  // The image's pixel under a tap of an output pixel's window, or -1 in the padding.
  const auto under = [&](std::int64_t pixel, std::int64_t tap) -> std::int64_t {
    const std::int64_t y = pixel / out[2] % out[1] * window.stride.height +
                           tap / window.size.width * window.dilation.height - window.padding.height;
    const std::int64_t x =
        pixel % out[2] * window.stride.width + tap % window.size.width * window.dilation.width - window.padding.width;
    return y < 0 || y >= in[1] || x < 0 || x >= in[2] ? -1 : (pixel / (out[1] * out[2]) * in[1] + y) * in[2] + x;
  };
  const auto x_at = [&](std::int64_t pixel, std::int64_t k, std::int64_t c) {
    return pixel < 0 ? 0 : probe_value(image, pixel * in[3] + k / outputs * inputs + c);
  };
  const auto w_at = [&](std::int64_t k, std::int64_t tap, std::int64_t c) {
    return probe_value(filter, (k * window.taps() + tap) * inputs + c);
  };

  double sum = 0;
  if (problem.unknown == ConvProblem::Unknown::output) {
    const std::int64_t k = index % out[3];
    for (int tap = 0; tap < window.taps(); ++tap) {
      for (std::int64_t c = 0, pixel = under(index / out[3], tap); c < inputs; ++c)
        sum += x_at(pixel, k, c) * w_at(k, tap, c);
    }
  } else if (problem.unknown == ConvProblem::Unknown::filter) {
    const std::int64_t k = index / inputs / window.taps();
    for (std::int64_t pixel = 0; pixel < out[0] * out[1] * out[2]; ++pixel) {
      sum += x_at(under(pixel, index / inputs % window.taps()), k, index % inputs) *
             probe_value(output, pixel * out[3] + k);
    }
  } else {
    const std::int64_t first_pixel = index / (in[1] * in[2] * in[3]) * out[1] * out[2];
    const std::int64_t first_k = index % in[3] / inputs * outputs;
    for (std::int64_t pixel = first_pixel; pixel < first_pixel + out[1] * out[2]; ++pixel) {
      for (int tap = 0; tap < window.taps(); ++tap) {
        if (under(pixel, tap) != index / in[3]) continue;
        for (std::int64_t k = first_k; k < first_k + outputs; ++k)
          sum += w_at(k, tap, index % inputs) * probe_value(output, pixel * out[3] + k);
      }
    }
  }
  return sum;
}

[[nodiscard]] inline double defined_result(const Kernel& kernel, std::int64_t index) {
  const std::optional<ConvProblem> problem = ConvProblem::of(*kernel.op);
  return problem ? defined_convolution(*problem, kernel, index) : defined_product(kernel, index);
}

}  // namespace tsched::detail::cuda
