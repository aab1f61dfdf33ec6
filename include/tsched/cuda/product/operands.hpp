#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tsched/cuda/product/tensor_map.hpp"
#include "tsched/cuda/product/tiling.hpp"

namespace tsched::detail::cuda {

/// `extent` is the operand's rows or columns, of which a tile has `tile`.
[[nodiscard]] inline BoxedTensor boxed_matrix(const ProductProblem::Operand& x, std::int64_t extent, std::int64_t depth,
                                              int taps, int tile) {
  return {x.argument,
          x.offset,
          {x.along_depth ? depth : extent, taps, x.along_depth ? extent : depth},
          {x.leading, x.leading * taps},
          {1, x.along_depth ? tile : 64}};
}

[[nodiscard]] inline BoxedTensor boxed_image(const ProductProblem::Operand& x, const Sizes& n, const Sizes& box,
                                             const std::optional<Walk>& walk = {}) {
  return {x.argument, x.offset, {n.rbegin(), n.rend()}, {n[3], n[3] * n[2], n[3] * n[2] * n[1]}, box, walk};
}

/// The places of the windows' first tap.
[[nodiscard]] inline Walk walk_of(const Window& window) {
  Walk walk;
  for (const int i : {0, 1}) {
    const Slide slide = window.along(2 - i);
    walk.lower[i] = -slide.padding;
    walk.upper[i] = slide.padding - (slide.size - 1) * slide.dilation;
    walk.stride[i] = slide.stride;
  }
  return walk;
}

/// How the left operand and the right one are copied into a stage.
[[nodiscard]] inline std::vector<BoxedTensor> operand_maps(const ProductProblem& p, const ProductGeometry& g) {
  if (p.shift) {
    const int halo = p.shift->halo();
    Walk padded = walk_of(p.shift->window);
    padded.upper[0] += halo;
    return {boxed_image(p.left, p.shift->result, {64}, Walk{.upper = {halo, 0}}),
            boxed_image(p.right, p.shift->image, {64 + halo}, padded)};
  }
  const BoxedTensor right = boxed_matrix(p.right, p.columns, p.depth, p.taps(), g.columns);
  if (!p.gather) return {boxed_matrix(p.left, p.rows, p.depth, 1, g.rows), right};
  if (g.strips > 0) return {boxed_image(p.left, p.gather->image, {g.patch.pitch, g.patch.lines, 1}), right};
  return {boxed_image(p.left, p.gather->image, {g.rows}, walk_of(p.gather->window)), right};
}

}  // namespace tsched::detail::cuda
