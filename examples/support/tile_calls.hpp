#pragma once

// The four steps of a tiled Cholesky factorization, for each device. A = UᵀU, in the upper triangle of a row-major
// matrix. To cuBLAS and cuSOLVER, which count by columns, that is A = LLᵀ in the lower one.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <tsched/tsched.hpp>
#include <type_traits>

#if TSCHED_HAS_CUDA && !defined(WITHOUT_CUSOLVER)
#include <cublas_v2.h>
#include <cusolverDn.h>
#define HAS_CUDA_CALLS
#endif

namespace example {

using Tile = tsched::Strided<double>;
using ConstTile = tsched::Strided<const double>;

struct HostCalls {
  using Launch = tsched::HostLaunch;
  std::int64_t workspace = 0;

  /// a becomes its factor. `info` becomes 0, or the number of the first pivot that is not positive.
  static void potrf(const Launch& /*at*/, const Tile& a, std::int32_t* info) {
    *info = 0;
    for (int k = 0; k < a.extent(0); ++k) {
      if (!(a(k, k) > 0) && *info == 0) *info = k + 1;
      const double root = std::sqrt(a(k, k));
      for (int j = k; j < a.extent(1); ++j) a(k, j) /= root;
      for (int i = k + 1; i < a.extent(0); ++i) subtract_row(a, i, a(k, i), a, k, i);
    }
  }

  /// b = u⁻ᵀ b.
  static void trsm(const Launch& /*at*/, const ConstTile& u, const Tile& b) {
    for (int k = 0; k < b.extent(0); ++k) {
      for (int j = 0; j < b.extent(1); ++j) b(k, j) /= u(k, k);
      for (int i = k + 1; i < b.extent(0); ++i) subtract_row(b, i, u(k, i), b, k, 0);
    }
  }

  /// c -= aᵀ a, in the upper triangle.
  static void syrk(const Launch& /*at*/, const ConstTile& a, const Tile& c) {
    for (int k = 0; k < a.extent(0); ++k) {
      for (int i = 0; i < c.extent(0); ++i) subtract_row(c, i, a(k, i), a, k, i);
    }
  }

  /// c -= aᵀ b.
  static void gemm(const Launch& /*at*/, const ConstTile& a, const ConstTile& b, const Tile& c) {
    for (int k = 0; k < a.extent(0); ++k) {
      for (int i = 0; i < c.extent(0); ++i) subtract_row(c, i, a(k, i), b, k, 0);
    }
  }

 private:
  static void subtract_row(const Tile& c, int i, double factor, const ConstTile& b, int k, int first_column) {
    for (int j = first_column; j < c.extent(1); ++j) c(i, j) -= factor * b(k, j);
  }
};

#ifdef HAS_CUDA_CALLS

template <class Status>
  requires std::is_enum_v<Status>
void check(Status status, const char* call) {
  if (status != Status{}) throw std::runtime_error(std::string(call) + " failed with status " + std::to_string(status));
}

/// Calls are made one at a time, so one handle serves all streams. Those that may run together need their own
/// workspaces.
class CudaCalls {
 public:
  using Launch = tsched::CudaLaunch;

  struct Where {
    Where(cudaStream_t on, void* scratch) : stream(on), workspace(scratch) {}
    Where(const Launch& at) : Where(at.stream(), at.workspace()) {}
    cudaStream_t stream;
    void* workspace;
  };

  /// The bytes that each call may use.
  std::int64_t workspace = 4 << 20;

  CudaCalls(int order, int tile) {
    cublasHandle_t blas = nullptr;
    check(cublasCreate(&blas), "cublasCreate");
    blas_.reset(blas, cublasDestroy);
    cusolverDnHandle_t solver = nullptr;
    check(cusolverDnCreate(&solver), "cusolverDnCreate");
    solver_.reset(solver, cusolverDnDestroy);
    int elements = 0;
    check(cusolverDnDpotrf_bufferSize(solver, lower, tile, nullptr, order, &elements), "cusolverDnDpotrf_bufferSize");
    workspace = std::max(workspace, std::int64_t{8} * elements);
  }

  void potrf(Where at, const Tile& a, std::int32_t* info) const {
    check(cusolverDnSetStream(solver_.get(), at.stream), "cusolverDnSetStream");
    check(cusolverDnDpotrf(solver_.get(), lower, rows(a), a.data(), pitch(a), static_cast<double*>(at.workspace),
                           static_cast<int>(workspace / 8), info),
          "cusolverDnDpotrf");
  }

  void trsm(Where at, const ConstTile& u, const Tile& b) const {
    check(cublasDtrsm(blas(at), CUBLAS_SIDE_RIGHT, lower, CUBLAS_OP_T, CUBLAS_DIAG_NON_UNIT, columns(b), rows(b), &one,
                      u.data(), pitch(u), b.data(), pitch(b)),
          "cublasDtrsm");
  }

  void syrk(Where at, const ConstTile& a, const Tile& c) const {
    check(cublasDsyrk(blas(at), lower, CUBLAS_OP_N, rows(c), rows(a), &minus_one, a.data(), pitch(a), &one, c.data(),
                      pitch(c)),
          "cublasDsyrk");
  }

  void gemm(Where at, const ConstTile& a, const ConstTile& b, const Tile& c) const {
    check(cublasDgemm(blas(at), CUBLAS_OP_N, CUBLAS_OP_T, columns(c), rows(c), rows(a), &minus_one, b.data(), pitch(b),
                      a.data(), pitch(a), &one, c.data(), pitch(c)),
          "cublasDgemm");
  }

 private:
  static constexpr cublasFillMode_t lower = CUBLAS_FILL_MODE_LOWER;
  static constexpr double one = 1;
  static constexpr double minus_one = -1;

  static int rows(const ConstTile& a) { return static_cast<int>(a.extent(0)); }
  static int columns(const ConstTile& a) { return static_cast<int>(a.extent(1)); }
  static int pitch(const ConstTile& a) { return static_cast<int>(a.stride(0)); }

  /// Setting the stream resets the workspace, so it comes first.
  [[nodiscard]] cublasHandle_t blas(Where at) const {
    check(cublasSetStream(blas_.get(), at.stream), "cublasSetStream");
    check(cublasSetWorkspace(blas_.get(), at.workspace, workspace), "cublasSetWorkspace");
    return blas_.get();
  }

  std::shared_ptr<cublasContext> blas_;
  std::shared_ptr<cusolverDnContext> solver_;
};

#endif

}  // namespace example
