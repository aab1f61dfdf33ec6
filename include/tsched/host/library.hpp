#pragma once

// Convolutions and matrix products on the host. They stage 16-bit types as f32 in the workspace.

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <functional>
#include <vector>

#include "tsched/backend/backend.hpp"
#include "tsched/backend/conv_problem.hpp"
#include "tsched/host/gemm.hpp"
#include "tsched/ops/matmul.hpp"

namespace tsched::detail::host {

/// Works on the operands, the result last, with the scratch floats that it asked for.
struct F32Routine {
  std::int64_t scratch = 0;
  std::function<void(const std::vector<float*>& operands, float* scratch)> run;
};

/// A batch of products, on the first elements of the operands.
template <std::floating_point T>
void multiply_matrices(const std::vector<KernelOperand>& operands, const T* left, const T* right, T* result) {
  const MatrixLayout a = *MatrixLayout::of(operands[0].layout);
  const MatrixLayout b = *MatrixLayout::of(operands[1].layout);
  const Sizes& sizes = operands[2].layout.sizes;
  const std::int64_t m = sizes[sizes.size() - 2];
  const std::int64_t n = sizes.back();
  for (std::int64_t i = 0; i < product(sizes) / (m * n); ++i) {
    gemm<T>(m, n, operands[0].layout.sizes.back(), {left + i * a.batch_stride, a.leading, a.transposed},
            {right + i * b.batch_stride, b.leading, b.transposed}, result + i * m * n, n, false);
  }
}

inline void multiply_f64(const std::vector<KernelOperand>& operands, const Arguments& arguments) {
  const auto at = [&](std::size_t i) {
    return reinterpret_cast<double*>(arguments.buffers[operands[i].argument]) + operands[i].layout.offset;
  };
  multiply_matrices(operands, at(0), at(1), at(2));
}

[[nodiscard]] inline F32Routine matmul_routine(const Kernel& kernel) {
  return {0, [operands = kernel.operands](const std::vector<float*>& at, float*) {
            multiply_matrices(operands, at[0], at[1], at[2]);
          }};
}

/// Copies each window to a row of a matrix, a few hundred windows at a time, which makes the convolution a product.
class ConvRoutine {
 public:
  ConvRoutine(const ConvProblem& problem, const Kernel& kernel)
      : problem_(problem),
        image_(ConvProblem::volume(kernel.operands[problem.image])),
        output_(ConvProblem::volume(kernel.operands[problem.output])),
        channels_(image_[4] / problem.conv.groups),
        row_(channels_ * problem.conv.taps()),
        windows_(product(output_) / output_[4]),
        chunk_(std::min(windows_, std::max<std::int64_t>(256, (128 << 10) / row_))) {}

  [[nodiscard]] std::int64_t scratch() const { return chunk_ * row_; }

  void operator()(const std::vector<float*>& at, float* rows) const {
    using Unknown = ConvProblem::Unknown;
    const std::int64_t filters = output_[4] / problem_.conv.groups;
    if (problem_.unknown == Unknown::image) std::fill_n(at[problem_.image], product(image_), 0.0F);
    for (std::int64_t group = 0; group < problem_.conv.groups; ++group) {
      float* image = at[problem_.image] + group * channels_;
      float* filter = at[problem_.filter] + group * filters * row_;
      for (std::int64_t first = 0; first < windows_; first += chunk_) {
        const std::int64_t count = std::min(chunk_, windows_ - first);
        float* output = at[problem_.output] + first * output_[4] + group * filters;
        if (problem_.unknown == Unknown::image)
          gemm(count, row_, filters, {output, output_[4]}, {filter, row_}, rows, row_, false);
        exchange(image, rows, first, count);
        if (problem_.unknown == Unknown::output) {
          gemm(count, filters, row_, {rows, row_}, {filter, row_, true}, output, output_[4], false);
        } else if (problem_.unknown == Unknown::filter) {
          gemm(filters, row_, count, {output, output_[4], true}, {rows, row_}, filter, row_, first > 0);
        }
      }
    }
  }

 private:
  /// Fills the rows from the image, or adds them to it if it is the unknown.
  void exchange(float* image, float* rows, std::int64_t first, std::int64_t count) const {
    const auto [deep, down, across] = problem_.conv.slides();
    const bool taps_adjoin = problem_.conv.groups == 1 && across.dilation == 1;
    std::array<std::int64_t, 4> window{};
    for (std::size_t axis = window.size(); axis-- > 0; first /= output_[axis]) window[axis] = first % output_[axis];
    for (std::int64_t done = 0; done < count; ++done) {
      const std::int64_t left = across.at(window[3], 0);
      const std::int64_t run = taps_adjoin && left >= 0 && left + across.size <= image_[3] ? across.size : 1;
      for (std::int64_t plane = 0; plane < deep.size; ++plane) {
        const std::int64_t z = deep.at(window[1], plane);
        for (std::int64_t i = 0; i < down.size; ++i) {
          const std::int64_t y = down.at(window[2], i);
          const bool line_inside = z >= 0 && z < image_[1] && y >= 0 && y < image_[2];
          const std::int64_t line = ((window[0] * image_[1] + z) * image_[2] + y) * image_[3];
          for (std::int64_t j = 0; j < across.size; j += run, rows += run * channels_) {
            const std::int64_t x = across.at(window[3], j);
            const bool inside = line_inside && x >= 0 && x < image_[3];
            exchange_run(inside ? image + (line + x) * image_[4] : nullptr, rows, run * channels_);
          }
        }
      }
      for (std::size_t axis = window.size(); axis-- > 0;) {
        if (++window[axis] < output_[axis]) break;
        window[axis] = 0;
      }
    }
  }

  /// `pixels` is null in the padding.
  void exchange_run(float* __restrict pixels, float* __restrict row, std::int64_t count) const {
    if (problem_.unknown != ConvProblem::Unknown::image) {
      pixels != nullptr ? std::copy_n(pixels, count, row) : std::fill_n(row, count, 0.0F);
    } else if (pixels != nullptr) {
      std::int64_t i = 0;
      for (; i + 8 <= count; i += 8) {
        for (std::int64_t j = 0; j < 8; ++j) pixels[i + j] += row[i + j];
      }
      for (; i < count; ++i) pixels[i] += row[i];
    }
  }

  ConvProblem problem_;
  Sizes image_;
  Sizes output_;
  std::int64_t channels_;
  std::int64_t row_;
  std::int64_t windows_;
  std::int64_t chunk_;
};

class LibraryCall {
 public:
  explicit LibraryCall(const Kernel& kernel) : operands_(kernel.operands) {
    if (const std::optional<ConvProblem> problem = ConvProblem::of(*kernel.op)) {
      const ConvRoutine conv(*problem, kernel);
      routine_ = {conv.scratch(), conv};
    } else if (kernel.op->as<op::MatMul>() != nullptr && operands_[0].dtype == DType::f64) {
      unstaged_ = &multiply_f64;
    } else if (kernel.op->as<op::MatMul>() != nullptr) {
      routine_ = matmul_routine(kernel);
    } else {
      fail(kernel.describe(), ": the op has no formula, no decomposition and no host kernel");
    }
  }

  [[nodiscard]] std::int64_t workspace() const {
    if (unstaged_ != nullptr) return 0;
    std::int64_t floats = routine_.scratch;
    for (const KernelOperand& operand : operands_) floats += operand.dtype == DType::f32 ? 0 : operand.layout.reach();
    return floats * std::int64_t{sizeof(float)};
  }

  void run(const Arguments& arguments) const {
    if (unstaged_ != nullptr) return unstaged_(operands_, arguments);
    auto* spare = reinterpret_cast<float*>(arguments.workspace);
    std::vector<float*> staged;
    for (const KernelOperand& operand : operands_) {
      std::byte* data = arguments.buffers[operand.argument] + operand.layout.offset * bytes_of(operand.dtype);
      staged.push_back(operand.dtype == DType::f32 ? reinterpret_cast<float*>(data)
                                                   : std::exchange(spare, spare + operand.layout.reach()));
      if (&operand != &operands_.back()) stage(operand, data, staged.back(), false);
    }
    routine_.run(staged, spare);
    stage(operands_.back(), arguments.buffers[operands_.back().argument], staged.back(), true);
  }

 private:
  static void stage(const KernelOperand& operand, std::byte* data, float* wide, bool back) {
    const auto copy = [&]<Real T>(T* narrow) {
      for (std::int64_t i = 0, count = operand.layout.reach(); i < count; ++i) {
        if (back) {
          narrow[i] = T(wide[i]);
        } else {
          wide[i] = narrow[i];
        }
      }
    };
    if (operand.dtype == DType::bf16) copy(reinterpret_cast<bf16*>(data));
    if (operand.dtype == DType::fp16) copy(reinterpret_cast<fp16*>(data));
  }

  std::vector<KernelOperand> operands_;
  F32Routine routine_;
  /// In place of the routine: a function that takes the operands in their own types.
  void (*unstaged_)(const std::vector<KernelOperand>&, const Arguments&) = nullptr;
};

}  // namespace tsched::detail::host
