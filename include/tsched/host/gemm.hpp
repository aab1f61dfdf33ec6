#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <utility>
#include <vector>

#ifdef TSCHED_USE_CBLAS
#include <cblas.h>
#endif

#include "tsched/core/bytes.hpp"

namespace tsched::detail::host {

/// Row-major, unless transposed.
template <std::floating_point T>
struct Matrix {
  const T* data = nullptr;
  std::int64_t leading = 0;
  bool transposed = false;

  [[nodiscard]] const T* at(std::int64_t row, std::int64_t column) const {
    return data + (transposed ? column * leading + row : row * leading + column);
  }
  [[nodiscard]] T operator()(std::int64_t row, std::int64_t column) const { return *at(row, column); }
};

#ifdef TSCHED_USE_CBLAS
/// A plan has a thread for each stream, and OpenBLAS's own threads would spin against those. Their number is one
/// setting for the whole process, and is the application's. But OpenBLAS leaves a product of up to 2^18 multiplications
/// to the thread that asks for it, so it is given tiles of that size.
template <std::floating_point T>
void blas_gemm(std::int64_t m, std::int64_t n, std::int64_t k, Matrix<T> a, Matrix<T> b, T* c, std::int64_t c_leading,
               bool adds) {
  constexpr std::int64_t most = 1 << 18;
  // Near a cube, which has the least to pack. It makes 72 rows, a multiple of the kernels' own tiles.
  const std::int64_t depth = std::min<std::int64_t>(k, 56);
  const std::int64_t rows = std::min(m, most / (depth * std::min<std::int64_t>(n, 64)) / 24 * 24);
  const std::int64_t columns = most / (depth * rows) >= n ? n : most / (depth * rows) / 64 * 64;

  const auto routine = std::get<std::same_as<T, double> ? 1 : 0>(std::pair{&cblas_sgemm, &cblas_dgemm});
  const auto form = [](const Matrix<T>& x) { return x.transposed ? CblasTrans : CblasNoTrans; };
  const auto narrow = [](std::int64_t size) { return static_cast<int>(size); };
  for (std::int64_t i = 0; i < m; i += rows) {
    for (std::int64_t j = 0; j < n; j += columns) {
      for (std::int64_t p = 0; p < k; p += depth) {
        routine(CblasRowMajor, form(a), form(b), narrow(std::min(rows, m - i)), narrow(std::min(columns, n - j)),
                narrow(std::min(depth, k - p)), 1, a.at(i, p), narrow(a.leading), b.at(p, j), narrow(b.leading),
                adds || p > 0 ? 1 : 0, c + i * c_leading + j, narrow(c_leading));
      }
    }
  }
}
#endif

/// c = a b or c += a b, for a of m by k and b of k by n.
template <std::floating_point T>
void gemm(std::int64_t m, std::int64_t n, std::int64_t k, Matrix<T> a, Matrix<T> b, T* c, std::int64_t c_leading,
          bool adds) {
#ifdef TSCHED_USE_CBLAS
  if (std::max({a.leading, b.leading, c_leading}) <= INT32_MAX) return blas_gemm(m, n, k, a, b, c, c_leading, adds);
#endif
  // A strip of b's columns is packed, so that the inner loop has a fixed length and vectorizes.
  constexpr std::int64_t strip = 16;
  std::vector<T> packed(k * strip);
  for (std::int64_t first = 0; first < n; first += strip) {
    const std::int64_t count = std::min(strip, n - first);
    for (std::int64_t p = 0; p < k; ++p) {
      for (std::int64_t j = 0; j < count; ++j) packed[p * strip + j] = b(p, first + j);
    }
    for (std::int64_t i = 0; i < m; ++i) {
      T sums[strip] = {};
      for (std::int64_t p = 0; p < k; ++p) {
        const T factor = a(i, p);
        for (std::int64_t j = 0; j < strip; ++j) sums[j] += factor * packed[p * strip + j];
      }
      T* row = c + i * c_leading + first;
      for (std::int64_t j = 0; j < count; ++j) row[j] = adds ? row[j] + sums[j] : sums[j];
    }
  }
}

}  // namespace tsched::detail::host
