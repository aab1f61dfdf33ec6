#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>

#include "tsched/backend/conv_problem.hpp"
#include "tsched/ops/matmul.hpp"
#include "tsched/plan/epilogue.hpp"

namespace tsched::detail {

/// A 16-bit matrix product or convolution, as tensor cores take it: [rows, depth] by [depth, columns], added up over
/// the filter's taps.
struct ProductProblem {
  struct Operand {
    std::size_t argument = 0;
    /// In elements.
    std::int64_t offset = 0;
    std::int64_t leading = 0;
    /// Whether neighbours in memory differ in depth.
    bool along_depth = true;
  };

  /// A convolution with more than one tap, or with a stride. The left operand's rows are windows on its image.
  struct Gather {
    Window window;
    Sizes image;
    Sizes result;
    /// A data gradient meets the filter's taps in reverse.
    bool mirrored = false;

    /// How far a window reaches along a line, beyond its first pixel.
    [[nodiscard]] int halo() const { return (window.size.width - 1) * window.dilation.width; }
  };

  DType dtype = DType::bf16;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t depth = 0;
  Operand left{};
  Operand right{};
  std::optional<Gather> gather{};
  /// For such a convolution's weight gradient, in place of `gather`. The depth runs through the result's lines, each
  /// with a halo of zeros after it. Neighbouring taps are then the image's pixels shifted along the depth.
  std::optional<Gather> shift{};

  [[nodiscard]] int taps() const { return gather ? gather->window.taps() : 1; }

  /// Nothing for any other kernel, or where rows do not start at multiples of 16 bytes.
  [[nodiscard]] static std::optional<ProductProblem> of(const Kernel& kernel) {
    if (!kernel.op || kernel.operands.size() != 3 || !is_half(kernel.operands[0].dtype)) return std::nullopt;
    const std::optional<ConvProblem> conv = ConvProblem::of(*kernel.op);
    const std::optional<ProductProblem> found = conv ? of_convolution(*conv, kernel) : of_matrices(kernel);
    const auto is_aligned = [](const Operand& x) { return x.offset % 8 == 0 && x.leading % 8 == 0; };
    if (!found || found->columns % 8 != 0 || !is_aligned(found->left) || !is_aligned(found->right)) return std::nullopt;
    const std::int64_t longest = std::max({found->rows, found->columns, found->depth * found->taps()});
    return longest < 1 << 30 && found->rows * found->columns < std::int64_t{1} << 40 ? found : std::nullopt;
  }

 private:
  [[nodiscard]] static std::optional<ProductProblem> of_matrices(const Kernel& kernel) {
    const KernelOperand& a = kernel.operands[0];
    const KernelOperand& b = kernel.operands[1];
    if (kernel.op->as<op::MatMul>() == nullptr || a.layout.sizes.size() != 2) return std::nullopt;
    const MatrixLayout left = *MatrixLayout::of(a.layout);
    const MatrixLayout right = *MatrixLayout::of(b.layout);
    return ProductProblem{a.dtype,
                          a.layout.sizes[0],
                          b.layout.sizes[1],
                          a.layout.sizes[1],
                          {a.argument, a.layout.offset, left.leading, !left.transposed},
                          {b.argument, b.layout.offset, right.leading, right.transposed}};
  }

  [[nodiscard]] static std::optional<ProductProblem> of_convolution(const ConvProblem& problem, const Kernel& kernel) {
    using Unknown = ConvProblem::Unknown;
    if (problem.conv.is_3d() || problem.conv.groups != 1) return std::nullopt;
    const KernelOperand& a = kernel.operands[0];
    const KernelOperand& b = kernel.operands[1];
    const Sizes& result = kernel.operands[2].layout.sizes;
    const std::int64_t channels = a.layout.sizes[3];
    const std::int64_t pixels = product(a.layout.sizes) / channels;
    Window window = problem.conv.window;
    const bool is_pointwise = window.size == 1 && window.stride == 1 && window.padding == 0;
    ProductProblem found{a.dtype,
                         product(result) / result[3],
                         result[3],
                         problem.unknown == Unknown::filter ? pixels : channels,
                         {a.argument, a.layout.offset, channels, problem.unknown != Unknown::filter},
                         {b.argument, b.layout.offset, b.layout.sizes[3], problem.unknown == Unknown::output}};
    if (is_pointwise) return found;
    const bool mirrored = problem.unknown == Unknown::image;
    if (problem.unknown != Unknown::output && window.stride != 1) return std::nullopt;
    for (const auto axis : {&Pair::height, &Pair::width}) {
      const int reach = (window.size.*axis - 1) * window.dilation.*axis;
      if (mirrored) window.padding.*axis = reach - window.padding.*axis;
      // What a tensor map can describe.
      if (reach > 127 || std::abs(window.padding.*axis) > 127 || reach - window.padding.*axis > 127 ||
          window.stride.*axis > 8) {
        return std::nullopt;
      }
    }
    if (problem.unknown != Unknown::filter) {
      found.gather = {window, a.layout.sizes, result, mirrored};
      return found;
    }
    found.shift = {window, b.layout.sizes, a.layout.sizes};
    found.rows = channels;
    found.columns *= window.taps();
    found.depth += pixels / a.layout.sizes[2] * found.shift->halo();
    return window.size.width <= 4 ? std::optional(found) : std::nullopt;
  }
};

/// Fusing a smaller product is not worth the time that compiling it takes.
inline constexpr std::int64_t least_fused_elements = 1 << 16;

/// Whether a kernel is a 16-bit product whose region can start in its epilogue.
[[nodiscard]] inline bool has_epilogue(const Kernel& kernel, std::int64_t least_elements = least_fused_elements) {
  const std::optional<ProductProblem> problem = ProductProblem::of(kernel);
  return problem && !problem->shift && kernel.operands[2].dtype == problem->dtype &&
         problem->rows * problem->columns >= least_elements && epilogue_of(kernel);
}

}  // namespace tsched::detail
