#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <vector>

#ifdef TSCHED_USE_CBLAS
#include <cblas.h>
#endif

#include "tsched/core/bytes.hpp"

namespace tsched::detail::host {

/// Row-major, unless transposed.
struct Matrix {
  const float* data = nullptr;
  std::int64_t leading = 0;
  bool transposed = false;

  [[nodiscard]] float operator()(std::int64_t row, std::int64_t column) const {
    return transposed ? data[column * leading + row] : data[row * leading + column];
  }
};

/// A plan has a thread for each stream, and OpenBLAS's own threads would spin against those.
inline void keep_blas_to_one_thread() {
#ifdef OPENBLAS_VERSION
  static std::once_flag once;
  std::call_once(once, [] {
    if (std::getenv("OPENBLAS_NUM_THREADS") == nullptr) openblas_set_num_threads(1);
  });
#endif
}

/// c = a b or c += a b, for a of m by k and b of k by n.
inline void gemm(std::int64_t m, std::int64_t n, std::int64_t k, Matrix a, Matrix b, float* c, std::int64_t c_leading,
                 bool adds) {
#ifdef TSCHED_USE_CBLAS
  if (std::max({m, n, k, a.leading, b.leading, c_leading}) <= INT32_MAX) {
    const auto form = [](const Matrix& x) { return x.transposed ? CblasTrans : CblasNoTrans; };
    const auto narrow = [](std::int64_t size) { return static_cast<int>(size); };
    cblas_sgemm(CblasRowMajor, form(a), form(b), narrow(m), narrow(n), narrow(k), 1, a.data, narrow(a.leading), b.data,
                narrow(b.leading), adds ? 1.0F : 0.0F, c, narrow(c_leading));
    return;
  }
#endif
  // A strip of b's columns is packed, so that the inner loop has a fixed length and vectorizes.
  constexpr std::int64_t strip = 16;
  std::vector<float> packed(k * strip);
  for (std::int64_t first = 0; first < n; first += strip) {
    const std::int64_t count = std::min(strip, n - first);
    for (std::int64_t p = 0; p < k; ++p) {
      for (std::int64_t j = 0; j < count; ++j) packed[p * strip + j] = b(p, first + j);
    }
    for (std::int64_t i = 0; i < m; ++i) {
      float sums[strip] = {};
      for (std::int64_t p = 0; p < k; ++p) {
        const float factor = a(i, p);
        for (std::int64_t j = 0; j < strip; ++j) sums[j] += factor * packed[p * strip + j];
      }
      float* row = c + i * c_leading + first;
      for (std::int64_t j = 0; j < count; ++j) row[j] = adds ? row[j] + sums[j] : sums[j];
    }
  }
}

}  // namespace tsched::detail::host
