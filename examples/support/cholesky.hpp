#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <tsched/tsched.hpp>

#include "support/tile_calls.hpp"

namespace example {

struct Tiling {
  std::int64_t size = 0;
  /// How many calls to run at once. One fills only part of a GPU.
  int streams = 16;
  /// What the next diagonal tile waits for goes ahead of the other updates.
  bool looks_ahead = true;
};

/// Adds the tasks that factor `a` in place, in the order of the sequential algorithm. The result has LAPACK's `info`
/// for each diagonal tile.
template <std::copy_constructible Calls>
tsched::Value add_cholesky(tsched::Value a, Tiling tiling, const Calls& calls) {
  namespace ts = tsched;
  using At = const typename Calls::Launch&;
  const std::int64_t order = a.type().sizes()[0];
  const std::int64_t size = tiling.size;
  const std::int64_t tiles = (order + size - 1) / size;
  const auto band = [&](ts::Value x, int axis, std::int64_t i) {
    return ts::slice(x, axis, i * size, std::min((i + 1) * size, order));
  };
  const auto tile = [&](std::int64_t i, std::int64_t j) { return band(band(a, 0, i), 1, j); };
  const auto traits = [&](unsigned priority) {
    return ts::Traits{.warm_up = true,
                      .workspace = calls.workspace,
                      .share = 1.0 / tiling.streams,
                      .priority = tiling.looks_ahead ? priority : 0};
  };
  // A warm-up's zeros have no factor, so it cannot tell this time.
  ts::Traits diagonal = traits(2);
  diagonal.microseconds = 0.5 * static_cast<double>(size);

  const ts::Value info = ts::empty(a.graph(), {ts::DType::i32, {tiles}});
  for (std::int64_t k = 0; k < tiles; ++k) {
    ts::task("potrf", ts::updates<double>(tile(k, k)), ts::writes<std::int32_t>(ts::slice(info, 0, k, k + 1)), diagonal,
             [=](At at, Tile u, ts::Strided<std::int32_t> status) { calls.potrf(at, u, status.data()); });
    for (std::int64_t j = k + 1; j < tiles; ++j) {
      ts::task("trsm", ts::reads<double>(tile(k, k)), ts::updates<double>(tile(k, j)), traits(j == k + 1 ? 2 : 1),
               [=](At at, ConstTile u, Tile b) { calls.trsm(at, u, b); });
    }
    for (std::int64_t i = k + 1; i < tiles; ++i) {
      ts::task("syrk", ts::reads<double>(tile(k, i)), ts::updates<double>(tile(i, i)), traits(i == k + 1 ? 2 : 0),
               [=](At at, ConstTile u, Tile c) { calls.syrk(at, u, c); });
      for (std::int64_t j = i + 1; j < tiles; ++j) {
        ts::task("gemm", ts::reads<double>(tile(k, i), tile(k, j)), ts::updates<double>(tile(i, j)),
                 traits(i == k + 1 ? 1 : 0), [=](At at, ConstTile u, ConstTile v, Tile c) { calls.gemm(at, u, v, c); });
      }
    }
  }
  return info;
}

}  // namespace example
