#pragma once

// Single results of a convolution or a product, from their definitions. The inputs that candidates are tried on are a
// function of their index, so the host needs no copy of them.

#include <array>
#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>

#include "tsched/backend/conv_problem.hpp"
#include "tsched/core/hash.hpp"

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

/// The pixel of a volume `to` that one tap links with a pixel of `from`, or -1 if there is none.
/// `step` gives its coordinate along one axis, from the Slide, the first pixel's coordinate and the tap's.
template <std::invocable<const Slide&, std::int64_t, std::int64_t> Step>
[[nodiscard]] std::int64_t linked_pixel(const Convolution& conv, const Sizes& from, const Sizes& to, std::int64_t pixel,
                                        std::int64_t tap, Step step) {
  const std::array<Slide, 3> slides = conv.slides();
  std::int64_t linked = 0;
  std::int64_t stride = 1;
  for (std::size_t axis = 3; axis > 0; --axis) {
    const Slide& slide = slides[axis - 1];
    const std::int64_t at = step(slide, pixel % from[axis], tap % slide.size);
    if (at < 0 || at >= to[axis]) return -1;
    linked += at * stride;
    stride *= to[axis];
    pixel /= from[axis];
    tap /= slide.size;
  }
  return linked + pixel * stride;
}

[[nodiscard]] inline double defined_convolution(const ConvProblem& problem, const Kernel& kernel, std::int64_t index) {
  const KernelOperand& image = kernel.operands[problem.image];
  const KernelOperand& filter = kernel.operands[problem.filter];
  const KernelOperand& output = kernel.operands[problem.output];
  const Sizes in = ConvProblem::volume(image);
  const Sizes out = ConvProblem::volume(output);
  const int taps = problem.conv.taps();
  const std::int64_t inputs = in[4] / problem.conv.groups;
  const std::int64_t outputs = out[4] / problem.conv.groups;

  // The image's pixel under a tap of an output pixel's window, and the output pixel that has a tap over the image's.
  const auto under = [&](std::int64_t pixel, std::int64_t tap) {
    return linked_pixel(problem.conv, out, in, pixel, tap, std::mem_fn(&Slide::at));
  };
  const auto over = [&](std::int64_t pixel, std::int64_t tap) {
    return linked_pixel(problem.conv, in, out, pixel, tap, [](const Slide& slide, std::int64_t at, std::int64_t own) {
      const std::int64_t moved = at - slide.at(0, own);
      return moved % slide.stride == 0 ? moved / slide.stride : -1;
    });
  };
  const auto x_at = [&](std::int64_t pixel, std::int64_t k, std::int64_t c) {
    return pixel < 0 ? 0 : probe_value(image, pixel * in[4] + k / outputs * inputs + c);
  };
  const auto y_at = [&](std::int64_t pixel, std::int64_t k) {
    return pixel < 0 ? 0 : probe_value(output, pixel * out[4] + k);
  };
  const auto w_at = [&](std::int64_t k, std::int64_t tap, std::int64_t c) {
    return probe_value(filter, (k * taps + tap) * inputs + c);
  };

  double sum = 0;
  if (problem.unknown == ConvProblem::Unknown::output) {
    const std::int64_t k = index % out[4];
    for (int tap = 0; tap < taps; ++tap) {
      for (std::int64_t c = 0, pixel = under(index / out[4], tap); c < inputs; ++c)
        sum += x_at(pixel, k, c) * w_at(k, tap, c);
    }
  } else if (problem.unknown == ConvProblem::Unknown::filter) {
    const std::int64_t k = index / inputs / taps;
    for (std::int64_t pixel = 0, pixels = product(out) / out[4]; pixel < pixels; ++pixel)
      sum += x_at(under(pixel, index / inputs % taps), k, index % inputs) * y_at(pixel, k);
  } else {
    const std::int64_t first_k = index % in[4] / inputs * outputs;
    for (int tap = 0; tap < taps; ++tap) {
      for (std::int64_t k = first_k, pixel = over(index / in[4], tap); k < first_k + outputs; ++k)
        sum += w_at(k, tap, index % inputs) * y_at(pixel, k);
    }
  }
  return sum;
}

[[nodiscard]] inline double defined_result(const Kernel& kernel, std::int64_t index) {
  const std::optional<ConvProblem> problem = ConvProblem::of(*kernel.op);
  return problem ? defined_convolution(*problem, kernel, index) : defined_product(kernel, index);
}

}  // namespace tsched::detail::cuda
