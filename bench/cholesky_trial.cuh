#pragma once

// The matrix, the timing and the check that tsched-cholesky and its peer share.

#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "command_line.hpp"
#include "support/tile_calls.hpp"

namespace tsched::bench {

using example::check;

template <class T>
  requires std::is_arithmetic_v<T>
std::shared_ptr<T> device_array(std::size_t count) {
  T* memory = nullptr;
  check(cudaMalloc(&memory, count * sizeof(T)), "cudaMalloc");
  return {memory, [](T* start) { cudaFree(start); }};
}

class CholeskyTrial {
 public:
  explicit CholeskyTrial(const CommandLine& line)
      : order(line.number<int>("--order", 1).value_or(16384)),
        tile(std::min(order, line.number<int>("--tile", 1).value_or(1024))),
        elements(static_cast<std::size_t>(order) * order),
        matrix(device_array<double>(elements)),
        original_(device_array<double>(elements)) {
    // Each row is a window on one sequence, and the diagonal dominates.
    std::vector<double> sequence(2 * static_cast<std::size_t>(order));
    for (std::size_t i = 0; i < sequence.size(); ++i) sequence[i] = std::sin(static_cast<double>(i * i));
    for (std::size_t i = 0; i < sequence.size() / 2; ++i) {
      const double kept = std::exchange(sequence[2 * i], order);
      check(cudaMemcpy(original_.get() + i * order, &sequence[i], sizeof(double) * order, cudaMemcpyHostToDevice),
            "cudaMemcpy");
      sequence[2 * i] = kept;
    }
  }

  /// Prints the median time from the call of `factor` until the GPU is idle. Every run's answer is checked.
  void time(const std::string& name, const std::function<void()>& factor) const {
    constexpr int warm_ups = 2;
    constexpr int rounds = 11;
    cublasHandle_t handle = nullptr;
    check(cublasCreate(&handle), "cublasCreate");
    const std::shared_ptr<cublasContext> blas(handle, cublasDestroy);
    std::vector<double> times;
    double worst = 0;
    for (int round = -warm_ups; round < rounds; ++round) {
      check(cudaMemcpy(matrix.get(), original_.get(), 8 * elements, cudaMemcpyDeviceToDevice), "cudaMemcpy");
      check(cudaDeviceSynchronize(), "cudaMemcpy");
      const auto start = std::chrono::steady_clock::now();
      factor();
      check(cudaDeviceSynchronize(), "the factorization");
      const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
      if (round >= 0) times.push_back(time.count());
      const double error = residual(handle);
      if (!(error < 1e-12)) detail::fail(name, " is wrong: its residual is ", error);
      worst = std::max(worst, error);
    }
    std::sort(times.begin(), times.end());
    const double median = times[rounds / 2];
    std::printf("order %d  tile %4d  %-44s %7.2f ms  %5.1f TFLOP/s  residual %.0e\n", order, tile, name.c_str(), median,
                static_cast<double>(elements) * order / 3 / median / 1e9, worst);
    std::fflush(stdout);
  }

  int order;
  int tile;
  std::size_t elements;
  std::shared_ptr<double> matrix;

 private:
  /// |LLᵀx - Ax| / |Ax|, where x is some of the elements of A.
  [[nodiscard]] double residual(cublasHandle_t blas) const {
    constexpr cublasFillMode_t lower = CUBLAS_FILL_MODE_LOWER;
    const double one = 1;
    const double minus_one = -1;
    const std::shared_ptr<double> product = device_array<double>(order);
    const double* x = original_.get() + (order > 1 ? 1 : 0);
    double* y = product.get();
    double size = 0;
    double error = 0;
    check(cublasDcopy(blas, order, x, 1, y, 1), "cublasDcopy");
    for (const cublasOperation_t op : {CUBLAS_OP_T, CUBLAS_OP_N})
      check(cublasDtrmv(blas, lower, op, CUBLAS_DIAG_NON_UNIT, order, matrix.get(), order, y, 1), "cublasDtrmv");
    check(cublasDnrm2(blas, order, y, 1, &size), "cublasDnrm2");
    check(cublasDsymv(blas, lower, order, &one, original_.get(), order, x, 1, &minus_one, y, 1), "cublasDsymv");
    check(cublasDnrm2(blas, order, y, 1, &error), "cublasDnrm2");
    return error / size;
  }

  std::shared_ptr<double> original_;
};

}  // namespace tsched::bench
