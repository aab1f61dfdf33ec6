#pragma once

// Launches our product: its tilings, tensor maps and grid.

#include <cuda.h>

#include <algorithm>
#include <array>
#include <bit>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "route.hpp"

namespace prototype {

inline constexpr std::array tilings{
    Tiling{128, 128, Schedule::ping_pong, 6, 1},   Tiling{128, 256, Schedule::cooperative, 4, 2},
    Tiling{128, 256, Schedule::cooperative, 4, 1}, Tiling{128, 256, Schedule::cooperative, 3, 2},
    Tiling{256, 128, Schedule::cooperative, 4, 1}, Tiling{256, 192, Schedule::cooperative, 3, 2},
    Tiling{128, 192, Schedule::cooperative, 4, 2}, Tiling{128, 192, Schedule::ping_pong, 5, 2},
    Tiling{128, 128, Schedule::cooperative, 6, 1}, Tiling{128, 128, Schedule::cooperative, 6, 2},
    Tiling{128, 128, Schedule::ping_pong, 6, 2},   Tiling{64, 256, Schedule::ping_pong, 4, 1},
    Tiling{64, 256, Schedule::ping_pong, 4, 2},    Tiling{128, 64, Schedule::ping_pong, 8, 1},
    Tiling{128, 64, Schedule::cooperative, 8, 1},  Tiling{64, 128, Schedule::ping_pong, 8, 1},
    Tiling{64, 64, Schedule::ping_pong, 12, 1},
};

inline std::string name_of(const Tiling& tiling) {
  return std::to_string(tiling.rows) + "x" + std::to_string(tiling.columns) +
         (tiling.schedule == Schedule::ping_pong ? "-pingpong-s" : "-cooperative-s") + std::to_string(tiling.stages) +
         "-c" + std::to_string(tiling.cluster);
}

// One instantiation of the kernel.
struct Variant {
  Form form;
  Tiling tiling;
  bool splits_k;

  std::string kernel() const {
    const auto major = [](Major axis) { return axis == Major::k ? "Major::k, " : "Major::mn, "; };
    const std::string shape =
        "Tiling{" + std::to_string(tiling.rows) + ", " + std::to_string(tiling.columns) +
        (tiling.schedule == Schedule::ping_pong ? ", Schedule::ping_pong, " : ", Schedule::cooperative, ") +
        std::to_string(tiling.stages) + ", " + std::to_string(tiling.cluster) + "}";
    const std::string epilogue = form.formula != Formula::none ? "ApplyFormula<" + shape + ", " + form.formula_type
                                 : splits_k                    ? "StorePartials<" + shape
                                                               : "StoreResult<" + shape;
    return "product<" + shape + ", " + major(form.a()) + major(form.b()) + epilogue + ">>";
  }
};

inline std::vector<Variant> variants_of(const Form& form, std::span<const Tiling> choices) {
  std::vector<Variant> variants;
  for (const Tiling& tiling : choices) {
    // A formula's registers must fit beside the accumulators.
    const bool crowded = tiling.consumer_rows() * tiling.columns > 128 * 128 || form.matrices * tiling.columns > 384;
    if (form.formula != Formula::none && crowded) continue;
    variants.push_back({form, tiling, false});
    if (form.pass == Pass::weight_gradient) variants.push_back({form, tiling, true});
  }
  return variants;
}

// Of a dense bf16 matrix, for boxes 64 wide with the 128-byte swizzle.
inline TensorMap tensor_map(const void* matrix, cuuint64_t rows, cuuint64_t columns, cuuint32_t box_rows) {
  static const auto encode = [] {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault));
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  const std::array extents{columns, rows};
  const cuuint64_t row_bytes = 2 * columns;
  const std::array<cuuint32_t, 2> box{64, box_rows}, steps{1, 1};
  CUtensorMap map{};
  check(encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, const_cast<void*>(matrix), extents.data(), &row_bytes,
               box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return std::bit_cast<TensorMap>(map);
}

// Matches load_operand.
inline TensorMap operand_map(const void* operand, Major axis, int mn, int k, int tile_extent, int blocks) {
  return axis == Major::k ? tensor_map(operand, mn, k, tile_extent / blocks)
                          : tensor_map(operand, k, mn, tile_depth / blocks);
}

inline Route own_route(const Kernels& kernels, const Problem& problem, const Variant& variant, int splits, int blocks) {
  const Tiling& tiling = variant.tiling;
  const bool has_formula = problem.form.formula != Formula::none;
  const int rows = tiling.row_tiles(problem.m), columns = tiling.column_tiles(problem.n);
  int clusters = std::min(blocks / tiling.cluster, rows * columns * splits);
  if (has_formula) clusters = std::max(clusters / columns, 1) * columns;
  const LaunchShape shape{dim3(clusters * tiling.cluster), dim3(block_threads), shared_bytes,
                          static_cast<unsigned>(tiling.cluster)};

  const auto enqueue = [=, &kernels](const Operands& operands) {
    const auto& [form, m, n, k] = problem;
    const Buffers& buffers = operands.buffers;
    // Blocks that run together sweep the smaller operand, which stays in the cache.
    kernels.at(variant.kernel())
        .launch(shape, Arguments{.a = operand_map(operands.a, form.a(), m, k, tiling.rows, 1),
                                 .b = operand_map(operands.b, form.b(), n, k, tiling.columns, tiling.cluster),
                                 .result = tensor_map(buffers.result, m, n, 16),
                                 .buffers = buffers,
                                 .m = m,
                                 .n = n,
                                 .k = k,
                                 .splits = splits,
                                 .rows_first = !has_formula && m < n});
    if (variant.splits_k)
      add_partials(kernels.at(add_to_bf16), buffers.partials, splits, problem.result_size(), buffers.result);
    if (form.sums > 0) {
      add_partials(kernels.at(add_to_f32), buffers.partials, clusters / columns * tiling.cluster, problem.sums_size(),
                   operands.sums);
    }
  };
  return {name_of(tiling) + (variant.splits_k ? "-split" + std::to_string(splits) : ""), enqueue};
}

// The numbers of splits that fill the blocks once or twice. A weight gradient that would leave most idle must split.
inline std::set<int> useful_splits(const Problem& problem, const Variant& variant, int blocks) {
  const Tiling& tiling = variant.tiling;
  const int tiles = tiling.row_tiles(problem.m) * tiling.cluster * tiling.column_tiles(problem.n);
  std::set<int> choices;
  if (!variant.splits_k && (problem.form.pass != Pass::weight_gradient || 4 * tiles > blocks)) choices.insert(1);
  if (!variant.splits_k) return choices;
  for (const int waves : {1, 2}) {
    const int splits = std::min(waves * blocks / tiles, ceil_div(problem.k, tile_depth));
    if (splits > 1 && splits * problem.result_size() * sizeof(float) <= Arena::partials_bytes) choices.insert(splits);
  }
  return choices;
}

inline std::vector<Route> own_routes(const Kernels& kernels, const Problem& problem, std::span<const Tiling> choices,
                                     int blocks) {
  std::vector<Route> routes;
  for (const Variant& variant : variants_of(problem.form, choices)) {
    for (const int splits : useful_splits(problem, variant, blocks)) {
      routes.push_back(own_route(kernels, problem, variant, splits, blocks));
    }
  }
  return routes;
}

}  // namespace prototype
